"""Which of a data set's pictures each entry of a predictions file belongs to."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from oshot_sga.evaluation.boxes import Entry

_Parts = tuple[str, ...]


class _Picture(NamedTuple):
    image_id: str  # so that "1" is 1
    file_name: str

    @classmethod
    def of(cls, entry: Mapping[str, Any]) -> "_Picture":
        return cls(str(entry["image_id"]), str(entry.get("file_name") or ""))


def join(entries: Sequence[Entry], records: Sequence[Mapping[str, Any]]) -> list[list[Entry]]:
    """The entries of each record. Entries of other pictures are left out.

    Ids decide, unless the file names tell another story: predictions made on loose pictures have
    ids of their own, which may equal some of the data set's by chance.
    """
    groups: dict[_Picture, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_Picture.of(entry), []).append(entry)
    known = [_Picture.of(record) for record in records]

    ids = {picture.image_id: place for place, picture in enumerate(known)}
    places = {picture: ids[picture.image_id] for picture in groups if picture.image_id in ids}
    by_name = _by_name([picture for picture in groups if picture.file_name], known)
    if by_name and not (places and places.items() <= by_name.items()):
        places = {picture: at for picture, at in places.items() if not picture.file_name} | by_name

    joined: list[list[Entry]] = [[] for _ in records]
    for picture, place in places.items():
        joined[place] += groups[picture]
    return joined


def _by_name(pictures: Sequence[_Picture], known: Sequence[_Picture]) -> dict[_Picture, int]:
    """Compares only as many folders as tell the pictures apart, because data sets get moved."""
    given, own = (
        [Path(picture.file_name.replace("\\", "/")).absolute().parts for picture in side]
        for side in (pictures, known)
    )
    depth = max(_distinct_depth(set(given)), _distinct_depth(set(own)))
    places = {parts[-depth:]: place for place, parts in enumerate(own)}
    return {
        picture: places[parts[-depth:]]
        for picture, parts in zip(pictures, given, strict=True)
        if parts[-depth:] in places
    }


def _distinct_depth(paths: Collection[_Parts]) -> int:
    depth = 1
    while len({parts[-depth:] for parts in paths}) < len(paths):
        depth += 1
    return depth
