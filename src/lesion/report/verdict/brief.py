"""The first screen of a dissociation's report, for a reader who hasn't opened the docs."""

from collections.abc import Iterator

from lesion.report.thresholds import MIN_SELECTIVITY, listed
from lesion.report.verdict.text import survival
from lesion.results.records import TaskResult
from lesion.results.verdict import Result

# With more tasks or reasons than these, the tables further down take over.
_TASKS_TOLD, _REASONS_TOLD = 3, 3
_UNITS_NAMED = 5

_VERDICTS = {
    "double": "“Double” means that every task has a knockout that spares the others: a double "
    "dissociation. The tasks may still share much else.",
    "single": "“Single” means that some tasks, but not all, pass every test of having parts of "
    "their own. That alone is weak evidence, since a harder task breaks first.",
    "none": "“None” means that no knockout was found that breaks one task and spares the others. "
    "That doesn't prove that there is none.",
    "inconclusive": "“Inconclusive” means that the run shows neither that the tasks have parts of "
    "their own, nor that they are one skill.",
}


def brief(result: Result) -> dict[str, list[str]]:
    answers = {
        "What was found": [*_found(result)],
        "How sure it is": [*_certainty(result)],
        "Why not double": [*_obstacles(result)],
        "What to do next": [*_next_steps(result)],
    }
    return {question: answer for question, answer in answers.items() if answer}


def _found(result: Result) -> Iterator[str]:
    unit = result.settings.unit
    how = "setting them to zero" if result.settings.ablation == "zero" else "fixing their output"
    which = f"the {unit}s that you gave" if result.masks_given else f"{unit}s that one task needs"
    mean = " at its mean" * (result.settings.ablation == "mean")
    yield f"A knockout removes {which}, by {how}{mean}. {_VERDICTS[result.verdict]}"
    if len(result.tasks) <= _TASKS_TOLD:
        yield from (_knockout(result, name, task) for name, task in result.tasks.items())


def _knockout(result: Result, name: str, task: TaskResult) -> str:
    def change(of: str) -> str:
        known = result.baselines.get(of)
        before = known.accuracy if known else result.tasks[of].intact
        return f"from {before['mean']:.2f} to {task.ablated_accuracy[of]:.2f}"

    low, high = (pick(replicate.size for replicate in task.seeds) for pick in (min, max))
    size = f"{low:,}" if low == high else f"{low:,} to {high:,}"
    worst = max((n for n in task.damage if n != name), key=lambda n: task.damage[n]["mean"])
    labels = result.units["label"][result.units["task"] == name]
    such = "such as " * (len(labels) > _UNITS_NAMED or len(task.seeds) > 1)
    return (
        f"Without {size} of the {sum(result.sites.values()):,} {result.settings.unit}s "
        f"({such}{', '.join(labels[:_UNITS_NAMED])}), accuracy on {name} goes {change(name)}, "
        f"where chance is {task.chance:.2f}. On {worst}"
        f"{', the worst hit of the others,' * (len(result.names) > 2)} it goes {change(worst)}."
    )


def _certainty(result: Result) -> Iterator[str]:
    tasks = result.tasks
    if len(tasks) <= _TASKS_TOLD:
        lead, told = "It is", list(tasks)
    else:
        lead, told = "The lowest is", [min(tasks, key=lambda name: tasks[name].selectivity["low"])]
    figures = [
        "{mean:z.2f} ({low:z.2f} to {high:z.2f})".format(**tasks[name].selectivity) + f" for {name}"
        for name in told
    ]
    random = max(task.controls["random"].selectivity for task in tasks.values())
    yield (
        "Damage is the share of a task's lead over chance that is lost. Selectivity is a "
        "knockout's damage to its own task minus the most to another: 1 is perfect, and its 95% "
        f"interval must lie above {MIN_SELECTIVITY}. {lead} {listed(figures)}. Removing as many "
        f"{result.settings.unit}s at random gives at most {random:z.2f}."
    )
    if result.masks_given:
        tested = f"{len(result.items):,} items"
    else:
        count = sum(task.items["test"] for task in tasks.values())
        tested = f"{count:,} items, each tested with knockouts that were found without it"
    yield f"This rests on {tested}, and speaks of this one model. {survival(result)}"


def _obstacles(result: Result) -> Iterator[str]:
    reasons = result.reasons[:_REASONS_TOLD]
    yield from reasons
    if any("margin" in reason for reason in reasons):
        blind = (
            " A knockout that is aimed at one task alone never looks at the others, while those "
            "above try to spare them."
        )
        margin = "A margin is how far the right answer leads. It shows harm before answers change."
        yield margin + blind * (bool(result.relations) and not result.masks_given)
    if more := len(result.reasons) - len(reasons):
        yield f"“Every reason” below has {more} more."


def _next_steps(result: Result) -> Iterator[str]:
    def option(name: str) -> str:
        return f"`--{name}`" if "source" in result.provenance else f"`{name}=`"

    relations = {relation.relation for relation in result.relations}
    if not relations:
        yield (
            "The first release made this run. Its protocol can take one skill's different words "
            "for different skills, so run it again before you rely on it."
        )
        return
    if len(result.tasks) < len(result.names):
        yield "To learn how the tasks relate, give each one a mask, or search for them all."
    elif "unclear" in relations:
        yield "The reasons above say what stands in the way. More items narrow the intervals."
    if relations & {"shared", "overlapping"}:
        yield (
            f"Try neurons, with {option('unit')}. Tasks that share larger parts may differ there."
            if result.settings.unit in ("head", "expert")
            else "Add a task that surely is another skill, to see that this search can spare one."
        )
    if result.verdict in ("double", "single") and not any(
        t.transfer for t in result.tasks.values()
    ):
        yield (
            "Check that a knockout removes the skill and not just these items' words: give other "
            f"items of the same skill with {option('transfer')}."
        )
    if not result.masks_given:
        yield f"Run again with another {option('seed')}, and see what holds with `lesion compare`."
