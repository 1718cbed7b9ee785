"""labels.json: a detector's confident detections as a COCO data set, for people to correct."""

import json
from collections.abc import Iterable, Sequence
from pathlib import Path

from oshot_sga.data.parsing import read_json
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write, digest_of

_MODEL_LABELLED = "Model-labelled"
_SECTIONS = ("images", "categories", "annotations")


def write_labels(
    path: Path,
    pictures: Iterable[tuple[dict, list[dict]]],
    class_names: Sequence[str],
    threshold: float | None,
    labelled_by: str,
    command: str,
) -> int:
    """Save the boxes that score from `threshold`, or all if it is None, and return their number.

    Args:
        pictures: for each, its `file_name`, `width` and `height`, and its predictions' entries.
        command: ours that writes the file, and alone may replace it.
    """
    ids = {name: number for number, name in enumerate(dict.fromkeys(class_names), 1)}
    images: list[dict] = []
    annotations: list[dict] = []
    for picture, entries in pictures:
        images.append({"id": len(images) + 1, **picture})
        for entry in (x for x in entries if threshold is None or x["score"] >= threshold):
            x, y, width, height = entry["bbox"]
            left, right = max(x, 0), min(x + width, picture["width"])
            top, bottom = max(y, 0), min(y + height, picture["height"])
            if left < right and top < bottom:
                annotations.append(
                    {
                        "id": len(annotations) + 1,
                        "image_id": len(images),
                        "category_id": ids[entry["category_name"]],
                        "bbox": [round(v, 2) for v in (left, top, right - left, bottom - top)],
                        "area": round((right - left) * (bottom - top), 2),
                        "iscrowd": 0,
                        "segmentation": [],
                    }
                )
    categories = [{"id": number, "name": name} for name, number in ids.items()]
    content = dict(zip(_SECTIONS, (images, categories, annotations), strict=True))
    from_score = "" if threshold is None else f", from a score of {threshold:g}"
    info = {
        "description": f"{_MODEL_LABELLED} by {labelled_by}{from_score}",
        "command": command,
        "digest": _digest(content),
    }
    with atomic_write(path) as file:
        file.write(json.dumps({"info": info, **content}).encode())
    return len(annotations)


def are_untouched_labels(path: Path, command: str) -> bool:
    """Whether `command` made this file, and nobody has corrected it since."""
    try:
        content = read_json(path)
        return (content["info"]["command"], content["info"]["digest"]) == (
            command,
            _digest(content),
        )
    except (UserError, KeyError, TypeError):
        return False


def are_model_labels(path: Path) -> bool:
    """Whether this is a file of `write_labels`, corrected or not."""
    try:
        return path.is_file() and _MODEL_LABELLED in read_json(path)["info"]["description"]
    except (UserError, KeyError, TypeError):
        return False


def _digest(content: dict) -> str:
    return digest_of(*(content[section] for section in _SECTIONS))
