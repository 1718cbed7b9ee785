"""Predictions files: COCO results lists whose entries also name their class and picture."""

import json
import re
import sys
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from detectron2.structures import Instances
from pycocotools import mask

from oshot_sga.data import Dataset, match_classes
from oshot_sga.data.masks import place_mask
from oshot_sga.data.parsing import read_json
from oshot_sga.data.placement import Placement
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
    """The entries of a COCO results file, each checked for what scoring its box needs."""
    entries = read_json(path)
    if not isinstance(entries, list):
        raise UserError(
            f"{path} is not a list of detections. Give a predictions.json from `oshot-sga "
            "predict`, or another COCO results list."
        )
    for number, entry in enumerate(entries, start=1):
        if isinstance(entry, dict) and "bbox" not in entry:
            _add_box_of_mask(entry, f"{path}: the segmentation of entry {number}")
        if problem := _problem(entry):
            raise UserError(f"{path}: entry {number} {problem}. Fix or remove it.")
        if isinstance(entry["image_id"], float):
            entry["image_id"] = int(entry["image_id"])
    return entries


def _add_box_of_mask(entry: Entry, where: str) -> None:
    """COCO's results format for masks has no boxes."""
    match entry.get("segmentation"):
        case {"size": [int(height), int(width)]} as runs if (
            height > 0 and 0 < height * width < 2**31
        ):
            entry["bbox"] = mask.toBbox(checked_mask(runs, width, height, where)).tolist()


def checked_mask(segmentation: Any, width: int, height: int, where: str) -> Any:
    """Polygons or compressed run lengths. pycocotools can hang or crash on a damaged mask."""
    return place_mask(segmentation, Placement((width, height), 1, (width, height)), where)


def name_categories(entries: Sequence[Entry], path: Path, dataset: Dataset) -> None:
    """Add each missing `category_name`. One that is there decides: its id may be a model's own."""
    if nameless := [entry for entry in entries if entry.get("category_name") is None]:
        names = _category_names({int(entry["category_id"]) for entry in nameless}, path, dataset)
        for entry in nameless:
            entry["category_name"] = names[int(entry["category_id"])]


def _category_names(ids: set[int], path: Path, dataset: Dataset) -> dict[int, str]:
    names = {number: name for name, number in dataset.category_ids.items()}
    if not names:
        raise UserError(
            f"{path} has entries with no category_name, and {dataset.name} has no ids by which "
            "to name their category_id. Give each entry a category_name."
        )
    unknown = ids - names.keys()
    # Other unknown ids are the further classes of a model, which pycocotools leaves out too.
    if unknown and (unknown == ids or 0 in unknown or max(ids) <= len(names)):
        raise UserError(
            f"{path} has the category_id {min(unknown)}, which {dataset.name} lacks, so it seems "
            f"to number the classes in another way. Use the data set's ids ({min(names)} is "
            f"{names[min(names)]}), or give each entry a category_name."
        )
    return names | {number: f"category {number}" for number in unknown}


def _is_number(value: Any) -> bool:
    return type(value) in (int, float) and abs(value) <= sys.float_info.max


def _is_box(value: Any) -> bool:
    four_numbers = isinstance(value, list) and len(value) == 4 and all(map(_is_number, value))
    return four_numbers and value[2] >= 0 and value[3] >= 0


def _is_whole(value: Any) -> bool:
    """7.0 is what a tool that keeps its results in one array writes for 7."""
    return _is_number(value) and value == int(value)


def _is_category_id(value: Any) -> bool:
    return _is_whole(value) or bool(isinstance(value, str) and re.fullmatch("[0-9]{1,18}", value))


_FIELDS = {
    "image_id": (
        lambda value: _is_whole(value) or type(value) is str,
        "a whole number or a string",
    ),
    "category_id": (_is_category_id, "a whole number, unless there is a category_name"),
    "category_name": (lambda value: isinstance(value, str), "a string"),
    "bbox": (_is_box, "[x, y, width, height] in finite numbers, with no negative size"),
    "score": (_is_number, "a finite number"),
}


def _problem(entry: Any) -> str | None:
    if not isinstance(entry, dict):
        return "is not an object with image_id, category_id, bbox and score"
    unused = "category_name" if entry.get("category_name") is None else "category_id"
    for key, (is_valid, expected) in _FIELDS.items():
        if key == unused:
            continue
        if key not in entry:
            return f"has no {key}, which must be {expected}"
        if not is_valid(entry[key]):
            return f"has the {key} {json.dumps(entry[key]):.80}, which must be {expected}"
    return None
