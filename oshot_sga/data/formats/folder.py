"""A folder of pictures without labels, and finding files in a folder by their ids."""

import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator
from pathlib import Path

from oshot_sga.data.listing import Entry, Listing
from oshot_sga.data.pictures import SUFFIXES
from oshot_sga.utils.errors import UserError

_SYSTEM_FOLDERS = ("__MACOSX", "@eaDir", "$RECYCLE.BIN")


def expand_home(path: str) -> Path:
    """`Path.expanduser` raises on a name that merely starts with a tilde."""
    return Path(os.path.expanduser(path))  # noqa: PTH111


def without_suffix(name: str, suffixes: Collection[str] = SUFFIXES) -> str:
    stem, dot, suffix = name.rpartition(".")
    return stem if dot + suffix.lower() in suffixes else name


def walk(root: Path, suffixes: Collection[str] = SUFFIXES) -> list[str]:
    """The sorted relative paths under `root` that have one of `suffixes` and are not hidden."""

    def names(folder: Path, prefix: str, ancestors: frozenset[Path]) -> Iterator[str]:
        real = folder.resolve()
        if real in ancestors:  # a link that leads back up
            return
        for item in list(os.scandir(folder)):
            if item.name.startswith(".") or item.name in _SYSTEM_FOLDERS:
                continue
            if item.is_dir():
                yield from names(folder / item.name, f"{prefix}{item.name}/", ancestors | {real})
            elif without_suffix(item.name, suffixes) != item.name:
                yield prefix + item.name

    try:
        return sorted(names(root, "", frozenset())) if root.is_dir() else []
    except OSError as error:
        raise UserError(f"{error.filename}: {error.strerror}.") from None


def _file_key(name: str) -> str:
    """Equal for names that are one file on Windows or macOS, where the labels may be from."""
    return unicodedata.normalize("NFC", name).casefold()


class FileIndex:
    """The files under a folder, by relative path with or without the suffix."""

    def __init__(self, root: Path, suffixes: Collection[str] = SUFFIXES) -> None:
        self.root = root
        self.suffixes = suffixes
        self.names = walk(root, suffixes)
        self._by_key: dict[str, list[str]] = defaultdict(list)
        for name in self.names:
            self._by_key[_file_key(name)].append(name)
            self._by_key[_file_key(without_suffix(name, suffixes))].append(name)

    def __contains__(self, name: str) -> bool:
        return _file_key(name) in self._by_key

    def find(self, name: str) -> str | None:
        found = self._by_key.get(_file_key(name), [])
        if len(found) > 1:
            exact = [file for file in found if name in (file, without_suffix(file, self.suffixes))]
            if len(exact) != 1:
                raise UserError(
                    f"{self.root}: {name!r} could be {found[0]} or {found[1]}. Remove one of them."
                )
            found = exact
        return f"{self.root}/{found[0]}" if found else None


def read_folder(root: Path) -> Listing:
    return Listing([Entry(name, str(root / name)) for name in walk(root)])
