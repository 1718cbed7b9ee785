"""Results as tables for a terminal."""

from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from tabulate import tabulate

from oshot_sga.evaluation.caveats import overlap_notes, result_title
from oshot_sga.evaluation.comparison import Gain
from oshot_sga.evaluation.masks import MASK_TITLES
from oshot_sga.evaluation.results import AP50_KINDS, CHECKPOINT_TITLES, MEAN_TITLES, Results
from oshot_sga.evaluation.scoring import Scores
from oshot_sga.evaluation.tide import ERRORS
from oshot_sga.utils.wording import counted


def format_results(results: Results) -> str:
    """A run's tables, with its step counts side by side."""
    return "\n\n".join(
        block for dataset in results["datasets"] for block in _dataset_blocks(results, dataset)
    )


def format_scores(columns: Mapping[str, Scores]) -> str:
    """AP, each class's AP50 and TIDE, with a column for each labelled result."""
    scores = list(columns.values())
    means = [
        [title, *(f"{each[key]:.1f}" for each in scores)] for key, title in MEAN_TITLES.items()
    ]
    for key, title in MASK_TITLES.items():
        if any(key in each for each in scores):
            means.append([title, *(f"{s[key]:.1f}" if key in s else "-" for s in scores)])
    if "seconds_per_picture" in scores[0]:
        means.append(["Seconds a picture", *(f"{s['seconds_per_picture']:.3f}" for s in scores)])
    classes = [
        [
            name,
            *(f"{s['per_class'][name]:.1f} / {s['per_class_11point'][name]:.1f}" for s in scores),
        ]
        for name in scores[0]["per_class"]
    ]
    errors = [[name, *(f"{each['TIDE'][name]:.1f}" for each in scores)] for name in ERRORS]
    blocks = [
        _table(["", *columns], means),
        _table(["AP50, all-point / 11-point", *columns], classes),
        _table(["TIDE: AP50 lost to", *columns], errors),
    ]
    for side, owner in (("model", "the data set"), ("dataset", "the model")):
        if names := sorted({name for each in scores for name in each["unmatched_classes"][side]}):
            blocks.append(f"Not scored, because {owner} lacks them: {', '.join(names)}")
    return "\n\n".join(blocks)


def format_comparison(label: str, base: str, comparison: Any) -> str:
    """The verdict on one predictions file, and where it comes from."""
    blocks = [_verdict(label, base, comparison)]
    for title, key in (("Class", "per_class"), ("Folder", "per_folder")):
        rows = [
            [name, str(gain["pictures"]), *_numbers(gain), gain["verdict"]]
            for name, gain in comparison[key].items()
        ]
        if rows:
            blocks.append(_table([title, "Pictures", "AP50", "95% interval", "Verdict"], rows))
    for title, key in (("Largest rise", "most_helped"), ("Largest fall", "most_harmed")):
        if rows := [[each["file_name"], f"{each['difference']:+.1f}"] for each in comparison[key]]:
            blocks.append(_table([title, "The picture's AP50"], rows))
    return "\n\n".join(blocks)


def _dataset_blocks(results: Results, dataset: str) -> Iterator[str]:
    evaluation, settings = results["datasets"][dataset], results.get("settings", {})
    yield (
        f"{results['name']} on {dataset}: {counted(evaluation['pictures'], 'picture')}, "
        f"test-time method {results['method']}"
    )
    title = partial(result_title, takes_steps=evaluation["takes_steps"], settings=settings)
    columns = {title(int(n)): scores for n, scores in evaluation["steps"].items()}
    yield format_scores(columns)
    if checkpoints := results["checkpoints"].get(dataset):
        titled = {title(int(n)): each for n, each in checkpoints.items()}
        yield _checkpoints_table(titled, results["window_start"])
    yield from overlap_notes(dataset, evaluation, settings)
    if evaluation["fallbacks"]:
        yield (
            f"{counted(evaluation['fallbacks'], 'picture')} stayed unadapted, "
            "because a step was not finite."
        )
    if gains := [_verdict(n, title(0), s["gain"]) for n, s in columns.items() if "gain" in s]:
        yield "\n".join(gains)


def _checkpoints_table(checkpoints: Mapping[str, Any], window_start: int) -> str:
    def cell(summary: Mapping[str, Any], key: str) -> str:
        return " / ".join(f"{summary[kind][key]:.1f}" for kind in AP50_KINDS)

    titles = CHECKPOINT_TITLES | {"window_mean": f"Mean from iteration {window_start}"}
    rows = [[titles[key], *(cell(each, key) for each in checkpoints.values())] for key in titles]
    return _table(["AP50, all-point / 11-point", *checkpoints], rows)


def _numbers(gain: Gain) -> tuple[str, str]:
    return f"{gain['difference']:+.1f}", "{:+.1f} to {:+.1f}".format(*gain["interval"])


def _verdict(label: str, base: str, gain: Gain) -> str:
    difference, interval = _numbers(gain)
    return f"{label} against {base}: {gain['verdict']} ({difference} AP50, 95% interval {interval})"


def _table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> str:
    alignment = ["left", *["right"] * (len(header) - 1)] if rows else None
    return tabulate(rows, header, colalign=alignment, disable_numparse=True)
