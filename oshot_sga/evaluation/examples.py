"""The pictures that changed most at the working threshold, with their boxes for a page to draw."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from oshot_sga.data import Dataset
from oshot_sga.evaluation.comparison import extremes
from oshot_sga.evaluation.matching import Match

EACH_WAY = 2  # pictures helped, and as many harmed


def choose_examples(
    dataset: Dataset, before: Sequence[Match], after: Sequence[Match], threshold: float
) -> list[dict[str, Any]]:
    """Those that lost the most mistakes, then those that gained the most.

    A mistake is a missed object or a false box. Each example is a picture's record with the
    `difference`, which counts the mistakes that went, and with three sets of XYXY `boxes` and
    their `labels`: the `reference`, and `before` and `after`, which add `scores` and `hits`.
    """
    before, after = ([each.at(threshold) for each in side] for side in (before, after))
    change = np.array([_mistakes(a) - _mistakes(b) for a, b in zip(before, after, strict=True)])
    helped, harmed = extremes(change, EACH_WAY)

    def labelled(boxes: np.ndarray, classes: np.ndarray) -> dict[str, list[Any]]:
        return {
            "boxes": [[x, y, x + w, y + h] for x, y, w, h in boxes.tolist()],
            "labels": [dataset.classes[c] for c in classes],
        }

    def detected(match: Match) -> dict[str, list[Any]]:
        boxes, classes, scores, _ = match.detections
        return labelled(boxes, classes) | {"scores": scores.tolist(), "hits": match.hits.tolist()}

    examples = []
    for i, difference in (helped | harmed).items():
        record, objects = dataset.records[i], before[i].objects
        examples.append(
            {
                "file_name": str(Path(record["file_name"]).absolute()),
                **{key: int(record[key]) for key in ("height", "width", "frame") if key in record},
                "difference": difference,
                "reference": labelled(
                    objects.boxes[objects.counted], objects.classes[objects.counted]
                ),
                "before": detected(before[i]),
                "after": detected(after[i]),
            }
        )
    return examples


def _mistakes(match: Match) -> int:
    missed = match.objects.counted.sum() - match.hits.sum()
    return int(missed + (~match.hits).sum())
