"""The figures of a dissociation. For two tasks, each fits one column of a paper."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import LinearSegmentedColormap, Normalize

from lesion.report.canvas import COLUMN, PAGE, Drawing, colour, marker, panels, wrapped
from lesion.report.figures import interval_bars
from lesion.results.records import Cut
from lesion.results.verdict import Result

# With more tasks, a bar for each pair of them would fill pages.
MOST_AS_BARS = 4
_MOST_IN_A_GRID = 128
_MOST_TICKS = 16
# Grey at 0, so that a removed unit without an effect of its own still shows.
_SHADES = LinearSegmentedColormap.from_list("effect", [colour(1), "#c8c8c8", colour(0)], N=15)
_LAYER = re.compile(r"(?:.*\.)?L\d+(?=\.|$)")


def damage(result: Result) -> Drawing:
    if len(result.names) > MOST_AS_BARS:
        return _damage_matrix(result)
    lines = max(wrapped(name).count("\n") + 1 for name in result.names)
    height = 0.55 + len(result.names) * (0.1 + 0.1 * lines)
    with panels(len(result.tasks), height, _columns(result), name="damage") as drawn:
        for axes, (name, task) in zip(drawn.axes, result.tasks.items(), strict=True):
            interval_bars(axes, task.damage)
            random = list((task.controls["random"].damage or {}).values())
            (marks,) = axes.plot(random, range(len(random)), "kD", mfc="w", clip_on=False)
            axes.set(xlim=(0, 1), xticks=[0, 0.5, 1], xlabel="damage", title=_without(name))
        drawn.legend({"random masks of the same size": marks})
    return drawn.figure


def _damage_matrix(result: Result) -> Drawing:
    means = np.array(
        [[task.damage[n]["mean"] for n in result.names] for task in result.tasks.values()]
    )
    with panels(1, 1.6 + 0.26 * len(means), name="damage", width=PAGE) as drawn:
        (axes,) = drawn.axes
        _cells(axes, means, Normalize(0, 1), "Blues")
        for (row, column), mean in np.ndenumerate(means):
            ink = "white" if mean > 0.6 else "black"
            axes.text(column, row, f"{mean:.2f}", color=ink, size=6, ha="center", va="center")
        axes.set_xticks(
            range(len(result.names)), [wrapped(n, 28) for n in result.names], rotation=90
        )
        axes.set_yticks(range(len(means)), [wrapped(name, 28) for name in result.tasks])
        axes.set(xlabel="damage to", ylabel="knockout of")
    return drawn.figure


def has_grid(result: Result) -> bool:
    sites = _layout(result).sites
    small = len(sites) <= _MOST_IN_A_GRID and all(site.size <= _MOST_IN_A_GRID for site in sites)
    return small and result.settings.unit in ("head", "expert")


def grid(result: Result) -> Drawing:
    """A cell for each head or expert. The first release kept no effects, so has one shade."""
    layout, unit, count = _layout(result), result.settings.unit, len(result.tasks)
    names, across = [site.name for site in layout.sites], max(site.size for site in layout.sites)
    narrow = across <= _MOST_TICKS and max(map(len, layout.site_labels)) <= 4
    columns = 4 if narrow else 2
    width = COLUMN if count <= columns // 2 else PAGE
    height = 0.85 + min(0.1 * len(names), 4)
    effects = result.units["effect"]
    reach = effects.fillna(1).abs().max() or 1
    scale = Normalize(-reach, reach)
    with panels(count, height, columns, name=f"{unit}s", width=width) as drawn:
        for number, (axes, name) in enumerate(zip(drawn.axes, result.tasks, strict=True)):
            own, cells = (
                result.units[result.units["task"] == name],
                np.full((len(names), across), np.nan),
            )
            cells[[*map(names.index, own["site"])], own["index"]] = own["effect"].fillna(1)
            shaded = _cells(axes, cells, scale, _SHADES)
            (dots,) = axes.plot(*_only_in_replicates(result, name), "k.", markersize=2.5)
            _ticks(axes.set_xticks, [*map(str, range(across))], 6)
            _ticks(axes.set_yticks, layout.site_labels * (number % columns == 0), _MOST_TICKS)
            axes.set(xlabel=unit, title=wrapped(name, 20 if narrow else 40))
        if effects.notna().any():
            drawn.figure.colorbar(shaded, ax=drawn.axes, label="effect", aspect=30, pad=0.02)
        if not result.masks_given:
            drawn.legend({"removed by another replicate only": dots})
    return drawn.figure


def _only_in_replicates(result: Result, name: str) -> tuple[np.ndarray, np.ndarray]:
    """The columns and rows of the units that some replicate removed, and the saved mask didn't."""
    starts, removed = _layout(result).starts, [m.removed_indices for m in result.seed_masks[name]]
    units = np.setdiff1d(np.concatenate(removed), result.masks[name].removed_indices)
    rows = np.searchsorted(starts, units, "right") - 1
    return units - np.take(starts, rows), rows


def profile(result: Result) -> Drawing:
    """How many units each layer loses. A site that lies in no layer stands for itself."""
    layout, unit = _layout(result), result.settings.unit
    places = {
        site.name: found[0] if (found := _LAYER.match(label)) else label or site.name
        for site, label in zip(layout.sites, layout.site_labels, strict=True)
    }
    layers, entries = list(dict.fromkeys(places.values())), {}
    longest = max(map(len, layers))
    height, width = 1.7 + 0.05 * min(longest, 24), COLUMN if len(result.tasks) <= 4 else PAGE
    with panels(1, height, name=f"{unit}s-by-layer", width=width) as drawn:
        (axes,) = drawn.axes
        # Side by side, or equal counts would hide each other.
        offsets = np.linspace(-0.25, 0.25, len(result.tasks) + 2)[1:-1]
        for offset, (name, task) in zip(offsets, result.tasks.items(), strict=True):
            counts, series = Counter[str](), result.names.index(name)
            for site, count in task.knockout.by_site.items():
                counts[places[site]] += count
            (entries[name],) = axes.plot(
                np.arange(len(layers)) + offset,
                [counts[layer] for layer in layers],
                color=colour(series),
                marker=marker(series),
            )
        _ticks(axes.set_xticks, layers, 12, rotation=90 if longest > 3 else 0)
        axes.set(xlabel="layer", ylabel=f"{unit}s removed", xlim=(-0.5, len(layers) - 0.5))
        axes.update_datalim([(0, 0)])
        axes.autoscale_view(scalex=False)
        axes.locator_params("y", integer=True, nbins=5)
        drawn.legend(entries)
    return drawn.figure


def size_curve(result: Result) -> Drawing:
    band = [Cut(size=at.size, damage=np.mean(at.damage, 0).tolist()) for at in result.random_band]
    entries: dict[str, Any] = {}
    with panels(len(result.tasks), 1.35, _columns(result), name="damage-by-size") as drawn:
        for axes, (name, task) in zip(drawn.axes, result.tasks.items(), strict=True):
            saved = task.knockout
            curve, random = saved.curve or task.seeds[saved.best].curve, saved.random or band
            for index, other in enumerate(result.names):
                for cuts, line, sign in ((random, ":", ""), (curve, "-", marker(index))):
                    points = np.array([[cut.size, cut.damage[index]] for cut in cuts]).T
                    (entries[other],) = axes.plot(*points, line, marker=sign, color=colour(index))
            axes.set(xscale="log", ylim=(-0.05, 1.05), yticks=[0, 0.5, 1], title=_without(name))
            axes.set(xlabel=f"{result.settings.unit}s removed", ylabel="damage")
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


def _layout(result: Result) -> Any:
    return next(iter(result.masks.values())).layout


def _columns(result: Result) -> int:
    return 1 if len(result.tasks) <= 2 else 2 if len(result.tasks) <= MOST_AS_BARS else 3


def _without(name: str) -> str:
    return wrapped(f"knockout of {name}", 34)
