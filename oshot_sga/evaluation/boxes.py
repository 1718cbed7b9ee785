"""One picture's objects and detections as arrays. Every box here is COCO's x, y, width, height."""

from collections.abc import Container, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from pycocotools import mask

Entry = dict[str, Any]  # one detection, as a predictions file has it

FOREIGN = -1  # the class of a detection whose name the data set does not have


class Objects(NamedTuple):
    """The ground truth. Only `counted` objects have to be found; `crowd` ones are regions."""

    boxes: np.ndarray
    classes: np.ndarray
    counted: np.ndarray
    crowd: np.ndarray
    masks: np.ndarray  # each one's COCO `segmentation`, or None

    @classmethod
    def from_record(cls, record: Mapping[str, Any], classes: Container[int]) -> "Objects":
        kept = [each for each in record.get("annotations", ()) if each["category_id"] in classes]
        ignored = np.array([each.get("iscrowd", 0) for each in kept], bool)
        difficult = np.array([each.get("difficult", 0) for each in kept], bool)
        return cls(
            boxes=to_xywh([each["bbox"] for each in kept]),
            classes=np.array([each["category_id"] for each in kept], int),
            counted=~(ignored | difficult),
            crowd=ignored & ~difficult,
            masks=_masks(kept),
        )


class Detections(NamedTuple):
    """Best first, and in the given order where scores tie."""

    boxes: np.ndarray
    classes: np.ndarray
    scores: np.ndarray
    masks: np.ndarray

    @classmethod
    def from_entries(cls, entries: Sequence[Entry], class_ids: Mapping[str, int]) -> "Detections":
        entries = sorted(entries, key=lambda entry: -entry["score"])
        names = (entry["category_name"] for entry in entries)
        return cls(
            boxes=np.array([entry["bbox"] for entry in entries], float).reshape(-1, 4),
            classes=np.array([class_ids.get(name, FOREIGN) for name in names], int),
            scores=np.array([entry["score"] for entry in entries], float),
            masks=_masks(entries),
        )

    def select(self, which: np.ndarray) -> "Detections":
        return Detections(*(field[which] for field in self))


def _masks(items: Sequence[Mapping[str, Any]]) -> np.ndarray:
    return np.fromiter((each.get("segmentation") or None for each in items), object, len(items))


def to_xywh(corners: np.ndarray | Sequence[Sequence[float]]) -> np.ndarray:
    boxes = np.array(corners, float).reshape(-1, 4)
    boxes[:, 2:] -= boxes[:, :2]
    return boxes


def overlaps(boxes: np.ndarray, objects: Objects) -> np.ndarray:
    """(boxes, objects) IoU; against a crowd region, the share of the box that lies in it."""
    iou = mask.iou(boxes, objects.boxes, objects.crowd.astype(np.uint8))
    return np.reshape(iou, (len(boxes), len(objects.boxes)))
