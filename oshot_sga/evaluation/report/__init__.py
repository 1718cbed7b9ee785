"""Many runs as the papers' tables and one HTML page."""

from collections.abc import Sequence
from pathlib import Path

from oshot_sga.evaluation.report.formats import to_csv, to_markdown
from oshot_sga.evaluation.report.latex import NEEDS, to_latex
from oshot_sga.evaluation.report.page import render_page
from oshot_sga.evaluation.report.rendering import has_marks
from oshot_sga.evaluation.report.rows import group_rows
from oshot_sga.evaluation.report.runs import read_runs
from oshot_sga.evaluation.report.tables import MAIN_TITLE, all_tables
from oshot_sga.utils.errors import UserError
from oshot_sga.utils.files import atomic_write

#: What every report, of any version, has near the start of each file.
_MARKS = {
    "tables.md": [f"## {MAIN_TITLE}"],
    "tables.csv": ["table,dataset,run,method,steps,column,mean,deviation,seeds"],
    "tables.tex": [NEEDS, r"\caption{Accuracy and time, as mean $\pm$ deviation over"],
    "index.html": ["<title>oshot-sga report</title>"],
}


def write_report(folders: Sequence[Path], output: Path) -> str:
    """Write the report on every run in or under `folders`, and return its main table's Markdown."""
    if foreign := [name for name in _MARKS if _is_foreign(output / name)]:
        raise UserError(
            f"{output} holds {', '.join(foreign)}, which a report did not make and would replace. "
            "Give another --output."
        )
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


def _is_foreign(path: Path) -> bool:
    return (path.exists() or path.is_symlink()) and not has_marks(path, _MARKS[path.name])
