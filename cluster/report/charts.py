"""Draws charts as SVG. A report's have numbers only: the page adds the words, and escapes them."""

import io
import threading
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

import numpy as np
from matplotlib import style, ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import NDArray

Numbers = NDArray[np.float64]
Scale = Literal["share", "count", "loss", "elo", "points"]
MOST_POINTS = 200
MOST_DOTS = 40
MOST_RULES = 20
DASHES = {"solid": "-", "dashed": "--", "dotted": ":"}
"""CSS's names for matplotlib's line styles."""
_INK = "#7b8494"  # Legible on the light page and on the dark one.
_STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "selfplay",
    "font.sans-serif": ["Helvetica Neue", "Arial", "DejaVu Sans"],
    "font.size": 9,
    "axes.edgecolor": _INK,
    "axes.linewidth": 0.6,
    "axes.spines.left": False,
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.formatter.useoffset": False,
    "axes.grid": True,
    "axes.grid.axis": "y",
    "axes.ymargin": 0.08,
    "grid.color": _INK,
    "grid.alpha": 0.2,
    "lines.linewidth": 1.6,
    "xtick.color": _INK,
    "ytick.color": _INK,
    "ytick.left": False,
}
_UNSIGNED = dict.fromkeys(("Creator", "Date", "Format", "Type"))
_drawing = threading.Lock()
"""matplotlib's settings and font caches belong to the whole process."""


@dataclass(frozen=True)
class Series:
    label: str
    points: Numbers
    """(n, 2): x and y, by rising x. (n, 3) adds half the width of an interval about y."""
    colour: str
    dash: str = "solid"
    marks: Literal["none", "dots", "filled", "hollow"] = "none"
    """Filled and hollow marks stand alone, with no line between them."""


@dataclass(frozen=True)
class Chart:
    title: str
    lines: list[Series]
    scale: Scale
    x_label: str
    x_end: float | None = None
    x_ticks: dict[float, str] = field(default_factory=dict)
    level: float | None = None
    """The y at which to draw a horizontal reference line."""
    rules: list[float] = field(default_factory=list)
    """The x of each vertical reference line."""


def averaged(points: Numbers, most: int) -> Numbers:
    """At most `most` rows, each the mean of some neighbours."""
    if len(points) <= most:
        return points
    edges = np.linspace(0, len(points), most + 1).astype(np.int64)
    return np.add.reduceat(points, edges[:-1]) / np.diff(edges)[:, None]


def sampled(points: Numbers, most: int = MOST_POINTS) -> Numbers:
    """At most `most` of the rows themselves, with the first and the last."""
    return points[np.linspace(0, len(points) - 1, min(most, len(points))).round().astype(np.int64)]


def svg(chart: Chart) -> bytes:
    with _drawing, style.context(["default", _STYLE]):
        figure, file = Figure(figsize=(4.2, 2.15)), io.BytesIO()
        axes = figure.add_axes((0.135, 0.1, 0.835, 0.87))
        # With their places given, matplotlib does not lay out every tick again to find them.
        axes.set_title("", y=1)
        axes.xaxis.set_label_coords(0.5, 0)
        axes.yaxis.set_label_coords(0, 0.5)
        for line in chart.lines:
            _plot(axes, line, chart.scale)
        if chart.level is not None:
            axes.axhline(chart.level, color=_INK, linewidth=0.9, zorder=1)
        if len(chart.rules) <= MOST_RULES:
            for x in chart.rules:
                axes.axvline(x, color=_INK, linewidth=0.8, linestyle=":", zorder=1)
        _mark_x(axes, chart)
        _mark_y(axes, chart)
        figure.savefig(file, format="svg", transparent=True, metadata=_UNSIGNED)
    return file.getvalue()


def ratings_svg(rows: Sequence[tuple[str, float, float, float, Sequence[float]]]) -> bytes:
    """A plot of ratings from the top down. A row is a label, Elo, its interval, and single runs."""
    with _drawing, style.context(["default", _STYLE, {"text.parse_math": False}]):
        figure, file = Figure(figsize=(5, 0.7 + 0.4 * len(rows))), io.BytesIO()
        axes = figure.add_subplot(xlabel="Elo, with 95% intervals. Rings are single runs.")
        for place, (_, elo, low, high, singles) in enumerate(rows):
            axes.plot([low, high], [place, place], "|-", elo, place, "o", color="#3b7ddd")
            axes.plot(singles, [place] * len(singles), "o", color=_INK, markerfacecolor="none")
        axes.set_yticks(range(len(rows)), [row[0] for row in rows])
        axes.set_ylim(len(rows) - 0.5, -0.5)
        figure.savefig(file, format="svg", bbox_inches="tight", metadata=_UNSIGNED)
    return file.getvalue()


def _plot(axes: Axes, line: Series, scale: Scale) -> None:
    x, y, *errors = line.points.T
    for error in errors:
        # As one broken line: `errorbar` would write an element for each.
        ends = np.column_stack([y - error, y + error, np.full_like(y, np.nan)])
        ends = ends.clip(0, 1) if scale == "share" else ends
        axes.plot(x.repeat(3), ends.ravel(), color=line.colour, linewidth=1, alpha=0.6)
    if line.marks in ("filled", "hollow"):
        face = line.colour if line.marks == "filled" else "none"
        size = 5 if len(x) <= MOST_DOTS else 2.5
        axes.plot(x, y, "o", color=line.colour, markerfacecolor=face, markersize=size)
    else:
        drawn = np.pad(np.isfinite(y), 1)
        alone = drawn[1:-1] & ~drawn[:-2] & ~drawn[2:]  # A line cannot show a lone point.
        dots = alone | (line.marks == "dots" and len(x) <= MOST_DOTS)
        axes.plot(x, y, color=line.colour, linestyle=DASHES[line.dash])
        axes.plot(x[dots], y[dots], "o", color=line.colour, markersize=2.5)


def _mark_x(axes: Axes, chart: Chart) -> None:
    if chart.x_ticks:
        shown = sorted(chart.x_ticks)[:: (len(chart.x_ticks) + 7) // 8]
        axes.set_xticks(shown, [chart.x_ticks[x] for x in shown], fontsize=8)
    else:
        axes.set_xlim(0, 1.03 * (chart.x_end or 1))
        axes.xaxis.set_major_locator(ticker.MaxNLocator(6, steps=[1, 2, 5, 10]))
        axes.xaxis.set_major_formatter("{x:g}")


def _mark_y(axes: Axes, chart: Chart) -> None:
    least, most = axes.dataLim.intervaly
    axes.yaxis.set_major_locator(
        ticker.MaxNLocator(6, steps=[1, 2, 5, 10], integer=chart.scale == "count")
    )
    if chart.scale == "share":
        margin = max(0.08 * (most - least), 0.005)
        axes.set_ylim(least - margin, most + margin)
        axes.yaxis.set_major_formatter(lambda y, _: f"{100 * y:.4g}%" if 0 <= y < 1.0001 else "")
    elif chart.scale == "count":
        axes.set_ylim(0, 1.1 * most if most > 0 else 1)
        axes.yaxis.set_major_formatter(ticker.EngFormatter(sep="") if most >= 1000 else "{x:g}")
    elif chart.scale == "loss":
        if most > 5 * least > 0:
            axes.set_yscale("log")
            axes.minorticks_off()
            if most < 200 * least:
                axes.yaxis.set_major_locator(ticker.LogLocator(subs=(1, 2, 5)))
        axes.yaxis.set_major_formatter("{x:.4g}")
