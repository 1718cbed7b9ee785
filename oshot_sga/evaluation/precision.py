"""Average precision, precision and recall at IoU 0.5, from matched pictures."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from oshot_sga.evaluation.matching import Match


class Ranking(NamedTuple):
    """One class's detections over many pictures, best first.

    Its methods take `weights`, (samples, pictures): how many times each picture counts in each
    sample. They return (samples,) AP from 0 to 100, which is NaN for a sample without objects.
    """

    pictures: np.ndarray  # the picture of each detection
    hits: np.ndarray
    object_pictures: np.ndarray  # the picture of each object to find

    def all_point(self, weights: np.ndarray) -> np.ndarray:
        """The area under the precision-recall curve, as in VOC 2010 and later."""
        found, precision, objects = self._curve(weights)
        area = (np.diff(found, axis=1, prepend=0) * precision).sum(axis=1)
        return 100 * area / objects

    def eleven_point(self, weights: np.ndarray) -> np.ndarray:
        """The mean precision at recall 0, 0.1, ... 1, as in VOC 2007 and in both papers' code."""
        found, precision, objects = self._curve(weights)
        # Compared in whole numbers, because a recall of 3/10 is less than 3 * 0.1.
        reached = (10 * found >= tenths * objects[:, None] for tenths in range(11))
        levels = [(precision * where).max(axis=1, initial=0) for where in reached]
        return np.where(np.isnan(objects), np.nan, 100 * np.mean(levels, axis=0))

    def _curve(self, weights: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """At each hit, the objects found so far and the best precision from there on."""
        counts = weights.take(self.pictures, axis=1)
        found = counts[:, self.hits].cumsum(axis=1)
        precision = found / counts.cumsum(axis=1)[:, self.hits].clip(min=1)
        envelope = np.maximum.accumulate(precision[:, ::-1], axis=1)[:, ::-1]
        objects = weights.take(self.object_pictures, axis=1).sum(axis=1)
        return found, envelope, np.where(objects > 0, objects, np.nan)


def rank(matches: Sequence[Match]) -> dict[int, Ranking]:
    """A ranking for each class that has objects to find. Ties keep the order of the pictures."""
    to_find = [each.objects.classes[each.objects.counted] for each in matches]
    object_classes = np.concatenate(to_find)
    object_pictures = np.repeat(np.arange(len(matches)), [len(each) for each in to_find])
    pictures = np.repeat(np.arange(len(matches)), [len(each.hits) for each in matches])
    hits = np.concatenate([each.hits for each in matches])
    classes = np.concatenate([each.detections.classes for each in matches])
    scores = np.concatenate([each.detections.scores for each in matches])

    rankings = {}
    for class_id in np.unique(object_classes).tolist():
        rows = np.flatnonzero(classes == class_id)
        rows = rows[np.argsort(-scores[rows], kind="stable")]
        rankings[class_id] = Ranking(
            pictures[rows], hits[rows], object_pictures[object_classes == class_id]
        )
    return rankings


def precision_and_recall(
    matches: Sequence[Match], threshold: float, class_id: int | None = None
) -> dict[str, float | None]:
    """Percentages over the boxes from `threshold` up, of one class or of all together.

    `precision` is None without such a box, and `recall` without an object to find.
    """
    kept = [each.at(threshold) for each in matches]
    hits = np.concatenate([each.hits for each in kept])
    objects = np.concatenate([each.objects.classes[each.objects.counted] for each in kept])
    if class_id is not None:
        hits = hits[np.concatenate([each.detections.classes for each in kept]) == class_id]
        objects = objects[objects == class_id]
    return {
        name: 100 * int(hits.sum()) / total if total else None
        for name, total in (("precision", len(hits)), ("recall", len(objects)))
    }


def picture_precision(match: Match) -> float:
    """All-point AP of one picture with its classes pooled; NaN if it has nothing to find."""
    detections, objects = len(match.hits), match.objects.counted.sum()
    ranking = Ranking(np.zeros(detections, int), match.hits, np.zeros(objects, int))
    return ranking.all_point(np.ones((1, 1), int)).item()
