"""The sections of a verdict's report that look into its masks."""

from collections.abc import Mapping

from lesion.errors import listed
from lesion.report import sections
from lesion.report.page import Section, Table
from lesion.report.sections import FEW_TASKS, tabled
from lesion.report.verdict import figures
from lesion.report.words import noun
from lesion.results.verdict import Result


def places(result: Result) -> Section:
    sizes = listed([f"{task.knockout.size:,} for {name}" for name, task in result.tasks.items()])
    text = f"The units of the saved masks: {sizes}. A grid shades them by their effect."
    return Section("Where the knockouts lie", text, figures.places(result))


def leading_units(result: Result) -> Section | None:
    examples = [
        [name, e.unit, e.item, e.text, e.token and repr(e.token), e.intact, e.ablated]
        for name, task in result.tasks.items()
        for e in task.examples or ()
    ]
    columns = ["task", "unit", "item", "text", "at the token", "margin", "without"]
    caption = "What they respond to: the items, of a sample, that lose most without one unit alone."
    return tabled(
        "The leading units",
        sections.EFFECTS,
        sections.leading_units(result),
        Table(columns, examples, caption, "items-of-leading-units").without_blank_columns(),
    )


def saved_masks(result: Result) -> Section | None:
    rows = [
        [name, saved.size, other, harm, (saved.margin_loss or {}).get(other), saved.accuracy[other]]
        for name, task in result.tasks.items()
        if (saved := task.knockout).damage and saved.accuracy
        for other, harm in saved.damage.items()
    ]
    units = f"{noun(result.settings.unit)}s"
    columns = ["saved mask", units, "task", "damage", "loss of margin", "accuracy"]
    means = " With no twin at hand it holds its units at their means, so it may need more." * (
        result.settings.ablation == "twin"
    )
    return tabled(
        "The saved masks",
        "What each task's one mask in `masks/` does when you use it, as in `masked`, `export` or "
        f"`lesion score --mask`.{means}",
        Table(columns, rows, name="saved-masks").without_blank_columns(),
    )


def controls(result: Result) -> Section | None:
    kinds = list(next(iter(result.tasks.values())).controls)
    rows = [
        [
            *(name, task.selectivity, *(task.controls[kind].selectivity for kind in kinds)),
            *(task.preference and task.preference.lasting, task.separable),
        ]
        for name, task in result.tasks.items()
    ]
    columns = [
        "knockout",
        "selectivity",
        *kinds,
        "damage beyond a shift of preference",
        "separable",
    ]
    table = Table(columns, rows, name="controls").without_blank_columns()
    text = "Each knockout's selectivity, beside that of its controls."
    return tabled("Selectivity and controls", text, table, folded=True)


def overlap(result: Result) -> Section | None:
    overlaps = [(" and ".join(pair.tasks), pair) for pair in result.overlap]
    within = [
        (f"all replicates of {name}", task.knockout.overlap_of_seeds)
        for name, task in result.tasks.items()
        if len(task.seeds) > 1
    ]
    rows = [
        [label, found.shared, f"{found.iou or 0:.3f}", f"{found.chance or 0:.3f}"]
        for label, found in [*overlaps, *within]
    ]
    return tabled(
        "Overlap",
        "Intersection over union of the removed units. Chance is the same for random masks of the "
        "same size in each layer.",
        Table(["knockouts", "shared units", "overlap", "chance"], rows),
        folded=True,
    )


def flips(result: Result) -> Section | None:
    items, rows, counts = result.items, [], []
    for name, task in result.tasks.items():
        after = items[f"without {name}@{task.knockout.best}"]
        flipped = items.assign(after=after)[(items["intact"] > 0) & (after <= 0)]
        falls = flipped["after"] - flipped["intact"]
        worst = flipped.loc[falls.nsmallest(5 if len(result.tasks) <= FEW_TASKS else 2).index]
        shown = worst[["task", "item", "text", "intact", "after"]].to_numpy(object).tolist()
        rows += [[name, *row] for row in shown]
        counts.append([name, int(after.count()), len(flipped)])
    columns = ["knockout", "task", "item", "text", "margin before", "after"]
    return tabled(
        "Items that flipped",
        "The items that stop being right under one replicate's knockout, among those that it was "
        "tested on. `items.csv` has every margin.",
        Table(["knockout", "items tested", "flipped"], counts, name="flips"),
        Table(columns, rows, "The largest falls.", "largest-falls"),
        folded=True,
    )


def in_full(result: Result) -> Section | None:
    def table(file: str, corner: str, field: str, prefix: str = "without") -> Table:
        columns: Mapping[str, Mapping[str, object]] = {
            f"{prefix} {name}": values
            for name, task in result.tasks.items()
            if (values := getattr(task, field))
        }
        rows = [[name, *(own.get(name) for own in columns.values())] for name in result.names]
        return Table([corner, *columns], rows if columns else [], name=file)

    return tabled(
        "Damage, margins and accuracy in full",
        "Each column is a knockout, and each row a task.",
        table("damage", "damage to", "damage"),
        table("margin-loss", "loss of margin of", "margin_loss"),
        table("accuracy", "accuracy on", "ablated_accuracy"),
        table("accuracy-of-parts-alone", "accuracy on", "kept_accuracy", "only the part for"),
        folded=True,
    )


def replicates(result: Result) -> Section | None:
    tasks = {} if result.masks_given else result.tasks
    rows = [
        [
            name,
            index,
            task.sizes[index],
            r.selectivity,
            r.gates and r.gates.soft,
            r.gates and r.gates.hard,
        ]
        for name, task in tasks.items()
        for index, r in enumerate(task.seeds)
    ]
    columns = ["knockout", "replicate", "size", "selectivity", "accuracy under gates", "rounded"]
    splits = [
        [name, part, count, task.groups[part]]
        for name, task in tasks.items()
        for part, count in task.items.items()
    ]
    return tabled(
        "Replicates",
        "Each is a search that holds out other items.",
        Table(columns, rows).without_blank_columns(),
        Table(["task", "split", "items", "groups"], splits, name="splits"),
        folded=True,
    )
