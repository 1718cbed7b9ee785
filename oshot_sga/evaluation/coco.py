"""COCO's AP over IoU 0.5 to 0.95, computed by pycocotools."""

import io
from collections.abc import Iterable, Sequence
from contextlib import redirect_stdout
from typing import Any

from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oshot_sga.evaluation.boxes import Detections, Objects

# pycocotools ignores an object whose area is out of range, and still matches it by ordinary
# IoU. That is the rule for difficult objects, which its `iscrowd` is not.
_IN_RANGE, _OUT_OF_RANGE = 1, -1


def coco_precision(truth: Sequence[Objects], detections: Sequence[Detections]) -> dict[str, float]:
    """`AP`, and `AP50_101point`, which is what COCO's own tools call AP50."""
    classes = sorted({c for each in truth for c in each.classes[each.counted].tolist()})
    if not classes:
        return {"AP": 0.0, "AP50_101point": 0.0}
    objects = (
        _row(picture, box, class_id, area=_IN_RANGE if counted else _OUT_OF_RANGE, iscrowd=crowd)
        for picture, each in enumerate(truth)
        for box, class_id, counted, crowd in zip(*(field.tolist() for field in each), strict=True)
    )
    found = (
        _row(picture, box, class_id, area=_IN_RANGE, score=score)
        for picture, each in enumerate(detections)
        for box, class_id, score in zip(*(field.tolist() for field in each), strict=True)
    )
    with redirect_stdout(io.StringIO()):
        run = COCOeval(*(_index(rows, len(truth), classes) for rows in (objects, found)), "bbox")
        run.params.areaRng, run.params.maxDets = [[0, _IN_RANGE]], [100]
        run.evaluate()
        run.accumulate()
    precision = 100 * run.eval["precision"].round(12)  # it adds an epsilon to every divisor
    at_iou_50 = precision[0]
    return {"AP": float(precision.mean()), "AP50_101point": float(at_iou_50.mean())}


def _row(picture: int, box: list[float], class_id: int, **fields: Any) -> dict[str, Any]:
    return {"image_id": picture, "bbox": box, "category_id": class_id, **fields}


def _index(rows: Iterable[dict[str, Any]], pictures: int, classes: Sequence[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        "images": [{"id": picture} for picture in range(pictures)],
        "categories": [{"id": class_id} for class_id in classes],
        # From 1, because pycocotools takes a match with id 0 for no match.
        "annotations": [{"id": i, **row} for i, row in enumerate(rows, start=1)],
    }
    coco.createIndex()
    return coco
