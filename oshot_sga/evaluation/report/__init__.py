"""Many runs as the papers' tables and one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from oshot_sga.evaluation.report.formats import to_csv, to_latex, to_markdown
from oshot_sga.evaluation.report.page import render_page
from oshot_sga.evaluation.report.runs import group_rows, read_runs
from oshot_sga.evaluation.report.tables import all_tables
from oshot_sga.utils.files import atomic_write


def write_report(folders: Sequence[Path], output: Path) -> str:
    """Write the report on every run in or under `folders`, and return its main table's Markdown."""
    runs = read_runs(folders)
    rows = group_rows(runs)
    tables = all_tables(rows)
    files = {
        "tables.md": to_markdown(tables),
        "tables.csv": to_csv(tables),
        "tables.tex": to_latex(tables),
        "index.html": render_page(runs, rows),
    }
    for name, text in files.items():
        with atomic_write(output / name) as file:
            file.write(text.encode(errors="backslashreplace"))
    return to_markdown(tables[:1])
