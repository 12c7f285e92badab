"""The figures of a verdict. For two tasks, each fits one column of a paper."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize

from lesion.report.canvas import COLUMN, PAGE, Drawing, colour, marker, panels, wrapped
from lesion.report.figures import interval_bars
from lesion.report.sections import FEW_TASKS
from lesion.report.words import noun
from lesion.results.verdict import Result

_MOST_IN_A_GRID = 128
_MOST_TICKS = 16
# Grey at 0, so that a removed unit without an effect of its own still shows.
_SHADES = LinearSegmentedColormap.from_list("effect", [colour(1), "#c8c8c8", colour(0)], N=15)
_LAYER = re.compile(r"(?:.*\.)?L\d+(?=\.|$)")


def harm(result: Result, measure: str) -> Drawing:
    """Each knockout's "damage" or "loss of margin"."""
    field = "damage" if measure == "damage" else "margin_loss"
    harms = {name: getattr(task, field) for name, task in result.tasks.items()}
    if len(result.names) > FEW_TASKS:
        return _matrix(result.names, harms, measure)
    lines = max(wrapped(name).count("\n") + 1 for name in result.names)
    height = 0.55 + len(result.names) * (0.1 + 0.1 * lines)
    ends = [v[end] for own in harms.values() for v in own.values() for end in ("low", "high")]
    if field == "margin_loss":
        ends += [v for t in result.tasks.values() if t.blind for v in t.blind.random.values()]
    with panels(len(harms), height, _columns(result), name=measure) as drawn:
        for axes, (name, task) in zip(drawn.axes, result.tasks.items(), strict=True):
            own = {other: harms[name][other] for other in result.names}
            interval_bars(axes, own, result.names)
            by_margin = task.blind.random if task.blind and task.blind.sizes == task.sizes else None
            random = (task.controls["random"].damage if field == "damage" else by_margin) or {}
            at = [random.get(other, np.nan) for other in result.names]
            (marks,) = axes.plot(at, range(len(at)), "kD", mfc="w", clip_on=False)
            axes.set(
                xlim=(min(0, *ends), max(1, *ends)),
                xticks=[0, 0.5, 1],
                xlabel=measure,
                title=_without(name),
            )
        drawn.legend({"random masks of the same size": marks})
    return drawn.figure


def _matrix(names: list[str], harms: dict[str, Any], measure: str) -> Drawing:
    means = np.array([[own[name]["mean"] for name in names] for own in harms.values()])
    with panels(1, 1.6 + 0.26 * len(means), name=measure, width=PAGE) as drawn:
        (axes,) = drawn.axes
        _cells(axes, means, Normalize(0, 1), "Blues")
        for (row, column), mean in np.ndenumerate(means):
            ink = "white" if mean > 0.6 else "black"
            axes.text(column, row, f"{mean:z.2f}", color=ink, size=6, ha="center", va="center")
        axes.set_xticks(range(len(names)), [wrapped(name, 28) for name in names], rotation=90)
        axes.set_yticks(range(len(means)), [wrapped(name, 28) for name in harms])
        axes.set(xlabel=f"{measure}, on the task", ylabel="knockout of")
    return drawn.figure


def places(result: Result) -> list[Drawing]:
    """A figure for each kind of unit."""
    kinds: dict[str, dict[str, str]] = {}
    for site, place in result.places.items():
        kinds.setdefault(place.unit, {})[site] = place.label.removesuffix(f".{place.unit}s")
    drawn = []
    for unit, labels in kinds.items():
        small = max(len(labels), *(result.sites[site] for site in labels)) <= _MOST_IN_A_GRID
        drawn.append(
            (_grid if small and unit in ("head", "expert") else _profile)(result, unit, labels)
        )
    return drawn


def _grid(result: Result, unit: str, labels: dict[str, str]) -> Drawing:
    """A cell for each head or expert. Where no effects were kept, all have one shade."""
    sites, count = list(labels), len(result.tasks)
    across = max(result.sites[site] for site in sites)
    narrow = across <= _MOST_TICKS and max(map(len, labels.values())) <= 4
    columns = 4 if narrow else 2
    width, height = COLUMN if count <= columns // 2 else PAGE, 0.85 + min(0.1 * len(sites), 4)
    units = result.units[result.units["site"].isin(sites)]
    reach = max(units["effect"].fillna(1).abs(), default=0) or 1
    with panels(count, height, columns, name=f"{unit}s", width=width) as drawn:
        for number, (axes, name) in enumerate(zip(drawn.axes, result.tasks, strict=True)):
            own, cells = units[units["task"] == name], np.full((len(sites), across), np.nan)
            cells[[*map(sites.index, own["site"])], own["index"]] = own["effect"].fillna(1)
            shaded = _cells(axes, cells, Normalize(-reach, reach), _SHADES)
            _ticks(axes.set_xticks, [*map(str, range(across))], 6)
            _ticks(axes.set_yticks, [*labels.values()] * (number % columns == 0), _MOST_TICKS)
            axes.set(xlabel=unit, title=wrapped(name, 20 if narrow else 40))
        if units["effect"].notna().any():
            drawn.figure.colorbar(shaded, ax=drawn.axes, label="effect", aspect=30, pad=0.02)
    return drawn.figure


def _profile(result: Result, unit: str, labels: dict[str, str]) -> Drawing:
    """How many units each layer loses. A site that lies in no layer stands for itself."""
    layer_of = {
        site: found[0] if (found := _LAYER.match(label)) else label or site
        for site, label in labels.items()
    }
    layers, entries = list(dict.fromkeys(layer_of.values())), {}
    longest, width = max(map(len, layers)), COLUMN if len(result.tasks) <= FEW_TASKS else PAGE
    with panels(1, 1.4 + 0.05 * min(longest, 24), name=f"{unit}s-by-layer", width=width) as drawn:
        (axes,) = drawn.axes
        # Side by side, or equal counts would hide each other.
        offsets = np.linspace(-0.25, 0.25, len(result.tasks) + 2)[1:-1]
        for offset, name in zip(offsets, result.tasks, strict=True):
            sites, series = (
                result.units["site"][result.units["task"] == name],
                result.names.index(name),
            )
            counts = Counter(map(layer_of.get, sites))
            points = np.arange(len(layers)) + offset, [counts[layer] for layer in layers]
            (entries[name],) = axes.plot(*points, color=colour(series), marker=marker(series))
        _ticks(axes.set_xticks, layers, 12, rotation=90 if longest > 3 else 0)
        axes.set(xlabel="layer", ylabel=f"{unit}s removed", xlim=(-0.5, len(layers) - 0.5))
        axes.update_datalim([(0, 0), (0, 1)])
        axes.autoscale_view(scalex=False)
        axes.locator_params("y", integer=True, nbins=5)
        drawn.legend(entries)
    return drawn.figure


def damage_by_size(result: Result) -> Drawing:
    entries: dict[str, Any] = {}
    with panels(len(result.tasks), 1.35, _columns(result), name="damage-by-size") as drawn:
        for axes, (name, task) in zip(drawn.axes, result.tasks.items(), strict=True):
            curve, random = task.knockout.curve or [], task.knockout.random or []
            for index, other in enumerate(result.names):
                for cuts, line, sign in ((random, ":", ""), (curve, "-", marker(index))):
                    points = [cut.size for cut in cuts], [cut.damage[index] for cut in cuts]
                    (entries[other],) = axes.plot(*points, line, marker=sign, color=colour(index))
            axes.set(xscale="log", ylim=(-0.05, 1.05), yticks=[0, 0.5, 1], title=_without(name))
            axes.set(xlabel=f"{noun(result.settings.unit)}s removed", ylabel="damage")
            sizes = [cut.size for cut in curve][:: -(-len(curve) // 5)]
            axes.set_xticks(sizes, [f"{size:,}" for size in sizes])
            axes.minorticks_off()
        (entries["random masks"],) = axes.plot([], [], "k:")
        drawn.legend(entries)
    return drawn.figure


def _cells(axes: Axes, values: np.ndarray, scale: Normalize, shades: Any) -> Any:
    """As shapes and not pixels, so that they stay sharp in print. The first row is on top."""
    rows, columns = (np.arange(size + 1) - 0.5 for size in values.shape)
    axes.set(ylim=(rows[-1], rows[0]), xlim=(columns[0], columns[-1]))
    axes.spines[:].set_visible(True)
    return axes.pcolormesh(columns, rows, values, norm=scale, cmap=shades, ec="#e4e4e4", lw=0.3)


def _ticks(set_ticks: Any, labels: Sequence[str], most: int, **style: Any) -> None:
    step = max(1, -(-len(labels) // most))
    set_ticks(range(0, len(labels), step), [wrapped(label) for label in labels[::step]], **style)


def _columns(result: Result) -> int:
    return 1 if len(result.tasks) <= 2 else 2 if len(result.tasks) <= FEW_TASKS else 3


def _without(name: str) -> str:
    return wrapped(f"knockout of {name}", 34)
