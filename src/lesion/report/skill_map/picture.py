"""The heat map. A measured cell is a square, and an estimated one a disc on grey."""

from collections.abc import Iterator, Sequence
from itertools import accumulate, pairwise
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import EllipseCollection
from matplotlib.colors import Normalize
from matplotlib.lines import Line2D
from matplotlib.patches import Rectangle

from lesion.report.canvas import PAGE, Drawing, Panels, colour, panels
from lesion.report.skill_map.text import marked
from lesion.results.skill_map import SkillMap

# With more skills than this, no label could be read and no cell pointed at.
MOST_LABELLED = 120
SHADES: Any = {"cmap": mpl.colormaps["Blues"], "norm": Normalize(0, 1)}

_GREY, _FAINT = "#e9e7e4", 0.05
_LONGEST_LABEL = 56
# Between a row's name and its number. A browser would shrink plain spaces to one.
_GAP = "\N{NO-BREAK SPACE}" * 2
# In inches: the least for a row, and for a character of its label.
_ROW, _CHARACTER = 0.095, 0.055


def loss(cells: pd.DataFrame, knockout: str, task: str) -> dict[str, float]:
    """As an interval, from cells that are indexed by those two."""
    mean, low, high = cells.loc[(knockout, task), ["damage", "low", "high"]]
    return {"mean": mean, "low": low, "high": high}


def heat_map(found: SkillMap) -> Drawing:
    count, labels = len(found.skills), [marked(found, name) for name in found.skills]
    margin = min(max(map(len, labels)), _LONGEST_LABEL) * _CHARACTER * (count <= MOST_LABELLED)
    side = float(np.clip(_ROW * count, min(0.2 * count + 2, PAGE - margin - 1), 11))
    with panels(1, side + 0.45, name="map", width=max(margin + side + 1.1, 4)) as drawn:
        (axes,) = drawn.axes
        draw_cells(axes, found, found.skills)
        drawn.figure.set_layout_engine("compressed")  # Beside a square, the other cuts labels.
        number_axes(axes, count, side, labels)
        axes.set(xlabel="the skill that is tested", ylabel="the skill that is knocked out")
        ends = accumulate(map(len, found.groups), initial=0)
        for number, (start, stop) in enumerate(pairwise(ends), 1):
            size, ink = stop - start, colour(1)
            outline = Rectangle((start, start), size, size, fill=False, color=ink, clip_on=False)
            axes.add_patch(outline)
            axes.text(count * 1.01, start + size / 2, str(number), color=ink, va="center")
        add_key(drawn, grouped=True)
    return drawn.figure


def beside_surface(found: SkillMap) -> Drawing:
    titles = {
        "mutual": "mutual loss of margin",
        "surface": "as shared words and answers predict it",
    }
    count = len(found.skills)
    with panels(2, 3.2, name="surface") as drawn:
        for axes, (column, title) in zip(drawn.axes, titles.items(), strict=True):
            values = np.where(np.eye(count), np.nan, found.square(column))
            axes.imshow(values, extent=(0, count, count, 0), interpolation="none", **SHADES)
            number_axes(axes, count, 2.8)
            axes.set_title(title)
        drawn.figure.colorbar(ScalarMappable(**SHADES), ax=drawn.axes, shrink=0.6)
    return drawn.figure


def draw_cells(axes: Axes, found: SkillMap, skills: Sequence[str]) -> None:
    """On axes that list `skills`. Those that this map lacks stay hatched."""
    count, place = len(skills), {name: number for number, name in enumerate(skills)}
    cells, crowded = found.cells, len(skills) > MOST_LABELLED
    rows, columns = (cells[side].map(place).to_numpy(int) for side in ("knockout", "task"))
    damage, measured = cells["damage"].to_numpy(float), cells["items"].to_numpy(int) > 0
    pixels = np.zeros((count, count, 4))
    pixels[rows, columns] = mpl.colors.to_rgba(_GREY)
    pixels[rows[measured], columns[measured]] = SHADES["cmap"](damage[measured])
    axes.add_patch(Rectangle((0, 0), count, count, fc="w", ec=_GREY, hatch="////", lw=0, zorder=-1))
    axes.imshow(pixels, extent=(0, count, count, 0), interpolation="none")

    centres, link = np.stack([columns, rows], axis=1) + 0.5, cells["link"].to_numpy(bool)
    shown = ~measured & (damage >= _FAINT)
    for chosen, size, inks in ((shown, 0.7, SHADES["cmap"](damage[shown])), (link, 0.22, "w")):
        where: Any = {"offsets": centres[chosen], "offset_transform": axes.transData}
        discs = EllipseCollection(size, size, 0, units="xy", facecolors=inks, **where)
        discs.set(rasterized=crowded, linewidth=0)
        axes.add_collection(discs, autolim=False)
    if not crowded:
        axes.add_artist(_Tips(list(zip(columns, rows, _tips(found), strict=True))))


def number_axes(axes: Axes, count: int, inches: float, labels: Sequence[str] = ()) -> None:
    """Rows and columns go by number, and rows also by their `labels`, where those fit."""
    step = 1 if labels and count <= MOST_LABELLED else -(-count // int(inches / _ROW))
    numbers, size = np.arange(1, count + 1)[step - 1 :: step], min(7, 60 * inches * step / count)
    named = [
        f"{_shortened(labels[n - 1])}{_GAP}{n}" if labels and step == 1 else n for n in numbers
    ]
    axes.set_xticks(numbers - 0.5, numbers, rotation=90 * (count > 20), size=size)
    axes.set_yticks(numbers - 0.5, named, size=size)
    axes.tick_params(length=0, pad=2)
    axes.spines[:].set_visible(False)


def add_key(drawn: Panels, grouped: bool = False) -> None:
    def sign(marker: str, **style: Any) -> Line2D:
        return Line2D([], [], linestyle="", marker=marker, **{"ms": 6, "c": colour(0), **style})

    label = "loss of margin"
    bar = drawn.figure.colorbar(ScalarMappable(**SHADES), ax=drawn.axes, shrink=0.5, label=label)
    bar.outline.set_visible(False)
    entries = {
        "measured": sign("s"),
        "estimated": sign("o", ms=4.5),
        "link": (sign("s"), sign("o", ms=1.2, c="w")),
    }
    drawn.legend(entries | ({"group": sign("s", c=colour(1), mfc="none")} if grouped else {}))


def _shortened(label: str) -> str:
    """Names that are alike mostly differ at their ends."""
    half = _LONGEST_LABEL // 2
    return label if len(label) <= _LONGEST_LABEL else f"{label[:half]}…{label[-half:]}"


def _tips(found: SkillMap) -> Iterator[str]:
    for cell in found.cells.itertuples():
        how = f"measured on {cell.items} items" if cell.items else "estimated"
        yield (
            f"without {cell.knockout}\n{cell.task} loses {cell.damage:.2f} "
            f"[{cell.low:.2f}, {cell.high:.2f}] of its margin\n{how}{', a link' * cell.link}"
        )


class _Tips(Artist):
    """In an SVG, a clear square over each cell, whose title a browser shows under the pointer."""

    zorder = 10

    def __init__(self, tips: list[tuple[int, int, str]]) -> None:
        super().__init__()
        self._tips = tips
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        if (writer := getattr(renderer, "writer", None)) is None or self.axes is None:
            return
        (left, top), (right, _) = self.axes.transData.transform([(0, 0), (1, 1)])
        side = right - left
        placed = f"translate({left:.2f} {renderer.height - top:.2f}) scale({side:.4f})"
        writer.start("g", {"class": "tips", "fill-opacity": "0"}, transform=placed)
        writer.element("style", ".tips rect:hover { stroke: #000; stroke-width: .12 }")
        for column, row, text in self._tips:
            writer.start("rect", x=str(column), y=str(row), width="1", height="1")
            writer.element("title", text)
            writer.end()
        writer.end()
