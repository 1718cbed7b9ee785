"""A folder of pictures without labels, and finding files in a folder by their ids."""

import logging
import os
import unicodedata
from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

from oshot_sga.data.drawing import is_drawing
from oshot_sga.data.drawn_video import is_drawn_video
from oshot_sga.data.listing import Entry, Listing
from oshot_sga.data.pictures import (
    OTHER_PICTURE_SUFFIXES,
    READ_SUFFIXES,
    SUFFIXES,
    VIDEO_SUFFIXES,
    has_later_pages,
)
from oshot_sga.data.video import is_video
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)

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


def find_drawings(root: Path, paths: Sequence[str]) -> set[str]:
    """Those of `paths` that one of our commands drew, which are never input."""
    drawings = {path for path in paths if (is_drawn_video if is_video(path) else is_drawing)(path)}
    if drawings:
        logger.info("%s: left out %s that oshot-sga made", root, counted(len(drawings), "drawing"))
    return drawings


def _later_pages(paths: Sequence[str]) -> list[tuple[str, str]]:
    return [
        (path, "only its first page or frame is read") for path in paths if has_later_pages(path)
    ]


def read_file(path: str) -> Listing:
    if is_video(path):
        if is_drawn_video(path):
            raise UserError(f"{path}: oshot-sga made it, with boxes on it. Give the original.")
        return Listing([], videos=[Entry(path, path)])
    return Listing([Entry(path, path)], skipped=_later_pages([path]))


def read_folder(root: Path) -> Listing:
    entries, skipped = [], []
    for name in walk(root, SUFFIXES | OTHER_PICTURE_SUFFIXES | VIDEO_SUFFIXES):
        path = root / name
        if path.suffix.lower() in READ_SUFFIXES | VIDEO_SUFFIXES:
            entries.append(Entry(name, str(path)))
        else:
            skipped.append((str(path), "this kind of picture is not read; save it as JPEG or PNG"))
    drawings = find_drawings(root, [entry.path for entry in entries])
    entries = [entry for entry in entries if entry.path not in drawings]
    if drawings and not entries:
        raise UserError(
            f"{root}: its only pictures are drawings that oshot-sga made, with boxes on them. "
            "Give the folder of the originals."
        )
    if skipped and not entries:
        raise UserError(f"{root}: there are no pictures in it to read. {': '.join(skipped[0])}.")
    pictures = [entry for entry in entries if not is_video(entry.path)]
    skipped += _later_pages([entry.path for entry in pictures])
    return Listing(pictures, skipped=skipped, videos=[x for x in entries if is_video(x.path)])
