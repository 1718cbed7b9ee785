"""`oshot-sga score`: AP and TIDE of predictions files, and whether each beats the first."""

import json
import logging
from argparse import Namespace
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean

from oshot_sga.data import Dataset, list_pictures, load_dataset, match_classes
from oshot_sga.evaluation.boxes import Entry
from oshot_sga.evaluation.comparison import compare
from oshot_sga.evaluation.joining import join
from oshot_sga.evaluation.matching import Match
from oshot_sga.evaluation.predictions import read_predictions
from oshot_sga.evaluation.scoring import Scorer, Scores, Synonyms, no_common_class, require_labels
from oshot_sga.evaluation.text import format_comparison, format_scores
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.wording import counted

logger = logging.getLogger(__name__)


def run(args: Namespace) -> None:
    synonyms = [group.split(",") for group in args.synonyms]
    dataset = load_dataset(args.dataset)
    require_labels(dataset)
    # Every file is checked before any is scored.
    files = [_read(Path(path), dataset, synonyms) for path in args.predictions]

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


def _read(path: Path, dataset: Dataset, synonyms: Synonyms) -> tuple[Scorer, list[list[Entry]]]:
    entries = read_predictions(path)
    joined = join(entries, dataset.records)
    kept = sum(map(len, joined))
    if entries and not kept and not _outside_subset(entries, dataset):
        raise UserError(
            f"{path}: no image_id or file_name matches a picture of {dataset.name}. The file has "
            f"ids such as {entries[0]['image_id']!r}, and the data set such as "
            f"{dataset.records[0]['image_id']!r}. Give the data set that they were made on."
        )
    if kept < len(entries):
        logger.warning(
            f"{path}: left out {len(entries) - kept:,} detections on pictures that "
            f"{dataset.name} does not have"
        )
    if 2 * (bare := sum(not own for own in joined)) > len(joined):
        logger.warning(f"{path} has no detection on {bare} of the {len(joined)} pictures")
    names = sorted({entry["category_name"] for entry in entries})
    if names and all(i is None for i in match_classes(names, dataset.classes, synonyms)):
        raise no_common_class(str(path), names, dataset)
    # A file does not say which classes its model had, and finding none of a class is a failure.
    return Scorer(dataset, list(dict.fromkeys([*dataset.classes, *names])), synonyms), joined


def _outside_subset(entries: Sequence[Entry], dataset: Dataset) -> bool:
    """Whether these belong to the set that `dataset` was cut from, and just found nothing in it."""
    whole = dataset.name.rpartition("#")[0]
    try:
        return any(join(entries, list_pictures(whole)))
    except UserError:  # it is no subset
        return False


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
