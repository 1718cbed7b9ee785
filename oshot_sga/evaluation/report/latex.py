"""Tables as LaTeX that fits the page, under any engine and with no package but booktabs.

Widths are estimated in digits, and whatever is too wide or too long is continued below.
"""

import re
import unicodedata
from collections.abc import Iterator, Sequence
from itertools import zip_longest

from oshot_sga.evaluation.report.tables import Table

NEEDS = r"% Needs \usepackage{booktabs}."
_PREAMBLE = rf"""{NEEDS}
% A character that LaTeX's own fonts lack is shown by its number. If your font has it, under
% XeLaTeX or LuaLaTeX, put \newcommand{{\codepoint}}[1]{{\symbol{{"#1}}}} before this file.
\providecommand{{\codepoint}}[1]{{{{[}}U+#1{{]}}}}
"""
# What fits the narrowest standard page, the article class's, in \scriptsize.
_PAGE_WIDTH, _PAGE_LINES = 84, 50
_GAP = 1.6  # between columns
_LABELS_WIDTH = 50
_CAPTION_WIDTH = 50
_QUEUED_FLOATS = 12  # LaTeX stops when too many wait for a page

_GREEK = (
    "alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi o pi rho varsigma "
    "sigma tau upsilon phi chi psi omega"
)
_GREEK_CAPITALS = "A B Gamma Delta E Z H Theta I K Lambda M N Xi O Pi P - Sigma T Upsilon Phi X Psi"
_MATHS = {
    chr(first + i): rf"\{name}" if len(name) > 1 else rf"\mathrm{{{name}}}"
    for first, names in ((0x3B1, _GREEK), (0x391, f"{_GREEK_CAPITALS} Omega"))
    for i, name in enumerate(names.split())
} | {"±": r"\pm", "\N{MICRO SIGN}": r"\mu", "\N{MULTIPLICATION SIGN}": r"\times", "→": r"\to"}
_ACCENTS = dict(
    zip(
        "\u0300\u0301\u0302\u0303\u0304\u0306\u0307\u0308\u030a\u030b\u030c\u0323\u0327",
        "`'^~=u.\"rHvdc",
        strict=True,
    )
)
_ESCAPES = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},  # or `\\` would take them
    **{character: f"${maths}$" for character, maths in _MATHS.items()},
    **{
        character: rf"\{name}{{}}"
        for character, name in zip(
            "ßæÆœŒøØłŁ\N{LATIN SMALL LETTER DOTLESS I}",
            ("ss", "ae", "AE", "oe", "OE", "o", "O", "l", "L", "i"),
            strict=True,
        )
    },
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    '"': r"\texttt{\symbol{34}}",
}


def to_latex(tables: Sequence[Table]) -> str:
    floats = [each for table in tables for each in _floats(_narrowed(table))]
    queues = (floats[i : i + _QUEUED_FLOATS] for i in range(0, len(floats), _QUEUED_FLOATS))
    return _PREAMBLE + "\n\\clearpage\n".join(map("".join, queues))


def _narrowed(table: Table) -> Table:
    """A label that is the same in every row moves to the caption."""
    texts = [{labels[i] for _, labels, _ in table.rows} for i in range(len(table.labels))]
    kept = [i for i, label in enumerate(table.labels) if len(texts[i]) != 1 or label == "Run"]
    facts = [f"{label}: {min(texts[i])}" for i, label in enumerate(table.labels) if i not in kept]
    return Table(
        ". ".join([table.title, *facts]),
        [table.labels[i] for i in kept],
        table.columns,
        [(row, [labels[i] for i in kept], cells) for row, labels, cells in table.rows],
        naming=sum(i < table.naming for i in kept),
    )


def _floats(table: Table) -> Iterator[str]:
    """The table, a page at most at a time."""
    pages: list[list[str]] = [[]]
    for tabular in _tabulars(table):
        if pages[-1] and len(pages[-1]) + len(tabular) > _PAGE_LINES:
            pages.append([])
        pages[-1] += tabular
    for number, lines in enumerate(pages):
        title = _wrap(table.title + " (continued)" * (number > 0), _CAPTION_WIDTH)
        caption = r"\hfil\allowbreak\hfilneg{}".join(map(_escape, title))
        start = [r"\begin{table*}[tp]", rf"\caption{{{caption}}}", r"\smallskip\centering"]
        start.append(r"\scriptsize\setlength{\tabcolsep}{0.4em}")
        yield "\n".join(["", *start, *lines, r"\end{table*}", ""])


def _tabulars(table: Table) -> Iterator[list[str]]:
    """The source lines of each piece. Every piece repeats the columns that name a row."""
    header = table.labels + table.columns
    body = [[*labels, *map(str, cells)] for _, labels, cells in table.rows]
    widths = [
        # A heading wraps between its words.
        max([min(max(map(_width, title.split()), default=0), 16), *map(_width, texts)])
        for title, *texts in zip(header, *body, strict=True)
    ]
    names = list(range(table.naming))
    limit = next(
        n for n in range(30, 0, -1) if sum(min(widths[i], n) for i in names) <= _LABELS_WIDTH
    )
    widths = [min(width, limit if i in names else 20) for i, width in enumerate(widths)]

    blocks = [names.copy()]
    for i in range(table.naming, len(header)):
        if sum(widths[j] + _GAP for j in (*blocks[-1], i)) > _PAGE_WIDTH:
            blocks.append(names.copy())
        blocks[-1].append(i)

    for block in blocks:
        head, *rows = (_row([_wrap(row[i], widths[i]) for i in block]) for row in (header, *body))
        sides = "".join("l" if i < len(table.labels) else "r" for i in block)
        start = [rf"\begin{{tabular}}{{{sides}}}", r"\toprule", *head, r"\midrule"]
        end = [r"\bottomrule", r"\end{tabular}\par\medskip"]
        lines: list[str] = []
        for row in rows:
            if lines and len(start + lines + row + end) > _PAGE_LINES:
                yield start + lines + end
                lines = []
            lines += row
        yield start + lines + end


def _row(cells: Sequence[Sequence[str]]) -> list[str]:
    lines = zip_longest(*cells, fillvalue="")
    return [" & ".join(_escape(text.strip()) for text in line) + r" \\" for line in lines]


def _wrap(text: str, width: float) -> list[str]:
    """Break after a space or a separator, and within a word only if it must be."""
    text = unicodedata.normalize("NFC", " ".join(text.split()))
    lines = [""]
    for word in re.findall(r"[^ /_=,.@]*[ /_=,.@]*", text):
        for piece in [word] if _width(word.strip()) <= width else word:
            if lines[-1] and _width((lines[-1] + piece).strip()) > width:
                lines.append("")
            lines[-1] += piece
    return lines


def _width(text: str) -> float:
    def width(character: str) -> float:
        if "codepoint" in _escape(character):
            return 12
        if character.isdigit() or character in "acegszv_":
            return 1
        if character in " .,:;()[]fijlrt-":
            return 0.75
        return 2 if character in "MWÆŒ→" else 1.15 if character in "bdhknopquxy/" else 1.7

    return sum(map(width, text))


def _escape(text: str) -> str:
    def escape(character: str) -> str:
        if character in _ESCAPES or " " <= character <= "~":
            return _ESCAPES.get(character, character)
        base, *marks = list(unicodedata.normalize("NFD", character))
        if base in _MATHS and marks == ["\u0301"]:
            return rf"$\acute{{{_MATHS[base]}}}$"
        if base.isascii() and base.isalpha() and len(marks) == 1 and marks[0] in _ACCENTS:
            return rf"\{_ACCENTS[marks[0]]}{{{base}}}"
        return rf"\codepoint{{{ord(character):04X}}}"

    return "".join(map(escape, text))
