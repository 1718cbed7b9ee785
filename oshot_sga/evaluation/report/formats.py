"""Tables as Markdown and CSV. In each, a name stays text whatever it holds."""

import csv
import html
import io
import re
from collections.abc import Callable, Sequence

from tabulate import tabulate

from oshot_sga.evaluation.report.tables import Table

# An underscore inside a word is plain already, and `full_oshot` should stay readable.
_MARKDOWN = re.compile(r"[\\`*\[\]|~$]|(?<![^\W_])_|_(?![^\W_])")


def to_markdown(tables: Sequence[Table]) -> str:
    def escape(text: str) -> str:
        return _MARKDOWN.sub(r"\\\g<0>", html.escape(_one_line(text), quote=False))

    blocks = []
    for table in tables:
        header, *rows = _grid(table, escape)
        grid = tabulate(rows, header, "pipe", colalign=_alignment(table), disable_numparse=True)
        blocks.append(f"## {escape(table.title)}\n\n{grid}\n")
    return "\n".join(blocks)


def to_csv(tables: Sequence[Table]) -> str:
    """One line for each cell of every table, unrounded, ready for a pivot table."""

    def escape(text: str) -> str:
        return f"'{text}" if re.match(r"\s*[-=+@]|[\t\r]", text) else text  # not a formula

    text = io.StringIO()
    writer = csv.writer(text)
    writer.writerow(
        ["table", "dataset", "run", "method", "steps", "column", "mean", "deviation", "seeds"]
    )
    for table in tables:
        for row, _, cells in table.rows:
            for column, cell in zip(table.columns, cells, strict=True):
                if cell.spread:
                    names = map(str, (table.title, *row.setting[:4], column))
                    writer.writerow([*map(escape, names), *cell.spread])
    return text.getvalue()


def _grid(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    """The header and the rows."""
    rows = ([*labels, *map(str, cells)] for _, labels, cells in table.rows)
    return [[escape(text) for text in row] for row in (table.labels + table.columns, *rows)]


def _alignment(table: Table) -> list[str]:
    return ["left"] * len(table.labels) + ["right"] * len(table.columns)


def _one_line(text: str) -> str:
    return " ".join(text.split())
