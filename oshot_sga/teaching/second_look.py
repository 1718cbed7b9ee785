"""Looking at a picture again, mirrored and a little closer. A guess seldom comes back there.

How steady a detector is between its two looks follows its accuracy well enough to tell which of
two detectors to believe, and from which score.
"""

from collections.abc import Sequence

import numpy as np
import torch
from detectron2.structures import Boxes, Instances

from oshot_sga.teaching.agreement import (
    ByClass,
    average_precision,
    class_counts,
    hit_counts,
    matched,
    sure,
)

#: An eighth is cut off the top and the left. A border in its place would mislead DETR.
_CUT = 8
#: The thresholds to try, as shares of the way from a detector's working threshold to 1.
_RAISES = (0, 0.035, 0.07, 0.11, 0.2, 0.3, 0.45, 0.6, 0.8, 0.9)
#: A threshold must win this many more steady boxes than it admits others, or it rests on too few.
_LEAST_WORTH = 5


def second_view(picture: np.ndarray) -> np.ndarray:
    height, width = picture.shape[:2]
    return np.ascontiguousarray(picture[height // _CUT :, width // _CUT :][:, ::-1])


def back_in_picture(boxes: np.ndarray, height: int, width: int) -> np.ndarray:
    """(N, 4) corners in `second_view` as corners in the picture of this size."""
    left, top, right, bottom = boxes.T
    return np.stack([width - right, top + height // _CUT, width - left, bottom + height // _CUT], 1)


class TwoLooks:
    """One detector's findings in the part of some pictures that both looks show."""

    def __init__(self, first: Sequence[Instances], second: Sequence[Instances], classes: int):
        self.first, self.second, self.classes = list(map(_in_both, first)), second, classes

    def thresholds(self, working: float) -> np.ndarray:
        """For each class, the score above which more boxes come back than do not."""
        candidates = working + (1 - working) * np.array(_RAISES)
        worth = np.array([self._worth(np.full(self.classes, x)) for x in candidates])
        overall = worth.sum(1)
        usual = candidates[overall.argmax()] if overall.max() >= _LEAST_WORTH else working
        return np.where(worth.max(0) >= _LEAST_WORTH, candidates[worth.argmax(0)], usual)

    def steadiness(self, thresholds: np.ndarray) -> ByClass:
        """The AP50 of each look, with the other's sure boxes as the labels."""
        first, second = sure(self.first, thresholds), sure(self.second, thresholds)
        matches = matched(self.second, first) + matched(self.first, second)
        return average_precision(matches, self.classes)

    def _worth(self, thresholds: np.ndarray) -> np.ndarray:
        """The objects that both looks find, less those that only one does."""
        first, second = sure(self.first, thresholds), sure(self.second, thresholds)
        both = hit_counts(matched(first, second), self.classes)
        return both - (class_counts([*first, *second], self.classes) - 2 * both)


def _in_both(found: Instances) -> Instances:
    corner = torch.tensor([side // _CUT for side in found.image_size[::-1]] * 2)
    inside = Instances(found.image_size, **found.get_fields())
    inside.pred_boxes = Boxes(found.pred_boxes.tensor.maximum(corner))
    return inside[inside.pred_boxes.area() > found.pred_boxes.area() / 2]
