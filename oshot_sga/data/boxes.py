"""The one policy for odd boxes, for every format, in training and in scoring alike."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence

from oshot_sga.data.classes import class_key
from oshot_sga.data.listing import Box, Corners
from oshot_sga.data.placement import Placement, fits


def _ordered(corners: Corners) -> Corners:
    x0, y0, x1, y1 = corners
    return min(x0, x1), min(y0, y1), max(x0, x1), max(y0, y1)


def _without_repeats(boxes: Sequence[Box], note: Callable[[str], None]) -> Iterator[Box]:
    """Two objects may share a box, if their masks tell them apart."""
    seen: dict[Corners, list[Box]] = defaultdict(list)

    def identity(box: Box) -> tuple:
        return class_key(box.name), box.crowd, box.difficult, repr(box.mask)

    for box in boxes:
        earlier = seen[box.corners]
        if earlier and identity(box) in map(identity, earlier):
            note("a repeat of the very same box was dropped")
        else:
            earlier.append(box)
            yield box


def place_boxes(
    boxes: Sequence[Box], placement: Placement, note: Callable[[str], None]
) -> list[Box]:
    """The boxes in pixels of the upright picture and inside it. `note` hears of each oddity."""
    width, height = placement.upright
    placed = []
    for box in _without_repeats(boxes, note):
        x0, y0, x1, y1 = box.corners
        if x1 < x0 or y1 < y0:
            note("an inverted box had its corners swapped")
        x0, y0, x1, y1 = _ordered((*placement.point(x0, y0), *placement.point(x1, y1)))
        inside = max(x0, 0.0), max(y0, 0.0), min(x1, float(width)), min(y1, float(height))
        if x0 == x1 or y0 == y1:
            note("an empty box was dropped")
        elif inside[0] >= inside[2] or inside[1] >= inside[3]:
            note("a box outside the picture was dropped")
        else:
            if not fits((x0, y0, x1, y1), placement.upright):
                note("a box that reached past the picture's edge was clipped")
            placed.append(box._replace(corners=inside))
    return placed
