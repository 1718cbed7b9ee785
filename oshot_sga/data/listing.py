"""What a format reader returns: the pictures, and for each a way to read its labels.

Labels are read on request, so that unlabelled use never opens them and so that one damaged
file does not hide the next from `inspect`.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

Corners = tuple[float, float, float, float]
Size = tuple[float, float]  # width, height


class Box(NamedTuple):
    name: str
    corners: Corners  # 0-based and continuous: the first pixel is (0, 0, 1, 1)
    crowd: bool = False
    difficult: bool = False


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


def from_xywh(x: float, y: float, width: float, height: float) -> Corners:
    return x, y, x + width, y + height
