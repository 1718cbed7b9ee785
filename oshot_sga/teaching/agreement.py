"""How well one detector's boxes agree with another's, which needs no labels."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from detectron2.structures import Instances

from oshot_sga.evaluation.boxes import Detections, Objects, to_xywh
from oshot_sga.evaluation.matching import Match, match
from oshot_sga.evaluation.precision import rank

#: A class's own figure counts as much as that of all classes once it rests on so many boxes.
_PRIOR_BOXES = 5


class ByClass(NamedTuple):
    """A figure for each class, and the number of boxes that each rests on."""

    values: np.ndarray
    counts: np.ndarray

    def smoothed(self) -> np.ndarray:
        """A rare class's figure says little, so it leans on that of the others."""
        totals = self.values * self.counts
        overall = totals.sum() / max(self.counts.sum(), 1)
        return (totals + _PRIOR_BOXES * overall) / (self.counts + _PRIOR_BOXES)


def sure(found: Sequence[Instances], thresholds: np.ndarray) -> list[Instances]:
    """The detections in each picture that reach their class's threshold."""
    return [x[(x.scores.numpy() >= thresholds[x.pred_classes.numpy()]).nonzero()[0]] for x in found]


def class_counts(found: Sequence[Instances], classes: int) -> np.ndarray:
    return sum((np.bincount(x.pred_classes, minlength=classes) for x in found), np.zeros(classes))


def matched(found: Sequence[Instances], reference: Sequence[Instances]) -> list[Match]:
    """Each picture's detections, judged as if `reference` were its labels."""
    return [match(_as_objects(y), as_detections(x)) for x, y in zip(found, reference, strict=True)]


def average_precision(matches: Sequence[Match], classes: int) -> ByClass:
    """AP50 from 0 to 100, on the number of objects to find."""
    result = ByClass(np.zeros(classes), np.zeros(classes))
    for number, ranking in rank(matches).items():
        result.values[number] = ranking.all_point(np.ones((1, len(matches)), int)).item()
        result.counts[number] = len(ranking.object_pictures)
    return result


def hit_counts(matches: Sequence[Match], classes: int) -> np.ndarray:
    hits = np.concatenate([each.detections.classes[each.hits] for each in matches])
    return np.bincount(hits, minlength=classes)


def as_detections(found: Instances) -> Detections:
    scores = found.scores.numpy()
    boxes, classes = to_xywh(found.pred_boxes.tensor.numpy()), found.pred_classes.numpy()
    unordered = Detections(boxes, classes, scores, np.full(len(found), None))
    return unordered.select(np.argsort(-scores, kind="stable"))


def _as_objects(found: Instances) -> Objects:
    boxes, classes, _, masks = as_detections(found)
    return Objects(boxes, classes, np.ones(len(found), bool), np.zeros(len(found), bool), masks)
