"""Predictions files: COCO results lists whose entries also name their class and picture."""

import json
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances
from pycocotools import mask

from oshot_sga.data import Dataset, match_classes
from oshot_sga.evaluation.boxes import Entry, to_xywh
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write


def category_ids_for(
    class_names: Sequence[str], dataset: Dataset, synonyms: Sequence[Sequence[str]] = ()
) -> list[int]:
    """The `category_id` to write for each of a model's classes.

    It is the data set's own id for that class, and one above all of those for a class that the
    data set lacks. If the data set has no ids, it is the class's index in the model.
    """
    own = list(dataset.category_ids.values())
    places = match_classes(class_names, list(dataset.category_ids), synonyms)
    spare = max(own, default=-1) + 1
    return [spare + index if at is None else own[at] for index, at in enumerate(places)]


def to_entries(
    instances: Instances,
    record: Mapping[str, Any],
    class_names: Sequence[str],
    category_ids: Sequence[int] | None = None,
) -> list[Entry]:
    """The entries of a predictions file for one picture's detections, with any masks and keypoints.

    Args:
        record: has the picture's `image_id` and `file_name`.
        category_ids: one for each of `class_names`, from `category_ids_for`. Indices by default.
    """
    boxes = to_xywh(instances.pred_boxes.tensor.tolist()).tolist()
    classes, scores = instances.pred_classes.tolist(), instances.scores.tolist()
    entries = [
        {
            "image_id": record["image_id"],
            "file_name": str(record["file_name"]),
            "category_id": class_id if category_ids is None else category_ids[class_id],
            "category_name": class_names[class_id],
            "bbox": box,
            "score": score,
        }
        for box, class_id, score in zip(boxes, classes, scores, strict=True)
    ]
    if instances.has("pred_masks"):
        for entry, pixels in zip(entries, instances.pred_masks.cpu().numpy(), strict=True):
            runs = mask.encode(np.asfortranarray(pixels, np.uint8))
            entry["segmentation"] = {"size": runs["size"], "counts": runs["counts"].decode()}
    if instances.has("pred_keypoints"):
        # COCO gives a keypoint as a pixel's index, and Detectron2 as its centre.
        keypoints = instances.pred_keypoints.cpu().float() - torch.tensor([0.5, 0.5, 0])
        for entry, points in zip(entries, keypoints.flatten(1).tolist(), strict=True):
            entry["keypoints"] = points
    return entries


def write_predictions(path: Path, entries: Iterable[Entry]) -> None:
    """Write one entry a line, without holding them all."""
    with atomic_write(path) as file:
        file.write(b"[")
        for i, entry in enumerate(entries):
            file.write(f"{',' if i else ''}\n{json.dumps(entry, allow_nan=False)}".encode())
        file.write(b"\n]\n")


def read_predictions(path: Path) -> list[Entry]:
    """The entries of a predictions file, each checked for what scoring needs."""
    try:
        entries = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{path} is not JSON ({error}). Give a predictions.json from `oshot-sga predict`; "
            "if it was cut short, write it again."
        ) from error
    if not isinstance(entries, list):
        raise UserError(
            f"{path} is not a list of detections. Give a predictions.json from `oshot-sga "
            "predict`, or a COCO results list whose entries have a category_name."
        )
    for number, entry in enumerate(entries, start=1):
        if problem := _problem(entry):
            raise UserError(f"{path}: entry {number} {problem}. Fix or remove it.")
    return entries


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_box(value: Any) -> bool:
    four_numbers = isinstance(value, list) and len(value) == 4 and all(map(_is_number, value))
    return four_numbers and value[2] >= 0 and value[3] >= 0


_FIELDS = {
    "image_id": (lambda value: type(value) in (int, str), "a whole number or a string"),
    "category_name": (lambda value: isinstance(value, str), "a string"),
    "bbox": (_is_box, "[x, y, width, height] in finite numbers, with no negative size"),
    "score": (_is_number, "a finite number"),
}


def _problem(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return f"is not an object with {', '.join(_FIELDS)}"
    for key, (is_valid, expected) in _FIELDS.items():
        if key not in entry:
            return f"has no {key}, which must be {expected}"
        if not is_valid(entry[key]):
            return f"has the {key} {json.dumps(entry[key]):.80}, which must be {expected}"
    return None
