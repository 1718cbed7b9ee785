"""KITTI's 2D object benchmark, for cars."""

from functools import partial
from pathlib import Path

from oshot_sga.data.formats.folder import walk, without_suffix
from oshot_sga.data.listing import Box, Entry, Labels, Listing
from oshot_sga.data.parsing import numbers, read_lines
from oshot_sga.utils.errors import UserError


def _read_labels(file: Path) -> Labels:
    boxes = []
    for number, line in read_lines(file):
        kind, *values = line.lower().split()
        if len(values) < 7:
            raise UserError(f"{file}: line {number} ends before its box does. Fix or remove it.")
        left, top, right, bottom = numbers(values[3:7], f"{file}: line {number}")
        if kind in ("car", "dontcare"):
            boxes.append(Box("car", (left, top, right, bottom), crowd=kind == "dontcare"))
    return Labels(file, boxes)


def read_kitti(root: Path) -> Listing:
    pictures, labels = root / "training/image_2", root / "training/label_2"
    entries = []
    for name in walk(pictures):
        image_id = without_suffix(name)
        read_labels = partial(_read_labels, labels / f"{image_id}.txt")
        entries.append(Entry(image_id, str(pictures / name), read_labels))
    return Listing(entries)
