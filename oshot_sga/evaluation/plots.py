"""Plots. Each is a `Figure` of its own, so pyplot and matplotlib's settings stay untouched."""

import io
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.font_manager import FontProperties

from oshot_sga.data.fonts import legible
from oshot_sga.evaluation.tide import ERRORS
from oshot_sga.utils.files import atomic_write

# Okabe and Ito's colours, which colour-blind readers can tell apart.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555")
_LINES, _HATCHES = ("-", "--", ":"), ("", "///", "...")
_LEGEND_WIDTH = 72  # characters


def tide_bars(errors: Mapping[str, Mapping[str, float]], styles: Sequence[int] = ()) -> Figure:
    """TIDE's errors, with a bar for each labelled result."""
    heights = {label: [each[name] for name in ERRORS] for label, each in errors.items()}
    return bars(heights, ERRORS, "AP50 gained by fixing the error", styles)


def bars(
    heights: Mapping[str, Sequence[float]],
    groups: Sequence[str],
    y_label: str,
    styles: Sequence[int] = (),
) -> Figure:
    """`styles` numbers each label's colour. Of the bars that share one, only the last is solid."""
    styles = styles or range(len(heights))
    figure, axes = _figure("", y_label)
    width = 0.8 / max(len(heights), 1)
    for i, values in enumerate(heights.values()):
        colour, hatch = _style(styles[i], _HATCHES)
        fill = to_rgba(colour, 0.4 if styles[i] in styles[i + 1 :] else 1)
        centres = np.arange(len(groups)) - 0.4 + (i + 0.5) * width
        axes.bar(centres, values, width, color=fill, hatch=hatch, edgecolor="white", lw=0.5)
    axes.set_xticks(range(len(groups)), groups, fontsize=9)
    axes.set_ylim(0, max(axes.get_ylim()[1], 1))
    _legend(figure, axes.containers, heights)
    return figure


def curves(
    lines: Mapping[str, Mapping[float, float]],
    x_label: str,
    y_label: str,
    styles: Sequence[int] = (),
) -> Figure:
    """One line for each label, through its x: y points. `styles` numbers each one's colour."""
    figure, axes = _figure(x_label, y_label)
    for i, points in zip(styles or range(len(lines)), lines.values(), strict=True):
        colour, dashes = _style(i, _LINES)
        marker = "o" if len(points) <= 20 else ""
        axes.plot(list(points), list(points.values()), c=colour, ls=dashes, marker=marker, ms=4)
    if all(float(x).is_integer() for points in lines.values() for x in points):
        axes.locator_params("x", integer=True, min_n_ticks=1)
    _legend(figure, axes.lines, lines)
    return figure


def to_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=160)
    return buffer.getvalue()


def save(figure: Figure, path: Path) -> None:
    with atomic_write(path) as file:
        file.write(to_png(figure))


def _figure(x_label: str, y_label: str) -> tuple[Figure, Axes]:
    figure = Figure(figsize=(6.4, 3.2), layout="constrained")
    axes = figure.add_subplot(xlabel=x_label, ylabel=y_label, axisbelow=True)
    axes.spines[["top", "right"]].set_visible(False)
    axes.grid(axis="y", color="#e6e6e6")
    return figure, axes


def _style(i: int, patterns: Sequence[str]) -> tuple[str, str]:
    """A colour, and a pattern that changes each time the colours run out."""
    return _COLOURS[i % len(_COLOURS)], patterns[i // len(_COLOURS) % len(patterns)]


def _legend(figure: Figure, artists: Iterable, labels: Iterable[str]) -> None:
    # Labels go in afterwards, as plain text: matplotlib reads `$` as maths and a leading `_` as
    # "leave out".
    handles = list(artists)
    legend = figure.legend(
        handles, [" "] * len(handles), loc="outside lower left", frameon=False, fontsize=9
    )
    for text, label in zip(legend.get_texts(), labels, strict=True):
        spelt, font = legible(label, 9)
        lines = textwrap.wrap(spelt, _LEGEND_WIDTH)
        face = FontProperties(fname=str(font.path), size=font.size)
        text.set(text="\n".join(lines), fontproperties=face, parse_math=False, usetex=False)
        figure.set_figheight(figure.get_figheight() + 0.05 + 0.15 * len(lines))
