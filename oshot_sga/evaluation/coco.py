"""COCO's AP over IoU 0.5 to 0.95, computed by pycocotools."""

import io
from bisect import bisect_left
from collections.abc import Iterable, Iterator, Sequence
from contextlib import redirect_stdout
from itertools import groupby, islice
from operator import itemgetter
from typing import Any

import numpy as np
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from oshot_sga.evaluation.boxes import Detections, Objects

# pycocotools ignores an object whose area is out of range, and still matches it by ordinary
# IoU. That is the rule for difficult objects, which its `iscrowd` is not.
_IN_RANGE, _OUT_OF_RANGE = 1, -1

_MOST_DETECTIONS = 100  # of a class in a picture

_Row = dict[str, Any]


def coco_precision(
    truth: Sequence[Objects], detections: Sequence[Detections], kind: str = "bbox"
) -> tuple[float, float]:
    """AP, and what COCO's own tools call AP50. For the `kind` "segm", masks must be encoded."""
    classes = sorted({c for each in truth for c in each.classes[each.counted].tolist()})
    if not classes:
        return 0.0, 0.0
    # pycocotools keeps a record for every pair of a picture and a class, so it gets one class at
    # a time, and only the pictures that matter to it.
    by_class = []
    for objects, found in zip(
        _by_class(truth, classes), _by_class(detections, classes), strict=True
    ):
        rows = [
            _row(picture, box, runs, area=_IN_RANGE if counted else _OUT_OF_RANGE, iscrowd=crowd)
            for picture, box, _, counted, crowd, runs in objects
        ]
        results = [
            _row(picture, box, runs, area=_IN_RANGE, score=score)
            for picture, box, _, score, runs in found
        ]
        by_class.append(_precision(rows, results, kind))
    # It adds an epsilon to every divisor.
    precision = 100 * np.concatenate(by_class, axis=2).round(12)
    return float(precision.mean()), float(precision[0].mean())


def _by_class(
    pictures: Sequence[Objects] | Sequence[Detections], classes: Sequence[int]
) -> Iterator[Iterator[tuple[Any, ...]]]:
    """For each class, its items as tuples of their picture and their fields."""
    places = np.repeat(np.arange(len(pictures)), [len(each.classes) for each in pictures])
    fields = [places, *map(np.concatenate, zip(*pictures, strict=True))]
    labels = np.concatenate([each.classes for each in pictures])
    for class_id in classes:
        own = np.flatnonzero(labels == class_id)
        yield zip(*(field[own].tolist() for field in fields), strict=True)


def _row(picture: int, box: list[float], runs: Any, **fields: Any) -> _Row:
    return {"image_id": picture, "category_id": 1, "bbox": box, "segmentation": runs, **fields}


def _precision(objects: list[_Row], found: list[_Row], kind: str) -> np.ndarray:
    """(IoU thresholds, recalls, 1, 1, 1) for one class."""
    by_picture = groupby(found, itemgetter("image_id"))
    found = [row for _, rows in by_picture for row in islice(rows, _MOST_DETECTIONS)]
    _merge_pictures_without_matches(objects, found)
    pictures = {row["image_id"] for row in (*objects, *found)}
    with redirect_stdout(io.StringIO()):
        run = COCOeval(_index(objects, pictures), _index(found, pictures), kind)
        run.params.areaRng, run.params.maxDets = [[0, _IN_RANGE]], [len(found) + 1]
        run.evaluate()
        run.accumulate()
    return run.eval["precision"]


def _merge_pictures_without_matches(objects: list[_Row], found: list[_Row]) -> None:
    """pycocotools is slow for each picture, and most hold only objects or only detections.

    Each run of those becomes one picture. The order stays, as it breaks ties between scores.
    """
    both = sorted({row["image_id"] for row in objects} & {row["image_id"] for row in found})
    for offset, rows in enumerate((objects, found)):
        for row in rows:
            place = bisect_left(both, row["image_id"])
            can_match = both[place : place + 1] == [row["image_id"]]
            row["image_id"] = 3 * place + (2 if can_match else offset)


def _index(rows: Iterable[_Row], pictures: Iterable[int]) -> COCO:
    coco = COCO()
    coco.dataset = {
        # It asks for a size, but needs none for masks that are encoded already.
        "images": [{"id": picture, "height": 0, "width": 0} for picture in pictures],
        "categories": [{"id": 1}],
        # From 1, because pycocotools takes a match with id 0 for no match.
        "annotations": [{"id": i, **row} for i, row in enumerate(rows, start=1)],
    }
    coco.createIndex()
    return coco
