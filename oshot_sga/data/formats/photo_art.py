"""Photo-Art-50: a folder a class, with photos and art told apart by the file name."""

from collections import defaultdict
from functools import cache, partial
from pathlib import Path

from oshot_sga.data.formats.folder import walk, without_suffix
from oshot_sga.data.listing import Box, Entry, Labels, Listing, from_xywh
from oshot_sga.data.parsing import numbers, read_lines
from oshot_sga.utils.errors import UserError


def _read_boxes(file: Path, class_name: str) -> dict[str, list[Box]]:
    boxes = defaultdict(list)
    for number, line in read_lines(file):
        picture, *values = line.split()
        if len(values) != 4:
            raise UserError(f"{file}: line {number} is not `name x y width height`.")
        x, y, width, height = numbers(values, f"{file}: line {number}")
        boxes[picture].append(Box(class_name, from_xywh(x - 1, y - 1, width, height)))
    return boxes


def read_photo_art(root: Path, style: str) -> Listing:
    """`style` is `p` for the photos or `a` for the art."""
    read_boxes = cache(_read_boxes)

    def read_labels(file: Path, class_name: str, picture: str) -> Labels:
        boxes = read_boxes(file, class_name)[picture]
        return Labels(file, boxes, remark=None if boxes else "the picture has no line here")

    entries, classes = [], []
    for folder in sorted(root.glob("[0-9][0-9][0-9].*/")):
        number, _, class_name = folder.name.partition(".")
        classes.append(class_name.removesuffix("-101"))  # Caltech-256's mark of an older class
        file = root / "gt_bb" / f"{number}.txt"
        for name in walk(folder):
            if name.startswith(number + style):
                read = partial(read_labels, file, classes[-1], name)
                image_id = f"{folder.name}/{without_suffix(name)}"
                entries.append(Entry(image_id, str(folder / name), read))
    return Listing(entries, classes)
