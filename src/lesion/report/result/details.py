"""The sections of the appendix that look into a run's items and controls."""

from textwrap import dedent

from lesion.report.page import Section, Table, key_values, tabled
from lesion.report.words import FEW_TASKS, noun, taken_out
from lesion.results.records import Baseline
from lesion.results.result import RunResult
from lesion.results.settings import MAX_TASKS


def first_choices(result: RunResult) -> Section | None:
    rates = [
        [name, cell.task, cell.first_before, cell.first_after]
        for name in result.knockouts
        for cell in result.select(name)
        if cell.first_before is not None
    ]
    said = [
        [name, one.task, one.text, *map(repr, (one.right, one.intact, one.ablated))]
        for name, knockout in result.knockouts.items()
        for one in knockout.said
        if one.task == name or len(result.knockouts) <= FEW_TASKS
    ]
    return tabled(
        "What the damaged model says",
        "A model can prefer the right answer to the wrong one and still say something else. This "
        "is how often its first choice, of the whole vocabulary, is right on held-out items.",
        Table(["knockout", "task", "intact", taken_out(result)], rates),
        Table(["knockout", "task", "item", "right", "intact", taken_out(result)], said),
    )


def stand_ins(result: RunResult) -> Section | None:
    rows = [
        [cell.stand_in, cell.knockout, cell.loss, cell.selectivity]
        for cell in result.measured
        if cell.units == "top" and cell.stand_in and cell.selectivity
    ]
    columns = ["ablation", "knockout", "loss of own margin", "selectivity"]
    return tabled(
        "Other stand-ins",
        f"The findings are for {result.settings.ablation} ablation. These are each task's own "
        "knockout with something else in its place.",
        Table(columns, rows).without_blank_columns(),
    )


def saved_masks(result: RunResult) -> Section | None:
    rows = [
        [name, cell.size, cell.task, cell.damage, cell.loss, cell.accuracy]
        for name in result.knockouts
        for cell in result.select(name, "saved")
    ]
    units = f"{noun(result.settings.unit)}s"
    columns = ["saved mask", units, "task", "damage", "loss of margin", "accuracy"]
    gains = " It needs no twin, since it scales each of the task's units by a fitted gain."
    return tabled(
        "The saved masks",
        "What each task's one mask in `masks/` does when you use it, as in `masked`, `export` or "
        "`lesion score --mask`." + gains * ("fit_steps" in result.rules),
        Table(columns, rows).without_blank_columns(),
    )


def overlap(result: RunResult) -> Section | None:
    rows = [
        [
            " and ".join(own.tasks) if len(own.tasks) > 1 else f"all folds of {own.tasks[0]}",
            *(own.shared, f"{own.iou or 0:.3f}", f"{own.chance or 0:.3f}"),
        ]
        for own in result.overlap
    ]
    return tabled(
        "Overlap",
        "Intersection over union of the saved masks' units. Chance is the same for random masks of "
        "the same size in each layer.",
        Table(["knockouts", "shared units", "overlap", "chance"], rows),
    )


def flips(result: RunResult) -> Section | None:
    items, rows, counts = result.items, [], []
    for name in (name for name in result.knockouts if f"without {name}" in items):
        after = items[f"without {name}"]
        flipped = items.assign(after=after)[(items["intact"] > 0) & (after <= 0)]
        falls = flipped["after"] - flipped["intact"]
        worst = flipped.loc[falls.nsmallest(5 if len(result.knockouts) <= FEW_TASKS else 2).index]
        shown = worst[["task", "item", "text", "intact", "after"]].to_numpy(object).tolist()
        rows += [[name, *row] for row in shown]
        counts.append([name, int(after.count()), len(flipped)])
    columns = ["knockout", "task", "item", "text", "margin before", "after"]
    return tabled(
        "Items that flipped",
        "The items that stop being right under a task's knockout, among those that it was tested "
        "on. `items.csv` has every margin.",
        Table(["knockout", "items tested", "flipped"], counts),
        Table(columns, rows, "The largest falls."),
    )


def tasks(result: RunResult) -> Section | None:
    shown = [
        [
            *(name, task.items, task.wordings, task.accuracy, task.chance, task.margin),
            *([task.floor, task.without_twin] if task.stand_in == "twin" else [None, None]),
        ]
        for name, task in result.baselines.items()
    ]
    columns = ["task", "items scored", "wordings", "accuracy", "chance", "margin"]
    examples = [
        [name, dedent(task.shown), dedent(task.shown_twin or "") or _no_twin(task)]
        for name, task in result.baselines.items()
        if task.shown
    ]
    twin = "its twin, with the item's answers"
    return tabled(
        "The tasks, as the model saw them",
        "The intact model on a random sample of each task's items. `lesion score` takes them all.",
        Table([*columns, "margin on twins", "items without a twin"], shown).without_blank_columns(),
        Table(["task", "an item", twin], examples).without_blank_columns(),
    )


def _no_twin(task: Baseline) -> str | None:
    return task.no_twins and f"none: {task.no_twins}"


def older(result: RunResult) -> Section | None:
    """Not for a large map, whose pairs may be many thousands."""
    if len(result.knockouts) > MAX_TASKS:
        return None
    records = {key: own for key, own in result.older.items() if key != "cells"}
    return tabled(
        "As the earlier release stored it",
        "`older` in the result has these, and the rest.",
        Table(["figure", "value"], key_values(records)),
    )
