"""How labels lie on their picture, which may have been turned or resized since they were drawn."""

from collections.abc import Callable
from typing import NamedTuple

from oshot_sga.data.listing import Corners, Labels, Size
from oshot_sga.data.pictures import Frame
from oshot_sga.utils.errors import UserError

# Tools disagree on whether pixels count from 0 or from 1, so one pixel over the edge is not odd.
_SLACK = 1.01
# People drag boxes over the edge, too. Only a box beyond this many sides rules a size out.
_FAR_OUTSIDE = 1.1


class Placement(NamedTuple):
    """From the picture that was labelled to the upright one of today."""

    labelled: Size
    orientation: int  # the EXIF rotation that the labels have yet to make
    upright: tuple[int, int]

    def point(self, x: float, y: float) -> tuple[float, float]:
        (old_width, old_height), (width, height) = self.labelled, self.upright
        if self.orientation >= 5:
            x, y, old_width, old_height = y, x, old_height, old_width
        x, y = x * (width / old_width), y * (height / old_height)
        return (
            width - x if self.orientation in (2, 3, 6, 7) else x,
            height - y if self.orientation in (3, 4, 7, 8) else y,
        )


def fits(corners: Corners, size: Size) -> bool:
    xs, ys = corners[::2], corners[1::2]
    return min(corners) >= -_SLACK and max(xs) <= size[0] + _SLACK and max(ys) <= size[1] + _SLACK


def _states_another_size(labels: Labels, frame: Frame) -> bool:
    """Other than by being swapped, or by a pixel."""
    sides = zip(sorted(labels.size or frame.stored), sorted(frame.stored), strict=True)
    return any(abs(stated - real) > _SLACK for stated, real in sides)


def was_resized(labels: Labels, frame: Frame) -> bool | None:
    """True if the boxes can only be on the stated size, False if only on the picture's own."""
    if not (labels.size and _states_another_size(labels, frame)):
        return None

    def holds_boxes(size: Size) -> bool:
        return all(
            max(box.corners[axis::2]) <= _FAR_OUTSIDE * size[axis] + _SLACK
            for box in labels.boxes
            for axis in (0, 1)
        )

    on_picture = holds_boxes(frame.stored) or holds_boxes(frame.upright)
    return None if holds_boxes(labels.size) == on_picture else not on_picture


def _frame_before_resizing(
    labels: Labels, frame: Frame, others_resized: Callable[[], bool | None]
) -> Frame:
    if not (labels.size and labels.boxes and _states_another_size(labels, frame)):
        return frame
    resized = was_resized(labels, frame)
    if resized is None:
        resized = others_resized()
    if resized is False:
        return frame
    width, height = frame.stored
    stated = round(labels.size[0]), round(labels.size[1])
    for old in (stated, stated[::-1] if frame.orientation >= 5 else stated):
        if resized and abs(old[0] * height - old[1] * width) <= max(*old, width, height):
            return Frame(old, frame.orientation)
    doubt = (
        "it was stretched, cropped or padded" if resized else "the boxes are on one or the other"
    )
    raise UserError(
        f"{labels.file}: it states {stated[0]}x{stated[1]} for a picture of {frame.upright[0]}x"
        f"{frame.upright[1]}, and nothing tells whether {doubt}. Put back the picture that was "
        "labelled, or give the size and the boxes of the present one."
    )


def _drawn_on(labels: Labels, frame: Frame) -> Size | None:
    """The size, stored or upright, of what the labelling tool showed; None if nothing tells."""
    if labels.relative or frame.stored == frame.upright:
        return None
    sizes = (frame.stored, frame.upright)
    # The boxes come first: some tools show the upright picture but write the stored size.
    fitting = [size for size in sizes if all(fits(box.corners, size) for box in labels.boxes)]
    if len(fitting) == 1:
        return fitting[0]
    return labels.size if labels.size in sizes else None


def find_placement(
    labels: Labels,
    frame: Frame,
    note: Callable[[str], None],
    others_resized: Callable[[], bool | None],
) -> Placement:
    """Work out what the labelling tool showed. `note` hears of each oddity.

    Args:
        others_resized: `was_resized` of the whole data set, for a picture that does not tell.
    """
    old = _frame_before_resizing(labels, frame, others_resized)
    if old != frame:
        note("the picture was resized after labelling; its boxes were scaled with it")
    elif labels.size and labels.size not in (frame.stored, frame.upright):
        note("the stated size is not the picture's; the picture decides and boxes are not scaled")
    if old.orientation != 1 and labels.boxes:
        drawn_on = _drawn_on(labels, old)
        if drawn_on == old.stored:
            note("boxes drawn without the picture's EXIF rotation were turned with it")
            return Placement(old.stored, old.orientation, frame.upright)
        if drawn_on is None:
            note("the picture has an EXIF rotation; boxes are taken as drawn on the upright one")
    return Placement((1, 1) if labels.relative else old.upright, 1, frame.upright)
