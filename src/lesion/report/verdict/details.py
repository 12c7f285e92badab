"""The sections of a dissociation's report that look into its masks."""

from lesion.report.page import Section, Table, key_values
from lesion.report.verdict import figures as page_figures
from lesion.results.verdict import Result

# Rows for each task: with few tasks, and with many.
_FLIPS_SHOWN, _UNITS_SHOWN = (5, 2), (10, 3)
_LETTERS = {"head": "L9.H6 is head 6", "neuron": "L9.N6 is neuron 6", "expert": "L9.E6 is expert 6"}


def saved_masks(result: Result) -> Section | None:
    rows = [
        [name, task.knockout.size, other, harm, task.knockout.accuracy[other]]
        for name, task in result.tasks.items()
        if task.knockout.damage and task.knockout.accuracy
        for other, harm in task.knockout.damage.items()
    ]
    columns = ["saved mask", f"{result.settings.unit}s", "task", "damage", "accuracy on all items"]
    text = (
        "Most figures here are over all replicates. These are for the one mask of each task in "
        "`masks/`, which did best on its own validation items. Its damage is on the items that it "
        "never saw. Its accuracy is on all items, and is what `lesion score --mask` gives."
    )
    shown = rows and not result.masks_given
    return (
        Section("The saved masks", text, tables=[Table(columns, rows, name="saved-masks")])
        if shown
        else None
    )


def places(result: Result) -> Section:
    unit, model, total = result.settings.unit, result.model, sum(result.sites.values())
    share = "" if model.searched is None else f", which is {model.searched:.0%} of the model's"
    text = f"The run covered {total:,} {unit}s{share}."
    if model.start_units and not result.masks_given:
        text += f" The search left alone {model.start_units:,} that serve the start token."
    if unit in _LETTERS and result.units["label"].str.match(r"L\d").any():
        text += f" {_LETTERS[unit]} of layer 9, and both count from 0."
    if not result.masks_given:
        text += " Shown is each task's saved mask: that of its best replicate."
    if not page_figures.has_grid(result):
        return Section("Where the knockouts lie", text, [page_figures.profile(result)])
    if result.relations:
        text += (
            f" An effect is the share of the right answer's lead that goes with that {unit} alone, "
            "in the intact model. One that is negative there may matter once others are gone."
        )
    return Section("Where the knockouts lie", text, [page_figures.grid(result)])


def leading_units(result: Result) -> Section | None:
    if not result.relations:
        return None
    units = result.units[result.units["rank"] <= _for_each_task(result, _UNITS_SHOWN)]
    effects = [f"effect on {name}" for name in result.names]
    columns = ["knockout", "rank", "unit", *(f"{effect} (%)" for effect in effects), "chosen"]
    rows = [
        [
            unit["task"],
            unit["rank"],
            unit["label"],
            *(100 * unit[e] for e in effects),
            unit["chosen"],
        ]
        for unit in units.to_dict("records")
    ]
    examples = [
        [name, found.unit, found.item, found.text, found.intact, found.ablated]
        for name, task in result.tasks.items()
        for found in task.examples or ()
    ]
    return Section(
        "The leading units",
        "An effect is the share of a task's margin that goes with the unit, estimated from its "
        "gradient. Chosen is the share of the replicates that removed it. `units.csv` has every "
        "unit.",
        tables=[
            Table(columns, rows, name="leading-units"),
            Table(
                ["task", "unit", "item", "text", "margin", "without"],
                examples,
                "The items, of a sample, that lose most without one unit alone.",
                "items-of-leading-units",
            ),
        ],
    )


def size_curve(result: Result) -> Section:
    if result.relations:
        text = "The saved masks' leading units alone, on a sample of the items"
    else:
        text = "The sizes that each task's best search tried, on the validation items"
    text += ", so the points are rough. The dotted lines are for random masks."
    return Section("Damage against size", text, [page_figures.size_curve(result)])


def overlap(result: Result) -> Section | None:
    overlaps = [(" and ".join(pair.tasks), pair) for pair in result.overlap]
    within = [
        (f"all replicates of {name}", task.knockout.overlap_of_seeds)
        for name, task in result.tasks.items()
        if len(task.seeds) > 1
    ]
    rows = [
        [label, o.shared, f"{o.iou:.3f}", f"{o.chance:.3f}"] for label, o in [*overlaps, *within]
    ]
    text = (
        "Intersection over union of the removed units. Chance is the same for random masks of the "
        "same size in each layer."
    )
    if result.relations and result.settings.search.method == "magnitude":
        text += " Magnitude sees no items, so its replicates can differ only in size."
    table = Table(["knockouts", "shared units", "overlap", "chance"], rows)
    return Section("Overlap", text, tables=[table]) if rows else None


def flips(result: Result) -> Section:
    items, rows, counts = result.items, [], []
    for name, task in result.tasks.items():
        after = items[f"without {name}@{task.knockout.best}"]
        flipped = items.assign(after=after)[(items["intact"] > 0) & (after <= 0)]
        falls = flipped["after"] - flipped["intact"]
        worst = flipped.loc[falls.nsmallest(_for_each_task(result, _FLIPS_SHOWN)).index]
        shown = worst[["task", "item", "text", "intact", "after"]].to_numpy(object).tolist()
        rows += [[name, *row] for row in shown]
        counts.append([name, int(after.count()), len(flipped)])
    columns = ["knockout", "task", "item", "text", "margin before", "after"]
    return Section(
        "Items that flipped",
        "The items that stop being right under each saved mask, among those that it was tested on. "
        "`items.csv` has every margin.",
        tables=[
            Table(["knockout", "items tested", "flipped"], counts, name="flips"),
            Table(columns, rows, "The largest falls.", "largest-falls"),
        ],
    )


def searches(result: Result) -> Section | None:
    if result.masks_given:
        return None
    replicates = [
        [name, index, r.size, r.gates and r.gates.soft, r.gates and r.gates.hard, r.selectivity]
        for name, task in result.tasks.items()
        for index, r in enumerate(task.seeds)
    ]
    parts = [
        [name, *(f"{task.items[part]:,} ({task.groups[part]:,})" for part in task.items)]
        for name, task in result.tasks.items()
    ]
    return Section(
        "Replicates",
        "Soft and hard are the target's validation accuracy under a search's last gates, and under "
        "those gates rounded. They are n/a where no gates were learned.",
        tables=[
            Table(["knockout", "replicate", "size", "soft", "hard", "selectivity"], replicates),
            Table(["items (groups)", "train", "validation", "test"], parts, name="splits"),
        ],
        folded=True,
    )


def settings(result: Result) -> Section:
    described = key_values(result.model_dump(include={"model", "settings", "provenance"}))
    sites = [
        [site, size, *(task.knockout.by_site[site] for task in result.tasks.values())]
        for site, size in result.sites.items()
    ]
    tables = [
        Table(["setting", "value"], described, name="settings"),
        Table(["site", "units", *(f"removed for {n}" for n in result.tasks)], sites, name="sites"),
    ]
    return Section("Settings and versions", tables=tables, folded=True)


def _for_each_task(result: Result, counts: tuple[int, int]) -> int:
    return counts[len(result.tasks) > page_figures.MOST_AS_BARS]
