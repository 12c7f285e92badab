"""What the reports of a verdict, a map and a composition have in common."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from textwrap import dedent
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from lesion.errors import listed
from lesion.report import references
from lesion.report.canvas import Drawing, colour, marker, panels, wrapped
from lesion.report.commands import Run, repeating
from lesion.report.figures import Line, plot_line
from lesion.report.page import Methods, Page, Section, Table, key_values
from lesion.report.words import STAND_INS, noun, plural, warnings_of
from lesion.results.records import Baseline, CurvePoint

# With more tasks than this, a table has fewer rows for each, and bars give way to a matrix.
FEW_TASKS = 4
_NOT_WORDING = ("columns", "task_column", "items")


def page_of(
    result: Run, badge: str, sections: Iterable[Section | None], done: str, **more: Any
) -> Page:
    """`done` ends the Methods with what only this kind of run has to say."""
    more.setdefault("notes", warnings_of(result))
    return Page(
        title=f"lesion: {result.model.name}",
        badge=badge,
        headline=result.sentence,
        sections=[*filter(None, sections), _settings(result)],
        methods=_methods(result, done),
        **more,
    )


def tabled(title: str, text: str, *tables: Table, folded: bool = False) -> Section | None:
    """Without the tables that have no rows, and nothing if that leaves none."""
    filled = [table for table in tables if table.rows]
    return Section(title, text, tables=filled, folded=folded) if filled else None


def items_seen(result: Run, folded: bool = False) -> Section | None:
    shown = [
        [
            *(name, task.items, task.wordings, task.accuracy, task.chance, task.margin),
            task.floor if task.stand_in == "twin" else None,
        ]
        for name, task in result.baselines.items()
    ]
    columns = ["task", "items", "wordings", "accuracy", "chance", "margin", "margin on twins"]
    examples = [
        [name, dedent(task.shown), dedent(task.shown_twin or "") or _no_twin(task)]
        for name, task in result.baselines.items()
        if task.shown
    ]
    return tabled(
        "The tasks, as the model saw them",
        "The intact model on each task. A margin is how far the right answer leads.",
        Table(columns, shown, name="tasks").without_blank_columns(),
        Table(
            ["task", "an item", "its twin, with the item's answers"], examples, name="shown"
        ).without_blank_columns(),
        folded=folded,
    )


def _no_twin(task: Baseline) -> str | None:
    return task.no_twins and f"none: {task.no_twins}"


def curves(
    result: Run, points: Mapping[str, Sequence[CurvePoint]], sizes: Mapping[str, Any]
) -> Drawing:
    """`sizes` has, for each task, those at which necessity and sufficiency reach their mark."""
    entries: dict[str, Any] = {}
    with panels(len(points), 1.75, 2 if len(points) in (2, 4) else 3, name="damage-by-size") as on:
        for axes, (name, own) in zip(on.axes, points.items(), strict=True):
            entries |= _curves(axes, own, sizes.get(name, (None, None)))
            axes.set(xscale="log", title=wrapped(name, 40), ylabel="share of the margin")
            axes.set_xlabel(f"best {noun(result.settings.unit)}s of its ranking")
            ticks = [point.size for point in own][:: -(-len(own) // 7)]
            axes.set_xticks(ticks, [f"{size:,}" for size in ticks])
            axes.minorticks_off()
        on.legend(entries)
    return on.figure


def _curves(axes: Axes, points: Sequence[CurvePoint], sizes: Sequence[Any]) -> dict[str, Any]:
    names = {"necessity": "lost without them", "sufficiency": "regained with only them"}
    entries, at = {}, [point.size for point in points]
    for level in (0, 1):
        axes.axhline(level, color="#bbbbbb", linewidth=0.5, zorder=0)
    for series, (measure, meaning) in enumerate(names.items()):
        line = Line(measure, at, [getattr(point, measure) for point in points])
        entries[f"{measure}: {meaning}"] = drawn = plot_line(axes, line, series)
        drawn.set(markersize=(5, 2.5)[series])  # The two often coincide.
        random = np.array([getattr(point, f"random_{measure}") for point in points], float)
        tried = np.array(at)[~np.isnan(random)], random[~np.isnan(random)]
        axes.plot(*tried, f":{marker(series)}", mfc="w", color=colour(series))
        if (size := sizes[series]) is not None:
            axes.axvline(size, color=colour(series), linewidth=0.7, dashes=(4, 2 + 3 * series))
    (entries["as many random units"],) = axes.plot([], [], "k:o", mfc="w")
    return entries


CURVES = (
    "Necessity is the share of a task's margin that is lost when its best units are taken out. "
    "Sufficiency is the share that comes back when only they keep their values. Above 1 they "
    "overshoot, which is no success. Both are on held-out items, with 95% intervals."
)


def curve_table(points: Mapping[str, Sequence[CurvePoint]]) -> Section | None:
    rows = [[name, *dict(point).values()] for name, own in points.items() for point in own]
    columns = ["task", *(name.replace("_", " ") for name in CurvePoint.model_fields)]
    return tabled("The curves in figures", "", Table(columns, rows, name="curves"), folded=True)


def leading_units(result: Run) -> Table:
    units = result.units
    units = units[units["rank"] <= (8 if units["task"].nunique() <= FEW_TASKS else 3)]
    effects = [name for name in units if name.startswith("effect on ")] or ["effect"]
    rows = [
        [unit["task"], int(unit["rank"]), unit["label"], *(100 * unit[name] for name in effects)]
        for unit in units.to_dict("records")
    ]
    columns = ["knockout", "rank", "unit", *(f"{name} (%)" for name in effects)]
    return Table(columns, rows, name="leading-units")


EFFECTS = (
    "An effect is the share of a task's margin that goes with the unit, estimated from gradients. "
    "L9.H6 is head 6 of layer 9, N is a neuron and E an expert, all counted from 0. `units.csv` "
    "has every unit."
)


def _settings(result: Run) -> Section:
    described = result.model_dump(include={"settings", "model", "provenance"})
    for name in ("source", "tasks", "superseded"):  # The page has them elsewhere.
        described["provenance"].pop(name, None)
    described["rules"] = {n: f"{r.value:g}" for n, r in result.rules.items() if r.value is not None}
    tables = [
        Table(["setting", "value"], key_values(described), name="settings"),
        Table(["site", "units"], [list(site) for site in result.sites.items()], name="sites"),
    ]
    return Section("Settings and versions", tables=tables, folded=True)


def _methods(result: Run, done: str) -> Methods:
    text = " ".join([*_subject(result), *(rule.text for rule in result.rules.values()), done])
    cited = [paper for words, paper in references.METHODS.items() if words in text]
    return Methods(
        text.strip(), [references.software(result.provenance), *cited], repeating(result)
    )


def _subject(result: Run) -> Iterator[str]:
    model, settings, source = result.model, result.settings, result.provenance.get("source")
    revision = source and source["model"].get("revision")
    tasks = [f"{name} ({task.items:,} items)" for name, task in result.baselines.items()]
    yield (
        f"We used lesion {result.provenance['lesion']} (seed {settings.seed}) on "
        f"{listed(tasks) if len(tasks) <= 2 * FEW_TASKS else f'{len(tasks)} tasks'} in "
        f"{model.name}{f' at revision {revision}' if revision else ''} ({model.parameters:,} "
        "parameters)."
    )
    options = source["tasks"][0].get("options", {}) if source else {}
    if wording := [f"{name} = {v!r}" for name, v in options.items() if name not in _NOT_WORDING]:
        yield f"Items were scored with {listed(wording)}."
    partly = model.searched is not None and model.searched < 1
    yield (
        f"Masks ranged over {sum(result.sites.values()):,} {plural(settings.unit)}"
        + (f", which are {model.searched:.1%} of the model's." if partly else ".")
    )
    if model.start_units and not getattr(result, "masks_given", False):
        yield f"The {model.start_units:,} that serve the start token were never removed."
    yield stand_ins(result)
    if (size := getattr(settings, "size", None)) is not None:
        fixed = f"{size * 100:g}% of the {plural(settings.unit)}" if size < 1 else f"{size:,.0f}"
        yield f"The number to remove was fixed at {fixed}."


def stand_ins(result: Run) -> str:
    """What stood in for a removed unit, which may differ between tasks."""
    tasks: dict[str, list[str]] = {}
    for name, task in result.baselines.items():
        tasks.setdefault(task.stand_in or result.settings.ablation, []).append(name)
    usual, *others = sorted(tasks, key=lambda kind: -len(tasks[kind])) or [result.settings.ablation]
    return f"A removed {noun(result.settings.unit)} took {STAND_INS[usual]}." + "".join(
        f" On {listed(tasks[kind])} it took {STAND_INS[kind]}." for kind in others
    )


def about_margins(result: Run) -> str:
    twins = any(task.stand_in == "twin" for task in result.baselines.values())
    lost = ", and all of it is lost once it falls to the twin's" * twins
    return f"A margin is how far the right answer leads{lost}."
