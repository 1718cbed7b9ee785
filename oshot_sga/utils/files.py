"""Writing files so that none is lost or half written, and telling when one has changed."""

import hashlib
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import chain, count
from pathlib import Path
from typing import BinaryIO

from filelock import FileLock, Timeout

from oshot_sga.utils.errors import UserError


def remove_partial_files(folder: Path) -> None:
    """Clear away what a process left that was killed inside `atomic_write`."""
    for path in folder.glob(".*.partial"):
        path.unlink()


@contextmanager
def atomic_write(path: str | Path) -> Iterator[BinaryIO]:
    """Open a stand-in for `path` that replaces it only once it is complete and on disk."""
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        with partial.open("wb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def write_new(path: Path, text: str) -> Path:
    """Save `text` at `path`, or as NAME_1, NAME_2... if a file with other text is there."""
    numbered = (path.with_stem(f"{path.stem}_{number}") for number in count(1))
    for free in chain([path], numbered):
        if not free.exists():
            with atomic_write(free) as file:
                file.write(text.encode())
        if free.is_file() and free.read_bytes() == text.encode():
            break
    return free


def file_digest(path: str | Path) -> str:
    """Changes when the file's contents do."""
    digest = hashlib.sha256()
    with Path(path).open("rb") as file:
        while block := file.read(2**20):
            digest.update(block)
    return digest.hexdigest()[:16]


def digest_of(*values: object) -> str:
    """Changes when plain `values` do."""
    return hashlib.sha256(ascii(values).encode()).hexdigest()[:16]


@contextmanager
def locked(folder: str | Path) -> Iterator[None]:
    """Keep other commands out of an output folder. One that is made in vain is removed again."""
    folder = Path(folder).absolute()
    made = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    lock = FileLock(folder / ".oshot-sga.lock", timeout=0)
    try:
        lock.acquire()
    except Timeout:
        raise UserError(
            f"Another oshot-sga command is writing to {folder}. Wait for it, or choose another "
            "folder."
        ) from None
    try:
        yield
    finally:
        Path(lock.lock_file).unlink(missing_ok=True)
        lock.release()
        with suppress(OSError):
            for path in made:
                path.rmdir()
