"""The report as one HTML page that needs no other file."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from matplotlib.figure import Figure

from oshot_sga.evaluation import plots
from oshot_sga.evaluation.diagnostics import DETECTION_KINDS, TOP_DETECTIONS, TOP_PROPOSALS
from oshot_sga.evaluation.report.rendering import render
from oshot_sga.evaluation.report.rows import Row, training_curves
from oshot_sga.evaluation.report.runs import Run
from oshot_sga.evaluation.report.tables import by_dataset, dataset_tables, main_table
from oshot_sga.evaluation.results import MEAN_TITLES

_SGA_CURVES = {
    "sga/hardness": "Hardness",
    "sga/threshold": "Sampling threshold",
    "sga/acceptance_rate": "Share of pairs accepted",
    "sga/domain_confusion": "Domain confusion",
    "sga/discriminator_accuracy": "Discriminator accuracy",
}


def render_page(runs: Sequence[Run], rows: Sequence[Row]) -> str:
    datasets = []
    for name, own in by_dataset(rows).items():
        series: dict[str, list[Row]] = defaultdict(list)
        for row in own:
            series[row.setting.label].append(row)
        datasets.append(
            {
                "name": name,
                "outcomes": [_outcome(each[0], each[-1]) for each in series.values()],
                "tables": dataset_tables(own),
                "figures": _figures(series),
            }
        )
    training = [
        (_SGA_CURVES[key], plots.curves(lines, "Iteration", _SGA_CURVES[key]))
        for key, lines in training_curves(runs, _SGA_CURVES).items()
    ]
    return render(
        "page.html.jinja", runs=runs, summary=main_table(rows), datasets=datasets, training=training
    )


def _outcome(first: Row, last: Row) -> dict[str, Any]:
    """An experiment at its largest step count, and what it was without its test-time method."""

    def means(row: Row) -> dict[str, float | None]:
        spreads = {key: row.spread(key) for key in ("AP50", "precision", "recall", "threshold")}
        return {key: spread.mean if spread else None for key, spread in spreads.items()}

    samples = sorted(last.samples, key=lambda each: each.seed)
    return {
        "setting": last.setting,
        "samples": samples,
        "before": means(first) if first.setting.steps == 0 < last.setting.steps else None,
        "after": means(last),
        "examples": next((each.examples for each in samples if each.examples), []),
    }


def _figures(series: Mapping[str, Sequence[Row]]) -> Iterator[tuple[str, Figure]]:
    """One data set's plots, with their captions."""
    style = {label: i for i, label in enumerate(series)}  # one colour in all the plots
    ends = {
        f"{label}, {row.setting.steps_title}": row
        for label, own in series.items()
        for row in (own[0], own[-1])
    }
    styles = [style[row.setting.label] for row in ends.values()]

    accuracy: dict[str, dict[float, float]] = {
        label: {row.setting.steps: ap.mean for row in own if (ap := row.spread("AP50"))}
        for label, own in series.items()
        if own[0].setting.takes_steps
    }
    if accuracy:
        figure = plots.curves(accuracy, "Steps", MEAN_TITLES["AP50"], [style[x] for x in accuracy])
        yield "Accuracy by adaptation steps", figure

    errors = {label: row.means("TIDE") for label, row in ends.items()}
    yield "Errors (TIDE): lower is better", plots.tide_bars(errors, styles)

    counts = {label: row.means("top_detections") for label, row in ends.items()}
    shares = {
        label: [100 * each[kind] / (sum(each.values()) or 1) for kind in DETECTION_KINDS]
        for label, each in counts.items()
    }
    caption = f"The {TOP_DETECTIONS:,} most confident detections"
    yield caption, plots.bars(shares, DETECTION_KINDS, "Share of detections, %", styles)

    recall = {
        label: {float(iou): value for iou, value in means.items()}
        for label, own in series.items()
        if (means := own[0].means("proposal_recall"))
    }
    if recall:
        caption = f"Recall of the top {TOP_PROPOSALS} proposals, without a test-time method"
        yield caption, plots.curves(recall, "IoU", "Recall, %", [style[x] for x in recall])
