"""COCO's mask AP. A mask here is a checked one: polygons, or compressed run lengths."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from pycocotools import mask

from oshot_sga.evaluation.boxes import Detections, Objects
from oshot_sga.evaluation.coco import coco_precision

MASK_TITLES = {"mask_AP": "Mask AP (COCO)", "mask_AP50": "Mask AP50 (COCO)"}

Record = Mapping[str, Any]


def mask_precision(
    records: Sequence[Record], truth: Sequence[Objects], detections: Sequence[Detections]
) -> dict[str, float]:
    """The keys of `MASK_TITLES`, or nothing unless both sides have masks."""
    if not has_masks(truth) or not any(any(each.masks) for each in detections):
        return {}
    objects, found = [], []
    for record, labelled, detected in zip(records, truth, detections, strict=True):
        # Nobody knows the outline of an object without a mask, so its box is a region to ignore.
        outlined = labelled.masks.astype(bool)
        counted, crowd = labelled.counted & outlined, labelled.crowd | ~outlined
        masks = _encoded(labelled, record)
        objects.append(labelled._replace(counted=counted, crowd=crowd, masks=masks))
        found.append(detected._replace(masks=_encoded(detected, record)))
    return dict(zip(MASK_TITLES, coco_precision(objects, found, "segm"), strict=True))


def has_masks(truth: Sequence[Objects]) -> bool:
    return any(any(each.masks[each.counted]) for each in truth)


def _encoded(items: Objects | Detections, record: Record) -> np.ndarray:
    """A box stands in for a missing mask, as it does in pycocotools."""
    height, width = record["height"], record["width"]
    corners = np.hstack([items.boxes[:, :2], items.boxes[:, :2] + items.boxes[:, 2:]])
    outlines = corners.clip(0, [width, height] * 2)[:, [0, 1, 0, 3, 2, 3, 2, 1]].tolist()
    masks = (own or [outline] for own, outline in zip(items.masks, outlines, strict=True))
    encoded = (
        each if isinstance(each, dict) else mask.merge(mask.frPyObjects(each, height, width))
        for each in masks
    )
    return np.fromiter(encoded, object)
