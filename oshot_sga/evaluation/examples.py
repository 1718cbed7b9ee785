"""The pictures that adaptation changed most, kept with their boxes for the report to draw."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oshot_sga.data import Dataset
from oshot_sga.evaluation.boxes import FOREIGN, Detections
from oshot_sga.evaluation.comparison import most_changed
from oshot_sga.evaluation.matching import Match

EACH_WAY = 2  # pictures helped, and as many harmed


def choose_examples(
    dataset: Dataset, before: Sequence[Match], after: Sequence[Match]
) -> list[dict[str, Any]]:
    """Each has a picture's record, the change in its AP50 and its top detections both ways."""
    helped, harmed = most_changed(before, after, EACH_WAY)
    examples = []
    for i, difference in (helped | harmed).items():
        record = dataset.records[i]
        shown = int(before[i].objects.counted.sum()) + 2  # room for a mistake or two
        examples.append(
            {
                "file_name": str(Path(record["file_name"]).absolute()),
                **{side: int(record[side]) for side in ("height", "width") if side in record},
                "difference": difference,
                "before": _top(before[i].detections, dataset.classes, shown),
                "after": _top(after[i].detections, dataset.classes, shown),
            }
        )
    return examples


def _top(detections: Detections, class_names: Sequence[str], count: int) -> dict[str, list[Any]]:
    known = detections.select(detections.classes != FOREIGN)
    boxes, classes, scores, _ = (field[:count] for field in known)
    return {
        "boxes": [[x, y, x + w, y + h] for x, y, w, h in boxes.tolist()],
        "labels": [class_names[c] for c in classes],
        "scores": scores.tolist(),
    }
