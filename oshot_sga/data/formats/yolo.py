"""YOLO: a `data.yaml`, and for each picture a text file of boxes in fractions of its size."""

import os
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from functools import cache, partial
from pathlib import Path
from typing import Any

from oshot_sga.data.classes import read_class_names
from oshot_sga.data.formats.folder import expand_home, find_drawings, walk, without_suffix
from oshot_sga.data.listing import Box, Corners, Entry, Labels, Listing
from oshot_sga.data.parsing import numbers, read_lines, read_yaml
from oshot_sga.utils.errors import UserError

_SETTINGS = ("path", "names", "nc", "download", "roboflow", "kpt_shape", "flip_idx", "channels")


def _class_names(content: dict, file: Path) -> dict[float, str]:
    names = content.get("names")
    if isinstance(names, str) and names.endswith((".txt", ".names")):
        names = read_class_names(file.parent / names)
    if isinstance(names, list):
        names = dict(enumerate(names))
    if not (isinstance(names, dict) and all(isinstance(n, str) and n for n in names.values())):
        raise UserError(f"{file}: it needs the classes, as in `names: [car, person]`.")
    return dict(sorted(zip(numbers(names, f"{file}: `names`"), names.values(), strict=True)))


def _has_outlines(files: list[str]) -> bool:
    for file in files:
        with suppress(UserError):
            if any(len(line.split()) > 7 for _, line in read_lines(file)):
                return True
    return False


def _is_box(words: list[str], has_outlines: Callable[[], bool], where: str) -> bool:
    """Whether a line is a box, perhaps followed by a confidence, a track id or both."""
    extras = numbers(words[5:], where)
    if len(words) not in (5, 6, 7) or not all(0 <= x <= 1 or x.is_integer() for x in extras):
        return False
    if len(words) < 7 or not all(0 <= x <= 1 for x in extras):
        return True
    if has_outlines():  # then this one has three corners
        return False
    if any(word.isdigit() for word in words[5:]):
        return True
    raise UserError(
        f"{where} could be a triangle, or a box and two more columns. "
        "Repeat a triangle's first corner at its end, or remove the columns."
    )


def _corners(values: list[float], is_box: bool, where: str) -> Corners:
    if is_box:
        x, y, width, height = values[:4]
        corners = x - width / 2, y - height / 2, x + width / 2, y + height / 2
    elif len(values) >= 6 and len(values) % 2 == 0:  # an outline
        corners = min(values[::2]), min(values[1::2]), max(values[::2]), max(values[1::2])
    else:
        raise UserError(f"{where} is neither `class x y width height` nor an outline. Fix it.")
    if max(corners) > 2:
        raise UserError(f"{where} seems to be in pixels. Give fractions of the picture's size.")
    return corners


def _label_file(picture: str) -> str:
    """In `labels` in place of the last `images`, or else beside the picture."""
    beside = f"{without_suffix(picture)}.txt"
    head, images, tail = f"/{beside}".rpartition("/images/")
    apart = f"{head}/labels/{tail}"[1:] if images else beside
    return beside if not os.path.lexists(apart) and os.path.lexists(beside) else apart


def _read_labels(
    file: str, names: dict[float, str], has_keypoints: bool, has_outlines: Callable[[], bool]
) -> Labels:
    if not os.path.lexists(file):
        return Labels(file, [], remark="no such file, so the picture counts as empty")
    boxes = []
    for number, line in read_lines(file):
        where = f"{file}: line {number}"
        words = line.split()
        index, *values = numbers(words, where)
        is_box = (has_keypoints and len(values) > 4) or _is_box(words, has_outlines, where)
        corners = _corners(values, is_box, where)
        if index not in names:
            raise UserError(f"{where} has the class {index:g}, which `names` lacks. Count from 0.")
        boxes.append(Box(names[index], corners))
    return Labels(file, boxes, relative=True)


def _locate(name: str, bases: list[Path]) -> Path | None:
    """Exports hold paths of another machine or working folder, so leading parts may go.

    Roboflow writes `../train/images` for `train/images`, and CVAT puts `data/` in front.
    """
    parts = name.replace("\\", "/").split("/")
    # The last two parts stay: a lone `images` could be another split's.
    starts = [*([1, 0] if parts[0] == ".." else [0]), *range(1, len(parts) - 1)]
    paths = (base / "/".join(parts[i:]) for i in starts if parts[i:] for base in bases)
    return next(filter(os.path.exists, paths), None)


def _pictures(file: Path, content: dict, split: str) -> list[tuple[str, str]]:
    """Each picture of the split: its name within its folder, and its path."""
    bases = [file.parent]
    if isinstance(content.get("path"), str):
        root = expand_home(content["path"].replace("\\", "/"))
        # It may be another machine's path, whose last folders lie beside this file.
        tails = [file.parent.joinpath(*root.parts[start:]) for start in range(1, len(root.parts))]
        bases = [file.parent / root, file.parent, root, *tails]
    sources: Any = content[split]
    pictures: dict[str, str] = {}
    for source in sources if isinstance(sources, list) else [sources]:
        found = _locate(source, bases) if isinstance(source, str) else None
        if found is None:
            expected = bases[0] / source if isinstance(source, str) else "a path"
            raise UserError(f"{file}: `{split}` should lead to {expected}, which is not there.")
        if found.is_dir():
            inside = {str(found / name): name for name in walk(found)}
            unlabelled = [path for path in inside if not os.path.lexists(_label_file(path))]
            drawings = find_drawings(found, unlabelled)
            pictures |= {path: name for path, name in inside.items() if path not in drawings}
            continue
        for _, line in read_lines(found):
            path = _locate(line, [found.parent, *bases]) or found.parent / line
            pictures[str(path)] = path.name
    return [(name, path) for path, name in pictures.items()]


def _listing(entries: list[Entry], names: dict[float, str]) -> Listing:
    ids: dict[str, int] = {}
    for number, name in names.items():
        ids.setdefault(name, int(number))
    return Listing(entries, list(names.values()), category_ids=ids)


def read_yolo(file: Path, split: str | None, labels: bool) -> Listing:
    content = read_yaml(file)
    keys = content if isinstance(content, dict) else ()
    splits = [key for key in keys if content[key] and key not in _SETTINGS]
    if not splits:
        raise UserError(f"{file}: not a YOLO data set, which has a split like `val: images/val`.")
    if split == "valid" and split not in splits:  # Roboflow's folder for `val`
        split = "val"
    if split is None or split not in splits:
        raise UserError(f"{file}: name a split, as in {file}@SPLIT. It has: {', '.join(splits)}.")

    pictures = _pictures(file, content, split)
    uses = Counter(without_suffix(name) for name, _ in pictures)
    entries = [
        Entry(stem if uses[stem := without_suffix(name)] == 1 else path, path)
        for name, path in pictures
    ]
    files = [_label_file(entry.path) for entry in entries] if labels else []
    if not any(map(os.path.lexists, files)):
        with suppress(UserError):  # pictures need no classes
            return _listing(entries, _class_names(content, file))
        return Listing(entries)
    names = _class_names(content, file)
    read = partial(
        _read_labels,
        names=names,
        has_keypoints="kpt_shape" in content,
        has_outlines=cache(partial(_has_outlines, files)),
    )
    entries = [
        e._replace(read_labels=partial(read, f)) for e, f in zip(entries, files, strict=True)
    ]
    return _listing(entries, names)
