import re
import shutil
import subprocess

import pytest

from oshot_sga.evaluation.report.latex import to_latex
from oshot_sga.evaluation.report.rows import Spread
from oshot_sga.evaluation.report.tables import Cell, Table

NAMES = [
    "full_oshot",
    "λ=0.1 Ωμέγα Straße café",
    "猫 кошка 🐈\x00",
    "W" * 90,
    "self_training [MODEL.WEIGHTS=/data/" + "models/" * 8 + "model_final.pth]",
    '[*"^~\\|<>{}&%$#_',
]


def table_of(rows, columns, title="Classes"):
    """Every cell has a number of its own."""
    body = [
        (
            None,
            [NAMES[i % len(NAMES)], ["statistics+views", "none"][i % 2], f"{i} steps"],
            [Cell(Spread(i + j / 100, 10, 3), decimals=2) for j in range(columns)],
        )
        for i in range(rows)
    ]
    classes = [f"class{j}" if j >= len(NAMES) else NAMES[j] for j in range(columns)]
    return Table(title, ["Run", "Test-time method", "Adaptation"], classes, body)


def test_a_large_table_is_split_and_every_number_stays_by_its_names():
    latex, seen = to_latex([table_of(40, 80)]), []
    for tabular in re.findall(r"\\toprule\n(.*?)\\bottomrule", latex, re.DOTALL):
        header, *lines = [line.removesuffix(r" \\").split(" & ") for line in tabular.splitlines()]
        assert len(header) <= 7 and len(lines) <= 50
        for cells in (cells for cells in lines if r"$\pm$" in cells[-1]):
            for title, cell in zip(header[3:], cells[3:], strict=True):
                row, column = map(int, cell.split()[0].split("."))
                assert cells[2] == f"{row} steps"
                assert column < len(NAMES) or title == f"class{column}"
                seen.append((row, column))
    assert sorted(seen) == [(row, column) for row in range(40) for column in range(80)]


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("λΩέ", r"$\lambda$$\Omega$$\acute{\epsilon}$"),
        ("cafe\u0301 Straße", r"caf\'{e} Stra\ss{}e"),
        ("猫ж", r"\codepoint{732B}\codepoint{0436}"),
    ],
)
def test_any_script_becomes_ascii(name, expected):
    latex = to_latex([table_of(6, 6, title=name)])
    assert rf"\caption{{{expected}}}" in latex and latex.isascii()


def test_what_every_row_says_moves_to_the_caption():
    latex = to_latex([table_of(1, 1)]).replace(r"\hfil\allowbreak\hfilneg{}", "")
    assert "{Classes. Test-time method: statistics+views. Adaptation: 0 steps}" in latex
    assert r"full\_oshot & 0.00 $\pm$ 10.00 \\" in latex


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex on the PATH")
@pytest.mark.parametrize("options", ["10pt", "11pt", "12pt,twocolumn"])
def test_pdflatex_fits_every_table_on_its_page(options, tmp_path):
    tables = [table_of(40, 80), *(table_of(3, 20, title=name) for name in NAMES)]
    (tmp_path / "tables.tex").write_text(to_latex(tables))
    (tmp_path / "paper.tex").write_text(
        rf"\documentclass[{options}]{{article}}\usepackage{{booktabs}}"
        r"\begin{document}Text.\input{tables}\end{document}"
    )
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "paper"]
    subprocess.run(command, cwd=tmp_path, capture_output=True, check=True)
    log = (tmp_path / "paper.log").read_text(errors="replace")
    assert re.findall(r"(?:Overfull|Float too large|Missing character).*", log) == []
