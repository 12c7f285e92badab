"""Shared figures, as inline SVG."""

import io
import textwrap
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import product
from typing import Any, Literal

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from lesion.stats.bootstrap import Interval

# Okabe and Ito's colours, which stay distinct under colour blindness.
COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#666666")

_STYLE: Any = {
    "axes.spines.right": False,
    "axes.spines.top": False,
    "axes.titlesize": 10,
    "font.size": 9,
    "legend.frameon": False,
    "svg.fonttype": "none",
    "svg.hashsalt": "lesion",
    "text.parse_math": False,  # A task may be named "$5 or $10".
    "text.usetex": False,
}


class Panels:
    """A grid of axes. `svg` holds the drawing once the block of `panels` has ended."""

    def __init__(self, figure: Figure, axes: list[Axes]) -> None:
        self.figure, self.axes, self.svg = figure, axes, ""

    def legend(self, entries: Mapping[str, Any]) -> None:
        labels = [wrapped(label, 45) for label in entries]
        self.figure.legend(entries.values(), labels, loc="outside lower center", ncols=3)


@contextmanager
def panels(count: int, height: float, columns: int = 2) -> Iterator[Panels]:
    columns = min(count, columns)
    rows = -(-count // columns)
    with mpl.rc_context(_STYLE), warnings.catch_warnings():
        # The browser draws the text, with fonts of its own.
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(figsize=(9.5, height * rows + 0.4), layout="constrained")
        drawn = Panels(figure, [figure.add_subplot(rows, columns, i + 1) for i in range(count)])
        yield drawn
        text = io.StringIO()
        figure.savefig(
            text, format="svg", metadata=dict.fromkeys(["Date", "Creator", "Format", "Type"])
        )
        drawn.svg = text.getvalue()[text.getvalue().index("<svg") :]


def colour(index: int) -> str:
    return COLOURS[index % len(COLOURS)]


def wrapped(label: str, width: int = 24) -> str:
    """File names make long labels, so lines may also break after an underscore."""
    lines = textwrap.fill(label.replace("_", "_ "), width, max_lines=3, placeholder="…")
    return lines.replace("_ ", "_")


def interval_bars(axes: Axes, intervals: Mapping[str, Interval]) -> None:
    """One horizontal bar for each name, with its interval."""
    mean, low, high = np.array([[i["mean"], i["low"], i["high"]] for i in intervals.values()]).T
    rows = range(len(intervals))
    colours = [colour(row) for row in rows]
    axes.barh(rows, mean, 0.6, xerr=[mean - low, high - mean], color=colours, capsize=3)
    axes.set_yticks(rows, [wrapped(name) for name in intervals])
    axes.invert_yaxis()


def grouped_bars(labels: Sequence[str], series: Mapping[str, Sequence[float]], unit: str) -> str:
    """For each label, one horizontal bar of each series."""
    with panels(1, 0.6 + len(labels) * (0.08 + 0.1 * len(series))) as drawn:
        (axes,), thickness = drawn.axes, 0.8 / len(series)
        rows = np.arange(len(labels))
        bars = {
            name: axes.barh(rows + index * thickness, values, thickness, color=colour(index))
            for index, (name, values) in enumerate(series.items())
        }
        axes.set_yticks(rows + 0.4 - thickness / 2, labels)
        axes.set(xlabel=unit, ylim=(len(labels), -0.5))
        drawn.legend(bars)
    return drawn.svg


@dataclass(frozen=True)
class Line:
    """Lines of one label share a colour. `y` holds numbers, or intervals that get a band."""

    label: str
    x: Sequence[Any]
    y: Sequence[Any]
    style: Literal["line", "marked", "steps", "dots"] = "marked"


_LINE_STYLES: dict[str, dict[str, Any]] = {
    "line": {"linewidth": 1},
    "marked": {"marker": "o", "markersize": 3.5},
    "steps": {"drawstyle": "steps-post"},
    "dots": {"marker": "o", "markersize": 3.5, "linestyle": "", "alpha": 0.7},
}


def line_panels(
    by_title: Mapping[str, Sequence[Line]], x: str, y: str, columns: int = 3, **options: Any
) -> str:
    """One panel for each title. `options` go to each panel's `Axes.set`."""
    labels = list(dict.fromkeys(line.label for lines in by_title.values() for line in lines))
    entries = {}
    with panels(len(by_title), 2.5, columns) as drawn:
        for axes, (title, lines) in zip(drawn.axes, by_title.items(), strict=True):
            for line in lines:
                ink, values = colour(labels.index(line.label)), line.y
                if len(values) and isinstance(next(iter(values)), Mapping):
                    values, low, high = ([v[k] for v in line.y] for k in ("mean", "low", "high"))
                    axes.fill_between(line.x, low, high, color=ink, alpha=0.15, linewidth=0)
                style = _LINE_STYLES[line.style]
                (entries[line.label],) = axes.plot(line.x, values, color=ink, **style)
            axes.set(title=title, xlabel=x, ylabel=y, **options)
            if "yscale" in options:  # Its own labels are typeset as maths, which is off.
                axes.yaxis.set_major_formatter("{x:g}")
        if len(entries) > 1:
            drawn.legend(entries)
    return drawn.svg


def interval_panels(by_title: Mapping[str, Mapping[str, Interval]], reference: float = 0) -> str:
    """Side by side, each with a line at `reference`."""
    rows = max(map(len, by_title.values()))
    with panels(len(by_title), 0.5 + 0.25 * rows, 3) as drawn:
        for axes, (title, intervals) in zip(drawn.axes, by_title.items(), strict=True):
            interval_bars(axes, intervals)
            axes.axvline(reference, color="black", linewidth=0.8)
            axes.set_title(title)
    return drawn.svg


def picture_rows(rows: Mapping[str, Sequence[Any]], titles: Sequence[str]) -> str:
    """Grey pictures with values from 0 to 1, under one title for each column."""
    with panels(len(rows) * len(titles), 1.3, len(titles)) as drawn:
        cells = product(rows, range(len(titles)))
        for number, (axes, (name, column)) in enumerate(zip(drawn.axes, cells, strict=True)):
            axes.imshow(rows[name][column], cmap="gray", vmin=-0.1, vmax=1, interpolation="none")
            axes.set(xticks=[], yticks=[], ylabel="" if column else name)
            axes.set_title(titles[column] if number == column else "")
    return drawn.svg
