"""The one policy for odd boxes, for every format, in training and in scoring alike."""

from collections.abc import Callable

from oshot_sga.data.listing import Box, Corners, Labels, Size
from oshot_sga.data.pictures import Frame

# Tools disagree on whether pixels count from 0 or from 1, so one pixel over the edge is not odd.
_SLACK = 1.01


def _ordered(corners: Corners) -> Corners:
    x0, y0, x1, y1 = corners
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def _fits(corners: Corners, size: Size) -> bool:
    x0, y0, x1, y1 = _ordered(corners)
    return min(x0, y0) >= -_SLACK and x1 <= size[0] + _SLACK and y1 <= size[1] + _SLACK


def _turned_upright(corners: Corners, frame: Frame) -> Corners:
    x0, y0, x1, y1 = corners
    width, height = frame.upright
    if frame.orientation >= 5:
        x0, y0, x1, y1 = y0, x0, y1, x1
    if frame.orientation in (2, 3, 6, 7):
        x0, x1 = width - x1, width - x0
    if frame.orientation in (3, 4, 7, 8):
        y0, y1 = height - y1, height - y0
    return x0, y0, x1, y1


def _drawn_on(labels: Labels, frame: Frame) -> Size | None:
    """The size, stored or upright, of what the labelling tool showed; None if nothing tells."""
    if labels.relative or frame.stored == frame.upright:
        return None
    sizes = (frame.stored, frame.upright)
    # The boxes come first: some tools show the upright picture but write the stored size.
    fitting = [size for size in sizes if all(_fits(box.corners, size) for box in labels.boxes)]
    if len(fitting) == 1:
        return fitting[0]
    return labels.size if labels.size in sizes else None


def place_boxes(labels: Labels, frame: Frame, note: Callable[[str], None]) -> list[Box]:
    """The boxes in pixels of the upright picture and inside it. `note` hears of each oddity."""
    width, height = frame.upright
    if labels.size and labels.size not in (frame.stored, frame.upright):
        note("the stated size is not the picture's; the picture decides and boxes are not scaled")
    turn = False
    if frame.orientation != 1 and labels.boxes:
        drawn_on = _drawn_on(labels, frame)
        turn = drawn_on == frame.stored
        if turn:
            note("boxes drawn without the picture's EXIF rotation were turned with it")
        elif drawn_on is None:
            note("the picture has an EXIF rotation; boxes are taken as drawn on the upright one")

    placed = []
    for box in labels.boxes:
        x0, y0, x1, y1 = _turned_upright(box.corners, frame) if turn else box.corners
        if labels.relative:
            x0, y0, x1, y1 = x0 * width, y0 * height, x1 * width, y1 * height
        if x1 < x0 or y1 < y0:
            note("an inverted box had its corners swapped")
            x0, y0, x1, y1 = _ordered((x0, y0, x1, y1))
        inside = max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))
        if x0 == x1 or y0 == y1:
            note("an empty box was dropped")
        elif inside[0] >= inside[2] or inside[1] >= inside[3]:
            note("a box outside the picture was dropped")
        else:
            if not _fits((x0, y0, x1, y1), frame.upright):
                note("a box that reached past the picture's edge was clipped")
            placed.append(Box(box.name, inside, box.crowd, box.difficult))
    return placed
