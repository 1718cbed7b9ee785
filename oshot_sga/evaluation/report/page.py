"""The report as one HTML page that needs no other file."""

import io
from base64 import b64encode
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
from jinja2 import Environment, PackageLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from oshot_sga.data import read_record
from oshot_sga.data.drawing import draw_boxes
from oshot_sga.evaluation import plots
from oshot_sga.evaluation.diagnostics import DETECTION_KINDS, TOP_DETECTIONS, TOP_PROPOSALS
from oshot_sga.evaluation.report.rows import Row, training_curves
from oshot_sga.evaluation.report.runs import Run
from oshot_sga.evaluation.report.tables import by_dataset, dataset_tables, main_table
from oshot_sga.evaluation.results import MEAN_TITLES
from oshot_sga.utils.errors import UserError

_PICTURE_SIDE = 360
_SGA_CURVES = {
    "sga/hardness": "Hardness",
    "sga/threshold": "Sampling threshold",
    "sga/acceptance_rate": "Share of pairs accepted",
    "sga/domain_confusion": "Domain confusion",
    "sga/discriminator_accuracy": "Discriminator accuracy",
}


def render_page(runs: Sequence[Run], rows: Sequence[Row]) -> str:
    environment = Environment(
        loader=PackageLoader("oshot_sga.evaluation.report", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["png"] = lambda figure: _data_url(plots.to_png(figure), "png")
    datasets = [
        {
            "name": name,
            "tables": dataset_tables(own),
            "figures": _figures(own),
            "galleries": _galleries(own),
        }
        for name, own in by_dataset(rows).items()
    ]
    training = [
        (_SGA_CURVES[key], plots.curves(lines, "Iteration", _SGA_CURVES[key]))
        for key, lines in training_curves(runs, _SGA_CURVES).items()
    ]
    return environment.get_template("page.html.jinja").render(
        runs=runs, summary=main_table(rows), datasets=datasets, training=training
    )


def _figures(rows: Sequence[Row]) -> Iterator[tuple[str, Figure]]:
    """One data set's plots, with their captions."""
    series: dict[str, list[Row]] = defaultdict(list)
    for row in rows:
        series[row.setting.label].append(row)
    ends = {
        f"{label}, {row.setting.steps_title}": row
        for label, own in series.items()
        for row in (own[0], own[-1])
    }
    styles = [list(series).index(row.setting.label) for row in ends.values()]  # as in the curves

    accuracy: dict[str, dict[float, float]] = {
        label: {row.setting.steps: ap.mean for row in own if (ap := row.spread("AP50"))}
        for label, own in series.items()
    }
    yield "Accuracy by adaptation steps", plots.curves(accuracy, "Steps", MEAN_TITLES["AP50"])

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
        caption = f"Recall of the top {TOP_PROPOSALS} proposals, before adaptation"
        yield caption, plots.curves(recall, "IoU", "Recall, %")


def _galleries(rows: Sequence[Row]) -> list[dict[str, Any]]:
    """Before and after pictures, from each row's first seed that has any."""
    return [
        {"setting": row.setting, "examples": list(map(_draw, examples))}
        for row in rows
        if (examples := next((each.examples for each in row.samples if each.examples), None))
    ]


def _draw(example: Mapping[str, Any]) -> dict[str, Any]:
    drawn = {"name": Path(example["file_name"]).name, "difference": example["difference"]}
    try:
        picture = Image.fromarray(read_record(dict(example)))
    except (UserError, OSError):  # the report may be made far from the data
        return {**drawn, "pictures": []}
    scale = _PICTURE_SIDE / max(picture.size)
    small = np.asarray(picture.resize([max(round(side * scale), 1) for side in picture.size]))

    def with_boxes(found: Mapping[str, Any]) -> str:
        boxes = [[scale * value for value in box] for box in found["boxes"]]
        buffer = io.BytesIO()
        draw_boxes(small, boxes, found["labels"], found["scores"]).save(buffer, "jpeg", quality=85)
        return _data_url(buffer.getvalue(), "jpeg")

    return {**drawn, "pictures": [with_boxes(example["before"]), with_boxes(example["after"])]}


def _data_url(content: bytes, image_type: str) -> str:
    return f"data:image/{image_type};base64,{b64encode(content).decode()}"
