"""Which of a data set's pictures each entry of a predictions file belongs to."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Hashable, Mapping, Sequence
from pathlib import Path, PurePosixPath
from typing import Any, NamedTuple

from oshot_sga.data.formats.folder import without_suffix
from oshot_sga.evaluation.boxes import Entry
from oshot_sga.utils.errors import UserError

_SPLIT_FOLDER = re.compile(r"(train|val|test)(?:ing|id|idation)?[-_]?[0-9]*", re.IGNORECASE)


class _Picture(NamedTuple):
    image_id: int | str
    file_name: str

    @property
    def folders(self) -> tuple[str, ...]:
        """Only those that it states: a relative name may be from any working folder."""
        return PurePosixPath(unicodedata.normalize("NFC", self.file_name)).parent.parts


class _Name(NamedTuple):
    """A picture as it is compared."""

    image_id: str  # so that "1" is 1
    folders: tuple[str, ...]  # those of its absolute path
    stem: str
    suffix: str

    @classmethod
    def of(cls, picture: _Picture) -> "_Name":
        path = Path(unicodedata.normalize("NFC", picture.file_name)).absolute()
        stem = without_suffix(path.name)
        return cls(str(picture.image_id), path.parent.parts, stem, path.name[len(stem) :])

    def tail(self, depth: int) -> tuple[str, ...]:
        return (*self.folders, self.stem)[-depth:]


def _picture(entry: Mapping[str, Any]) -> _Picture:
    return _Picture(entry["image_id"], str(entry.get("file_name") or "").replace("\\", "/"))


def join(entries: Sequence[Entry], records: Sequence[Mapping[str, Any]]) -> list[list[Entry]]:
    """The entries of each record. Entries of other pictures are left out.

    File names decide, and ids only for entries that have none: every split and every folder of
    loose pictures numbers its own, so equal ids prove nothing.
    """
    groups: dict[_Picture, list[Entry]] = {}
    for entry in entries:
        groups.setdefault(_picture(entry), []).append(entry)
    known = [_picture(record) for record in records]
    named = [picture for picture in groups if picture.file_name]
    places = _by_name(named, known)
    places |= _by_id([picture for picture in groups if not picture.file_name], known)
    _refuse_another_split(named, known, places)

    joined: list[list[Entry]] = [[] for _ in records]
    for picture, own in groups.items():
        if picture in places:
            joined[places[picture]] += own
    return joined


def _by_name(pictures: Sequence[_Picture], known: Sequence[_Picture]) -> dict[_Picture, int]:
    """Compares only as many folders as tell the pictures apart, because data sets get moved."""
    given, own = {each: _Name.of(each) for each in pictures}, [_Name.of(each) for each in known]
    depth = max(_distinct_depth(given.values()), _distinct_depth(own))
    places: dict[_Picture, int] = {}

    def join_by(
        key: Callable[[_Name], Hashable],
        agree: Callable[[_Picture, _Name], bool] = lambda picture, name: True,
    ) -> None:
        """Pairs what is still free on both sides, where only one picture can be meant."""
        taken, uses = set(places.values()), Counter(map(key, own))
        free = {key(name): i for i, name in enumerate(own) if uses[key(name)] == 1}
        for picture, name in given.items():
            place = free.get(key(name))
            if picture in places or place is None or place in taken:
                continue
            splits = {_split(picture.folders), _split(own[place].folders)} - {None}
            if len(splits) < 2 and agree(picture, own[place]):
                places[picture] = place

    def is_copy(picture: _Picture, name: _Name) -> bool:
        folders = zip(picture.folders[::-1], name.tail(depth)[-2::-1], strict=False)
        return all(a == b for a, b in folders) and _of_one_scene(given[picture], name)

    join_by(lambda name: (name.image_id, name.tail(depth), name.suffix))
    join_by(lambda name: (name.tail(depth), name.suffix))
    join_by(lambda name: name.tail(depth))
    join_by(lambda name: name.image_id, is_copy)
    join_by(lambda name: name.stem, lambda picture, name: not picture.folders)
    stems = Counter(name.stem for name in own)
    for picture, name in given.items():
        if picture not in places and not picture.folders and stems[name.stem] > 1:
            namesakes = [known[i] for i, each in enumerate(own) if each.stem == name.stem]
            raise _ambiguous(f"file_name {picture.file_name}", namesakes)
    return places


def _distinct_depth(names: Collection[_Name]) -> int:
    depth, count = 1, len({(name.folders, name.stem) for name in names})
    while len({name.tail(depth) for name in names}) < count:
        depth += 1
    return depth


def _split(folders: Sequence[str]) -> str | None:
    """train/1.jpg is not val/1.jpg, although moved/1.jpg and foggy/1.jpg may be."""
    near = filter(None, map(_SPLIT_FOLDER.fullmatch, reversed(folders[-3:])))
    return next((found[1].lower() for found in near), None)


def _of_one_scene(a: _Name, b: _Name) -> bool:
    """For pictures with one id: x and x_fog, or x_fog and x_rain where x is that id."""
    scene = min(a.stem, b.stem, key=len)
    if not a.image_id.isdigit() and all(name.stem.startswith(a.image_id) for name in (a, b)):
        scene = a.image_id
    return all(re.match(rf"{re.escape(scene)}([\W_]|$)", name.stem) for name in (a, b))


def _by_id(pictures: Sequence[_Picture], known: Sequence[_Picture]) -> dict[_Picture, int]:
    """Tools that see only files make an id of the name: 7, "0007" or "0007.jpg" for 0007.jpg."""
    ids = {str(picture.image_id): place for place, picture in enumerate(known)}
    places = {each: ids[str(each.image_id)] for each in pictures if str(each.image_id) in ids}
    stems = defaultdict(list)
    for place, picture in enumerate(known):
        stems[_plain(PurePosixPath(picture.file_name).name)].append(place)
    meant = {each: stems[key] for each in pictures if (key := _plain(str(each.image_id))) in stems}
    if any(isinstance(picture.image_id, int) for picture in known):
        # Numbered pictures: their names stand in only if they explain a file that ids do not.
        if not len(places) < len(meant) == len(pictures):
            return places
        places = {}
    for picture, candidates in meant.items():
        exact = places.get(picture)
        if exact is not None and (isinstance(picture.image_id, str) or exact not in candidates):
            continue
        if len(candidates) > 1:
            raise _ambiguous(f"image_id {picture.image_id!r}", [known[i] for i in candidates])
        places[picture] = candidates[0]
    return places


def _plain(name: str) -> str:
    stem = without_suffix(name)
    return stem.lstrip("0") if stem.isdigit() else stem


def _ambiguous(what: str, pictures: Sequence[_Picture]) -> UserError:
    return UserError(
        f"the {what} could be {pictures[0].file_name} or {pictures[1].file_name}. "
        "Give each entry its picture's path as file_name."
    )


def _refuse_another_split(
    named: Sequence[_Picture], known: Sequence[_Picture], places: Mapping[_Picture, int]
) -> None:
    """A few clashes are normal: a larger set with its own ids, and pictures with no detection."""
    taken = set(places.values())
    bare = {str(each.image_id): each for place, each in enumerate(known) if place not in taken}
    clashes = [each for each in named if each not in places and str(each.image_id) in bare]
    if clashes and len(clashes) >= len(taken):
        image_id, file_name = clashes[0]
        raise UserError(
            f"it was made on other pictures. Its image_id {image_id!r} is {file_name}, but the "
            f"data set's is {bare[str(image_id)].file_name}, and only {len(taken)} of the data "
            f"set's {len(known)} pictures are in it. Give the data set that it was made on. If "
            "these are the same pictures under other names, remove file_name from the entries."
        )
