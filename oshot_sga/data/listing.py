"""What a format reader returns: the pictures, and for each a way to read its labels.

Labels are read on request, so that unlabelled use never opens them and so that one damaged
file does not hide the next from `inspect`.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

Corners = tuple[float, float, float, float]
Size = tuple[float, float]  # width, height


class Box(NamedTuple):
    name: str
    corners: Corners  # 0-based and continuous: the first pixel is (0, 0, 1, 1)
    crowd: bool = False
    difficult: bool = False
    mask: Any = None  # COCO's `segmentation`, as the file has it


class Labels(NamedTuple):
    file: str | Path
    boxes: Sequence[Box]
    size: Size | None = None  # of the picture, as the file states it
    relative: bool = False  # the corners are fractions of the picture's sides
    remark: str | None = None  # something odd that the user should hear of


class Entry(NamedTuple):
    image_id: str | int
    path: str
    read_labels: Callable[[], Labels] | None = None


@dataclass(frozen=True)
class Listing:
    entries: Sequence[Entry]
    classes: Sequence[str] | None = None  # None where only the labels tell
    left_out: Sequence[Entry] = ()  # by a subset, which keeps the classes of the whole
    category_ids: Mapping[str, int] = field(default_factory=dict)  # by class name
    skipped: Sequence[tuple[str, str]] = ()  # what looks like a picture but is not read, and why
    videos: Sequence[Entry] = ()  # of a folder, which only some commands read


def from_xywh(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height


def around_rotated(corners: Corners, degrees: float) -> Corners:
    """The upright box around one that is rotated about its centre."""
    if degrees % 180 == 0:
        return corners
    x0, y0, x1, y1 = corners
    cos, sin = (round(abs(f(math.radians(degrees))), 12) for f in (math.cos, math.sin))
    width, height = abs(x1 - x0), abs(y1 - y0)
    width, height = width * cos + height * sin, width * sin + height * cos
    return from_xywh((x0 + x1 - width) / 2, (y0 + y1 - height) / 2, width, height)
