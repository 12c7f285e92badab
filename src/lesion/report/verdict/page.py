"""The report of a verdict: what was found, and the evidence for it."""

from lesion.errors import listed
from lesion.report import sections
from lesion.report.page import Page, Section, Table
from lesion.report.sections import tabled
from lesion.report.verdict import details, figures
from lesion.report.verdict.text import as_text as as_text
from lesion.report.verdict.text import brief, disagreement, overview
from lesion.report.words import by_kind, noun, warnings_of
from lesion.results.verdict import Result


def page(result: Result) -> Page:
    parts = (
        *(_harm, details.places, _relations, _reasons, _curves, _first_choices),
        *(sections.items_seen, _carrying_over, details.leading_units, _stand_ins, _collateral),
        *(details.saved_masks, details.controls, details.overlap, details.flips, details.in_full),
        details.replicates,
    )
    points = {name: task.points or () for name, task in result.tasks.items()}
    shown = [*(part(result) for part in parts), sections.curve_table(points)]
    notes = [*filter(None, [disagreement(result)]), *warnings_of(result)]
    return sections.page_of(
        result, result.verdict, shown, _done(result), notes=notes, brief=brief(result)
    )


def _done(result: Result) -> str:
    sizes = listed([f"{task.knockout.size:,} for {name}" for name, task in result.tasks.items()])
    sentences = [
        f"The units to remove were given in advance ({sizes})."
        if result.masks_given
        else f"Each task had {result.settings.mask_seeds} replicates, and the saved masks have "
        f"these sizes: {sizes}.",
        "Damage is the share of the intact model's lead in accuracy over chance that a knockout "
        "takes away, and selectivity is the damage to its own task minus the largest to another.",
    ]
    if others := [kind for kind in result.ablations if kind != result.settings.ablation]:
        sentences.append(f"Masks were also scored under other ablations: {listed(others)}.")
    return " ".join(sentences)


def _harm(result: Result) -> Section:
    drawn = [figures.harm(result, "damage")]
    text = "A damage of 0 is none, and 1 is down to chance."
    if all(task.margin_loss for task in result.tasks.values()):
        drawn.insert(0, figures.harm(result, "loss of margin"))
        text = f"A loss of margin shows harm before any answer changes. {text}"
    over = "" if result.masks_given else " The figures are on held-out items, over all replicates."
    return Section(
        "What each knockout does",
        f"{text}{over} In the table, intact is the accuracy before any knockout.",
        drawn,
        [overview(result)],
    )


def _relations(result: Result) -> Section | None:
    pairs = [[*r.tasks, r.relation, r.dependent] for r in result.relations]
    rows = [
        [
            *(name, other, crossing, blind.margin_loss[name], blind.random[other]),
            *(blind.likeness[other], task.carries and task.carries.get(other)),
        ]
        for name, task in result.tasks.items()
        if (blind := task.blind)
        for other, crossing in blind.crossing.items()
        if other != name
    ]
    columns = ["aimed at", "other task", "crossing", "loss of own margin"]
    columns += ["loss under random masks", "likeness of effects", "regained by these units alone"]
    named = ["task", "other task", "relation", "needs the other's units"]
    return tabled(
        "How the tasks relate",
        "These knockouts never looked at another task. "
        * (not result.masks_given)
        + "A knockout's crossing is the share of its "
        "margin that another task loses, over the share that its own task loses. Likeness is near "
        "1 if the same units carry both tasks, and near 0 if none do. The paragraph at the end of "
        "this page has the rules that turn these into a relation.",
        Table(named, pairs, name="relations").without_blank_columns(),
        Table(columns, rows, name="crossing").without_blank_columns(),
    )


def _reasons(result: Result) -> Section | None:
    table = Table(
        ["what stands in the way of double"], [[r] for r in result.reasons], "", "reasons"
    )
    return tabled("Every reason", "", table, folded=True)


def _curves(result: Result) -> Section | None:
    tasks = {name: task for name, task in result.tasks.items() if task.points}
    if not tasks:
        if not all(task.knockout.curve for task in result.tasks.values()):
            return None
        text = "The saved masks' leading units alone, on few items, so the points are rough."
        return Section("Damage against size", text, [figures.damage_by_size(result)])
    sizes = {name: (task.needed_size, task.enough_size) for name, task in tasks.items()}
    mark = f"{rule.value:.0%}" if (rule := result.rules.get("enough")) else "most"
    rows = [
        [name, *(size or "not reached" for size in sizes[name]), by_kind(task.kinds) or None]
        for name, task in tasks.items()
    ]
    units = f"{noun(result.settings.unit)}s"
    columns = ["task", f"{units} that take {mark}", f"that regain {mark}", "where its effect lies"]
    return Section(
        "Needed, and enough",
        f"{sections.CURVES} A dashed line shows where a curve reaches {mark} of the margin.",
        [sections.curves(result, {name: task.points or () for name, task in tasks.items()}, sizes)],
        [Table(columns, rows, name="sizes").without_blank_columns()],
    )


def _first_choices(result: Result) -> Section | None:
    found = [
        (name, other, choice)
        for name, task in result.tasks.items()
        for other, choice in (task.first_choice or {}).items()
    ]
    rates = [[name, other, c.items, c.intact, c.ablated] for name, other, c in found]
    said = [
        [name, other, one.text, *map(repr, (one.right, one.intact, one.ablated))]
        for name, other, choice in found
        if other == name or len(result.tasks) <= sections.FEW_TASKS
        for one in choice.examples
    ]
    return tabled(
        "What the damaged model says",
        "A model can prefer the right answer to the wrong one and still say something else. This "
        "is how often its first choice, of the whole vocabulary, is right on held-out items.",
        Table(["knockout", "task", "items", "intact", "without"], rates, name="first-choices"),
        Table(["knockout", "task", "item", "right", "intact", "without"], said, name="said"),
    )


def _carrying_over(result: Result) -> Section | None:
    wordings = [
        [name, task.margin_loss[name], task.unseen_wording]
        for name, task in result.tasks.items()
        if task.unseen_wording and task.margin_loss
    ]
    others = [
        [name, found.items, found.intact, found.ablated, found.damage, found.margin_loss]
        for name, task in result.tasks.items()
        if (found := task.transfer)
    ]
    columns = ["knockout", "other items", "intact accuracy", "without", "damage", "loss of margin"]
    return tabled(
        "Other wordings and other items",
        "A knockout that doesn't carry over removed something of its items, such as their words, "
        "and not the skill.",
        Table(["knockout", "loss of margin", "in an unseen wording"], wordings, name="wordings"),
        Table(columns, others, name="transfer"),
    )


def _collateral(result: Result) -> Section | None:
    rows = [
        [name, found.intact, found.change, found.random]
        for name, task in result.tasks.items()
        if (found := task.collateral)
    ]
    table = Table(["knockout", "intact loss", "change", "change under random masks"], rows)
    text = "The mean loss on the general data, in nats, under each task's saved mask."
    return tabled("Collateral damage", text, table)


def _stand_ins(result: Result) -> Section | None:
    rows = [
        [kind, under.verdict, name, under.margin_loss and under.margin_loss[name], selectivity]
        for kind, under in result.ablations.items()
        for name, selectivity in under.selectivity.items()
    ]
    columns = ["ablation", "verdict", "knockout", "loss of own margin", "selectivity"]
    return tabled(
        "Other stand-ins",
        f"The verdict is for {result.settings.ablation} ablation. These are the same units with "
        "something else in their place.",
        Table(columns, rows, name="ablations").without_blank_columns(),
    )
