"""`oshot-sga score`: AP and TIDE of predictions files, and whether each beats the first."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from contextlib import suppress
from operator import itemgetter
from pathlib import Path
from statistics import fmean

from oshot_sga.data import Dataset, list_pictures, load_dataset
from oshot_sga.evaluation.boxes import Entry
from oshot_sga.evaluation.comparison import compare
from oshot_sga.evaluation.joining import join
from oshot_sga.evaluation.masks import has_masks
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.predictions import checked_mask, name_categories, read_predictions
from oshot_sga.evaluation.scoring import Scorer, Scores, Synonyms, no_common_class, require_labels
from oshot_sga.evaluation.text import format_comparison, format_scores
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)

_identity = itemgetter("image_id", "file_name")


def run(args: Namespace) -> None:
    synonyms = [group.split(",") for group in args.synonyms]
    paths = [Path(path) for path in args.predictions]
    contents = [read_predictions(path) for path in paths]
    masks = any(entry.get("segmentation") for entries in contents for entry in entries)
    dataset = load_dataset(args.dataset, masks=masks)
    require_labels(dataset)
    whole = _whole(dataset)
    # Every file is checked before any is scored.
    files = [
        _prepare(*file, dataset, whole, synonyms) for file in zip(paths, contents, strict=True)
    ]

    results: list[Scores] = []
    base: list[Match] = []
    for path, (scorer, entries) in zip(args.predictions, files, strict=True):
        logger.info(f"Scoring {path}: {sum(map(len, entries)):,} detections")
        detections = scorer.detections(entries)
        matches = scorer.match(detections)
        scores = {"file": path, "pictures": len(matches), **scorer.scores(detections, matches)}
        _warn_of_absent_classes(scores, scorer, entries)
        if base:
            scores["comparison"] = compare(dataset, base, matches)
        base = base or matches
        results.append(scores)

    if args.json:
        print(json.dumps(results[0] if len(results) == 1 else {"files": results}, indent=2))
    else:
        print(_format(dataset, results))


def _prepare(
    path: Path, entries: list[Entry], dataset: Dataset, whole: Sequence[dict], synonyms: Synonyms
) -> tuple[Scorer, list[list[Entry]]]:
    name_categories(entries, path, dataset)
    names = sorted({entry["category_name"] for entry in entries})
    # A file does not say which classes its model had, and finding none of a class is a failure.
    scorer = Scorer(dataset, list(dict.fromkeys([*dataset.classes, *names])), synonyms)
    try:
        joined = _join(entries, dataset, whole)
        if has_masks(scorer.truth):
            _check_masks(joined, dataset)
    except UserError as error:
        raise UserError(f"{path}: {error}") from None
    if names and not any(name in scorer.class_ids for name in names):
        raise no_common_class(str(path), names, dataset)

    left_out, bare = len(entries) - sum(map(len, joined)), sum(not own for own in joined)
    if left_out:
        logger.warning(
            f"{path}: left out {left_out:,} detections on pictures that "
            f"{dataset.name} does not have"
        )
    if 2 * bare > len(joined) or (bare and left_out):
        logger.warning(f"{path} has no detection on {bare} of the {len(joined)} pictures")
    return scorer, joined


def _whole(dataset: Dataset) -> Sequence[dict]:
    """The pictures of the set that `dataset` is a subset of; its own if it is none."""
    pictures, spec = dataset.records, dataset.name
    while spec := spec.rpartition("#")[0]:
        with suppress(UserError):  # the # was part of a path
            larger = list_pictures(spec)
            if set(map(_identity, pictures)) <= set(map(_identity, larger)):
                pictures = larger
    return pictures


def _join(entries: Sequence[Entry], dataset: Dataset, whole: Sequence[dict]) -> list[list[Entry]]:
    """Joins with the whole set, so that no entry passes for a namesake inside a subset."""
    joined = dict(zip(map(_identity, whole), join(entries, whole), strict=True))
    if entries and not any(joined.values()):
        ours = dataset.records[0]
        key = "file_name" if entries[0].get("file_name") else "image_id"
        raise UserError(
            f"none of its pictures is in {dataset.name}. The file has {key}s such as "
            f"{entries[0][key]!r:.200}, and the data set such as {ours[key]!r}. "
            "Give the data set that they were made on."
        )
    return [joined[_identity(record)] for record in dataset.records]


def _check_masks(joined: Sequence[Sequence[Entry]], dataset: Dataset) -> None:
    for record, entries in zip(dataset.records, joined, strict=True):
        size, where = (record["width"], record["height"]), f"a mask on {record['file_name']}"
        for entry in entries:
            if given := entry.get("segmentation"):
                entry["segmentation"] = checked_mask(given, *size, where)


def _warn_of_absent_classes(scores: Scores, scorer: Scorer, entries: Sequence[list[Entry]]) -> None:
    names = {entry["category_name"] for picture in entries for entry in picture}
    detected = {scorer.dataset.classes[i] for name, i in scorer.class_ids.items() if name in names}
    absent = [name for name in scores["per_class"] if name not in detected]
    rest = [ap for name, ap in scores["per_class"].items() if name in detected]
    if absent and rest:
        logger.warning(
            f"{scores['file']} never detects {', '.join(absent)}, which counts as 0. "
            f"Over the other classes, AP50 is {fmean(rest):.1f}."
        )


def _format(dataset: Dataset, results: Sequence[Scores]) -> str:
    columns = {f"[{number}]": scores for number, scores in enumerate(results, start=1)}
    heading = [f"{dataset.name}: {counted(len(dataset.records), 'picture')}"]
    heading += [f"{label} {scores['file']}" for label, scores in columns.items()]
    verdicts = [
        format_comparison(scores["file"], results[0]["file"], scores["comparison"])
        for scores in results[1:]
    ]
    return "\n\n".join(["\n".join(heading), format_scores(columns), *verdicts])
