"""`oshot-sga inspect`: what a data set holds, and everything that is wrong with it."""

import json
import os
from argparse import Namespace
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from tabulate import tabulate

from oshot_sga.data import Dataset, Problem, survey_dataset
from oshot_sga.data.drawing import DRAWING_FORMATS, is_drawing, save_drawing
from oshot_sga.data.pictures import broken_pictures
from oshot_sga.data.sheet import contact_sheet, tiles_per_video
from oshot_sga.data.video_survey import survey_video
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted


def _without_broken_pictures(dataset: Dataset) -> Dataset:
    broken = broken_pictures(dataset.records)
    found = [Problem(path, path, message, fatal=True) for path, message in broken.items()]
    # One damaged file can be the trouble of many pictures.
    errors = {problem.what: problem for problem in dataset.problems + found if problem.fatal}
    notes = [problem for problem in dataset.problems if not problem.fatal]
    records = [record for record in dataset.records if record["file_name"] not in broken]
    return replace(dataset, records=records, problems=[*errors.values(), *notes])


def _spread(values: list[float]) -> dict[str, int]:
    if not values:
        return {}
    low, middle, high = (round(value) for value in np.percentile(values, [0, 50, 100]))
    return {"min": low, "median": middle, "max": high}


def summarise(dataset: Dataset, videos: Sequence[dict] = ()) -> dict:
    """The counts that `--json` prints. A box's size is the square root of its area."""
    annotations = [a for record in dataset.records for a in record.get("annotations", ())]
    sizes: dict[str, list[float]] = {name: [] for name in dataset.classes}
    for annotation in annotations:
        x0, y0, x1, y1 = annotation["bbox"]
        sizes[dataset.classes[annotation["category_id"]]].append(((x1 - x0) * (y1 - y0)) ** 0.5)
    difficult = Counter(a["category_id"] for a in annotations if a["difficult"])
    crowd = Counter(a["category_id"] for a in annotations if a["iscrowd"] and not a["difficult"])
    return {
        "dataset": dataset.name,
        "images": len(dataset.records),
        "labelled": dataset.labelled,
        "images_without_boxes": sum(not record.get("annotations") for record in dataset.records),
        "width": _spread([record["width"] for record in dataset.records]),
        "height": _spread([record["height"] for record in dataset.records]),
        "boxes": {name: len(values) for name, values in sizes.items()},
        "difficult": {name: difficult[index] for index, name in enumerate(dataset.classes)},
        "crowd": {name: crowd[index] for index, name in enumerate(dataset.classes)},
        "box_sizes": {name: _spread(values) for name, values in sizes.items()},
        "videos": list(videos),
        "problems": [
            {"picture": problem.picture, "message": str(problem), "fatal": problem.fatal}
            for problem in dataset.problems
        ],
    }


def _video_line(video: dict) -> str:
    return (
        f"{video['file']}: {counted(video['frames'], 'frame')} of "
        f"{video['width']}x{video['height']}, {video['seconds']:.1f} s"
    )


def _as_text(summary: dict) -> str:
    def spread(values: dict[str, int]) -> str:
        return " / ".join(map(str, values.values())) or "-"

    empty = f"{summary['images_without_boxes']} without boxes"
    parts, videos = [], summary["videos"]
    if summary["images"] or not videos:
        parts.append(
            f"{summary['dataset']}: {counted(summary['images'], 'readable picture')}, "
            f"{empty if summary['labelled'] else 'no labels'}\n"
            f"Width {spread(summary['width'])}, height {spread(summary['height'])} "
            "(min / median / max)"
        )
    if videos:
        parts.append("\n".join(map(_video_line, videos)))
    if rows := [
        (name, *(summary[key][name] for key in ("boxes", "difficult", "crowd")), spread(sizes))
        for name, sizes in summary["box_sizes"].items()
    ]:
        headers = ("class", "boxes", "difficult", "crowd", "size in pixels")
        parts.append(tabulate(rows, headers, disable_numparse=[0]))
    if not summary["labelled"] and not videos:
        parts.append("Labels come with VOC_DIR@SPLIT (or @all), COCO.json or DATA.yaml@SPLIT.")
    lines = [f"{'error' if p['fatal'] else 'note'}: {p['message']}" for p in summary["problems"]]
    return "\n\n".join([*parts, "\n".join(lines) or "No problems found."])


def _check_sheet(path: str) -> None:
    if Path(path).suffix.lower() not in DRAWING_FORMATS:
        raise UserError(f"--sheet {path}: end the name in .jpg, .png or .webp.")
    if os.path.lexists(path) and not is_drawing(path):
        raise UserError(
            f"--sheet {path}: it exists, and oshot-sga did not draw it. Give another name."
        )


def run(args: Namespace) -> None:
    if args.sheet:
        _check_sheet(args.sheet)
    dataset = _without_broken_pictures(survey_dataset(args.dataset, videos=True))
    videos = [
        survey_video(path, tiles if args.sheet else 0)
        for path, tiles in zip(dataset.videos, tiles_per_video(dataset), strict=True)
    ]
    dataset.problems += [problem for video in videos for problem in video.problems]
    summary = summarise(dataset, [video.facts for video in videos if video.facts])
    print(json.dumps(summary, indent=2) if args.json else _as_text(summary))
    frames = [tile for video in videos for tile in video.tiles]
    if args.sheet and (dataset.records or frames):
        save_drawing(contact_sheet(dataset, frames), args.sheet)
    if errors := [problem for problem in dataset.problems if problem.fatal]:
        raise UserError(f"{errors[0]} (error 1 of {len(errors)})")
