"""The report of a dissociation: what was found, and the evidence for it."""

from collections.abc import Mapping
from dataclasses import replace

from lesion.report.page import Page, Section, Table
from lesion.report.thresholds import CROSSING, MAX_COLLATERAL, MIN_SELECTIVITY
from lesion.report.verdict import details
from lesion.report.verdict import figures as page_figures
from lesion.report.verdict.brief import brief
from lesion.report.verdict.methods import methods
from lesion.report.verdict.text import as_text as as_text
from lesion.report.verdict.text import overview, survival
from lesion.results.verdict import Result

_CONTROLS = {
    "random": "Random masks have the same size in each layer.",
    "shuffled": "The shuffled control ranks units for tasks dealt out at random; expect about 0.",
    "untrained": "The untrained control is the same search on a twin with shuffled weights: how "
    "much more of the target than of other tasks its kept part can do.",
}


def page(result: Result) -> Page:
    sections = [
        _damage(result),
        details.places(result),
        _relations(result),
        _reasons(result),
        _controls(result),
        _transfer(result),
        _collateral(result),
        details.leading_units(result),
        details.saved_masks(result),
        _ablations(result),
        details.size_curve(result),
        details.overlap(result),
        details.flips(result),
        _other_measures(result),
        details.searches(result),
        details.settings(result),
    ]
    return replace(_first_screen(result, *filter(None, sections)), methods=methods(result))


def _first_screen(result: Result, *sections: Section) -> Page:
    title = f"lesion: {result.model.name}"
    return Page(title, result.verdict, result.sentence, result.cautions, sections, brief(result))


def _damage(result: Result) -> Section:
    if result.masks_given:
        tested = "Every item is tested."
    elif result.relations:
        tested = (
            f"Each task was searched {result.settings.mask_seeds} times, and these figures are "
            "over all those replicates."
        )
    else:
        tested = f"It is measured on the test split, over {result.settings.mask_seeds} replicates."
    return Section(
        "What each knockout damages",
        f"A damage of 0 is none, and 1 is down to chance. {tested} The 95% intervals are corrected "
        "for the number of tasks. In the table, intact is the accuracy before any knockout.",
        [page_figures.damage(result)],
        [replace(overview(result), name="summary")],
    )


def _other_measures(result: Result) -> Section:
    tasks = result.tasks
    intact = {name: [task.chance, task.intact] for name, task in tasks.items()}
    intact |= {name: [found.chance, found.accuracy] for name, found in result.baselines.items()}
    accuracy = [
        [name, *intact[name], *(task.ablated_accuracy[name] for task in tasks.values())]
        for name in result.names
    ]
    tables = [
        _by_knockout("damage", "damage to", {name: task.damage for name, task in tasks.items()}),
        _by_knockout(
            "margin-loss",
            "loss of margin of",
            {name: task.margin_loss for name, task in tasks.items()},
        ),
        Table(
            ["accuracy on", "chance", "intact", *(f"without {name}" for name in tasks)],
            accuracy,
            name="accuracy",
        ),
        _by_knockout(
            "accuracy-of-parts-alone",
            "accuracy on",
            {n: task.kept_accuracy for n, task in tasks.items()},
            "only the part for",
        ),
    ]
    return Section(
        "Damage, margins and accuracy in full",
        "Each column is a knockout, and each row a task.",
        tables=[table for table in tables if table],
        folded=True,
    )


def _by_knockout(
    file: str,
    corner: str,
    columns: Mapping[str, Mapping[str, object] | None],
    prefix: str = "without",
) -> Table | None:
    known = {f"{prefix} {name}": values for name, values in columns.items() if values}
    names = next(iter(known.values()), ())
    rows = [[name, *(values[name] for values in known.values())] for name in names]
    return Table([corner, *known], rows, name=file) if known else None


def _relations(result: Result) -> Section | None:
    if not result.relations:
        return None
    rows = [
        [
            name,
            other,
            crossing,
            task.blind.margin_loss[name],
            task.blind.random[other],
            task.blind.likeness[other],
        ]
        for name, task in result.tasks.items()
        if task.blind
        for other, crossing in task.blind.crossing.items()
        if other != name
    ]
    columns = [
        "aimed at",
        "other task",
        "crossing",
        "loss of own margin",
        "loss under random masks",
        "likeness of effects",
    ]
    pairs = [[*r.tasks, r.relation, r.dependent or ""] for r in result.relations]
    blind = (
        "Here the given masks stand in for blind knockouts."
        if result.masks_given
        else "A blind knockout takes its own task's margin without a look at any other."
    )
    return Section(
        "How the tasks relate",
        f"{blind} A margin is how far the right answer leads. A knockout's crossing is the share "
        "of its margin that another task loses, over the share that its own task loses. It crosses "
        f"if that is surely above {CROSSING}. Tasks are separate if neither knockout crosses, "
        "and nested if one does. If both do, they are overlapping where each task still has a "
        "knockout that spares the other, and otherwise shared. Likeness is near 1 if the same "
        "units carry both tasks, and near 0 if none do.",
        tables=[
            Table(
                ["task", "other task", "relation", "needs the other's units"],
                pairs,
                name="relations",
            ),
            Table(columns, rows, name="crossing"),
        ],
    )


def _reasons(result: Result) -> Section | None:
    rows = [[reason] for reason in result.reasons]
    table = Table(["what stands in the way of double"], rows, name="reasons")
    return Section("Every reason", tables=[table], folded=True) if rows else None


def _controls(result: Result) -> Section:
    controls = list(next(iter(result.tasks.values())).controls)
    rows = [
        [
            name,
            task.selectivity,
            *(task.controls[control].selectivity for control in controls),
            task.preference and task.preference.lasting,
            task.separable,
        ]
        for name, task in result.tasks.items()
    ]
    return Section(
        "Selectivity and controls",
        "Selectivity is the damage to the target minus the largest damage to another task. To be "
        f"separable, a task needs that interval to lie above {MIN_SELECTIVITY} and above each "
        f"control, and the interval of the damage to every other task below {MAX_COLLATERAL}. "
        f"{'Its blind knockout must not cross, either. ' * bool(result.relations)}"
        f"{' '.join(_CONTROLS[control] for control in controls)} "
        "Lasting damage is what is left once a shift of preference between recurring answers is "
        "undone; where it is n/a, too few answers recur for that check.",
        tables=[
            Table(
                ["knockout", "selectivity", *controls, "lasting damage", "separable"],
                rows,
                name="controls",
            )
        ],
    )


def _transfer(result: Result) -> Section | None:
    rows = [
        [name, found.items, found.intact, found.ablated, found.damage, found.margin_loss]
        for name, task in result.tasks.items()
        if (found := task.transfer)
    ]
    columns = ["knockout", "items", "intact accuracy", "without", "damage", "loss of margin"]
    text = (
        "The saved masks on other items of the same skills. A knockout that doesn't carry over "
        "removed something of its items, such as their words, and not the skill."
    )
    return Section("Transfer", text, tables=[Table(columns, rows)]) if rows else None


def _collateral(result: Result) -> Section | None:
    rows = [
        [name, found.intact, found.change, found.random]
        for name, task in result.tasks.items()
        if (found := task.collateral)
    ]
    table = Table(["knockout", "intact loss", "change", "change under random masks"], rows)
    text = "The mean loss on the general data, in nats, under each task's saved mask."
    return Section("Collateral damage", text, tables=[table]) if rows else None


def _ablations(result: Result) -> Section:
    rows = [
        [ablation, found.verdict, *found.selectivity.values()]
        for ablation, found in result.ablations.items()
    ]
    how = (
        " The rows after the first are for the saved masks, on the items that they never saw. "
        "They can confirm a separation, and say nothing else."
    )
    return Section(
        "Other ablations",
        f"{survival(result)} A removed unit can be set to its mean or to zero, given another "
        f"item's values, or given fresh random weights.{how if result.relations else ''}",
        tables=[
            Table(
                ["ablation", "verdict", *(f"selectivity, {n}" for n in result.tasks)],
                rows,
                name="ablations",
            )
        ],
    )
