"""What the report's tables hold, apart from how they are written."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

from oshot_sga.evaluation.report.rows import Row, Spread
from oshot_sga.evaluation.report.runs import Metric
from oshot_sga.evaluation.results import AP50_KINDS, CHECKPOINT_TITLES, MEAN_TITLES
from oshot_sga.evaluation.tide import ERRORS

MAIN_TITLE = "Accuracy and time, as mean ± deviation over seeds"


class Cell(NamedTuple):
    spread: Spread | None
    decimals: int = 1

    def __str__(self) -> str:
        if self.spread is None:
            return "n/a"
        numbers = (self.spread.mean, self.spread.deviation)
        return " ± ".join(f"{x:.{self.decimals}f}" for x in numbers if x is not None)


class Table(NamedTuple):
    """Each row is its `labels`, which are text, followed by a cell for each of `columns`."""

    title: str
    labels: list[str]
    columns: list[str]
    rows: list[tuple[Row, list[str], list[Cell]]]
    naming: int = 3  # how many of the labels it takes to name a row


def all_tables(rows: Sequence[Row]) -> list[Table]:
    details = (
        table._replace(title=f"{dataset}: {table.title}")
        for dataset, own in by_dataset(rows).items()
        for table in dataset_tables(own)
    )
    return [main_table(rows), *details]


def by_dataset(rows: Sequence[Row]) -> dict[str, list[Row]]:
    return {name: list(own) for name, own in groupby(rows, lambda row: row.setting.dataset)}


def main_table(rows: Sequence[Row]) -> Table:
    def line(row: Row) -> tuple[Row, list[str], list[Cell]]:
        devices = ", ".join(sorted({str(each.device) for each in row.samples}))
        cells = [Cell(row.spread(key)) for key in MEAN_TITLES]
        cells.append(Cell(row.spread("seconds_per_picture"), decimals=3))
        return row, [row.setting.dataset, *row.setting.cells, str(len(row.samples)), devices], cells

    return Table(
        MAIN_TITLE,
        ["Data set", "Run", "Test-time method", "Adaptation", "Seeds", "Device"],
        [*MEAN_TITLES.values(), "Seconds a picture"],
        [line(row) for row in rows],
        naming=4,
    )


def dataset_tables(rows: Sequence[Row]) -> list[Table]:
    """The tables of one data set: classes, errors and, with periodic evaluation, checkpoints."""
    tables = []
    columns: dict[Metric, str]
    for kind, group in zip(AP50_KINDS, ("per_class", "per_class_11point"), strict=True):
        classes = dict.fromkeys(name for row in rows for name in row.means(group))
        columns = {(group, name): name for name in classes}
        columns[(kind,)] = "Mean"
        tables.append(_table(f"{MEAN_TITLES[kind]} by class", rows, columns))
    tables.append(_table("AP50 lost to each error (TIDE)", rows, {("TIDE", e): e for e in ERRORS}))
    for kind in AP50_KINDS:
        if periodic := [row for row in rows if row.spread("checkpoints", kind, "last")]:
            columns = {("checkpoints", kind, k): title for k, title in CHECKPOINT_TITLES.items()}
            tables.append(_table(f"{MEAN_TITLES[kind]} over checkpoints", periodic, columns))
    return tables


def _table(title: str, rows: Sequence[Row], columns: Mapping[Metric, str]) -> Table:
    return Table(
        title,
        ["Run", "Test-time method", "Adaptation"],
        list(columns.values()),
        [
            (row, row.setting.cells, [Cell(row.spread(*metric)) for metric in columns])
            for row in rows
        ],
    )
