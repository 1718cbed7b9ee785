"""Pascal VOC: the official layout, and those of People-Art and the labelling tools."""

import re
from collections import defaultdict
from collections.abc import Sequence
from functools import partial
from itertools import product
from pathlib import Path
from xml.etree.ElementTree import Element

from oshot_sga.data.formats.folder import FileIndex, find_drawings, walk, without_suffix
from oshot_sga.data.listing import Box, Entry, Labels, Listing, around_rotated
from oshot_sga.data.parsing import flag, numbers, read_lines, read_xml, stated_size
from oshot_sga.utils.errors import UserError

_SPLIT_FOLDERS = ("Annotations", "ImageSets", "ImageSets/Main")  # the last wins
_TWO_COLUMNS = re.compile(r"(.*[^\s,;])[\s,;]+([^\s,;]*)")
_SIDES = ("xmin", "ymin", "xmax", "ymax")


def _is_from_cvat(objects: list[Element]) -> bool:
    """Official files have <occluded> too, and now and then a decimal, but not in every corner."""
    return all(
        element.find("occluded") is not None
        and all("." in element.findtext(f"bndbox/{side}", "") for side in _SIDES)
        for element in objects
    )


def _read_box(element: Element, from_one: bool, where: str) -> Box:
    name = (element.findtext("name") or "").strip()
    bounds = element.find("bndbox")
    if not name or bounds is None:
        raise UserError(f"{where} has no <{'bndbox' if name else 'name'}>. Fix or remove it.")
    if missing := [side for side in _SIDES if not bounds.findtext(side)]:
        raise UserError(f"{where} has no <{missing[0]}>. Fix or remove it.")
    x0, y0, x1, y1 = numbers(map(bounds.findtext, _SIDES), where)
    if 0 < max(x0, y0, x1, y1) <= 1 and (x0, y0) != (x1, y1):
        raise UserError(f"{where} has fractions for corners. Give them in pixels.")
    # A mere point is a stray click or a dummy, and stays empty.
    if from_one and (x0, y0) != (x1, y1):
        x0, x1 = (x0 - 1, x1) if x0 <= x1 else (x0, x1 - 1)
        y0, y1 = (y0 - 1, y1) if y0 <= y1 else (y0, y1 - 1)
    difficult = flag(element.findtext("difficult"), f"{where}: <difficult>")
    rotation = element.findtext("attributes/attribute[name='rotation']/value") or 0  # CVAT's
    corners = around_rotated((x0, y0, x1, y1), *numbers([rotation], f"{where}: its rotation"))
    return Box(name, corners, difficult=difficult)


def _read_labels(files: FileIndex, name: str, required: bool) -> Labels:
    file = files.find(name) or files.find(without_suffix(name))
    if file is None:
        expected = files.root / f"{without_suffix(name)}.xml"
        if required:
            raise UserError(f"{expected}: no such file. Add it, or leave its picture out.")
        return Labels(expected, [], remark="no such file, so the picture counts as empty")
    annotation = read_xml(file)
    if annotation.tag != "annotation":
        raise UserError(f"{file}: starts with <{annotation.tag}>, not Pascal VOC's <annotation>.")
    objects = annotation.findall("object")
    from_one = not _is_from_cvat(objects)  # official corners are 1-based and inclusive
    boxes = [_read_box(each, from_one, f"{file}: object {n}") for n, each in enumerate(objects, 1)]
    size = stated_size(annotation.findtext("size/width"), annotation.findtext("size/height"))
    return Labels(file, boxes, size)


def _read_split(file: Path, pictures: FileIndex) -> dict[str, str]:
    """Each name in a split file, once, with its second column."""
    names: dict[str, str] = {}
    for _, line in read_lines(file):
        name, column = line.replace("\\", "/").replace('"', ""), ""
        # An id may hold spaces, so the pictures say where it ends.
        if name not in pictures and (columns := _TWO_COLUMNS.fullmatch(name[:1024])):
            first, second = columns.groups()
            if first in pictures or second in ("1", "0", "-1"):
                name, column = first, second
        if name.strip(" \t,;"):
            names.setdefault(name if name in pictures else without_suffix(name), column)
    return names


def _split_files(root: Path) -> dict[str, Path]:
    files = (file for folder in _SPLIT_FOLDERS for file in (root / folder).glob("[!.]*.txt"))
    return {file.stem: file for file in files if file.stem != "classes"}


def _first_folder(root: Path, *names: str) -> Path:
    return next((root / name for name in names if (root / name).is_dir()), root)


def _stems_by_folder(index: FileIndex) -> dict[str, set[str]]:
    """The files' names without suffixes, as seen from the root ("") and from each folder in it."""
    stems = defaultdict(set)
    for name in index.names:
        stem = without_suffix(name, index.suffixes)
        folder, slash, rest = stem.partition("/")
        for base, seen in [("", stem), (folder, rest)] if slash else [("", stem)]:
            stems[base].add(without_suffix(seen))  # as in People-Art's a.jpg.xml
    return stems


def _pictures_and_labels(root: Path) -> tuple[FileIndex, FileIndex]:
    """In the usual folders, or else in the only two whose files have the same names."""
    pictures = FileIndex(_first_folder(root, "JPEGImages", "images"))
    files = FileIndex(_first_folder(root, "Annotations", "annotations"), [".xml"])
    if any(name in files or without_suffix(name) in files for name in pictures.names):
        return pictures, files
    pairs = [
        (pictures.root / one, files.root / other)
        for (one, stems), (other, others) in product(
            _stems_by_folder(pictures).items(), _stems_by_folder(files).items()
        )
        # Sub-folders of the usual folders are splits or styles, which may use the same names.
        if (pictures.root == root or not one) and (files.root == root or not other)
        if not stems.isdisjoint(others)
    ]
    if pairs[1:]:
        one, other = (f"{xml} with {folder}" for folder, xml in pairs[:2])
        raise UserError(
            f"{root}: the labels could be paired as {one}, or as {other}. "
            "Name the right folders Annotations and JPEGImages."
        )
    return (
        (FileIndex(pairs[0][0]), FileIndex(pairs[0][1], [".xml"])) if pairs else (pictures, files)
    )


def is_voc(root: Path) -> bool:
    return (root / "ImageSets").is_dir() or any((root / "Annotations").rglob("*.xml"))


def describe_splits(root: Path) -> str:
    names = sorted(_split_files(root), key=lambda name: ("_" in name, name))
    if not names and not is_voc(root):
        folders = {name.split("/")[0] for name in walk(root, [".xml"]) if "/" in name}
        names = sorted(folder for folder in folders if walk(root / folder))
    shown = ", ".join(names[:12]) + (", ..." if names[12:] else "")
    return f"Its splits are: {shown}." if names else f"`{root}@all` takes every picture in it."


def read_voc(root: Path, split: str, classes: Sequence[str] | None = None) -> Listing:
    """`split` is a split file, else a sub-folder as Roboflow exports it, else `all`."""
    split_file = _split_files(root).get(split)
    if split_file is None and split != "all":
        if not (split and (root / split).is_dir()) or is_voc(root):
            raise UserError(f"{root} has no split {split!r}. {describe_splits(root)}")
        root = root / split
    pictures, files = _pictures_and_labels(root)
    names = _read_split(split_file, pictures) if split_file else dict.fromkeys(pictures.names, "")
    labelled = {name for name in names if name in files or without_suffix(name) in files}
    if split_file is None:
        others = {f"{pictures.root}/{name}": name for name in names if name not in labelled}
        for path in find_drawings(root, list(others)):
            del names[others[path]]
    # Labelling tools save no file for a picture without objects, but a split file promises one.
    required = split_file is not None or not labelled

    entries: dict[str, Entry] = {}
    for name, column in names.items():
        image_id = without_suffix(name)
        path = pictures.find(name) or f"{pictures.root}/{image_id}.jpg"
        read_labels = partial(_read_labels, files, name, required)
        if column == "-1" and name not in labelled:
            read_labels = partial(Labels, str(split_file), [])  # People-Art's negatives
        entry = entries.setdefault(image_id, Entry(image_id, path, read_labels))
        if entry.path != path:
            raise UserError(f"{entry.path} and {path} have the same id. Rename one of them.")
    if not files.names:
        return Listing([entry._replace(read_labels=None) for entry in entries.values()])
    return Listing(list(entries.values()), classes)
