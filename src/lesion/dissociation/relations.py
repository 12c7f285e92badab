"""From each task's intervals and controls to the relations and the verdict, with their reasons.

Everything rests on one question, asked of each ordered pair: does knocking out one task spare the
other, or cross over to it? So a relation and the verdict can't contradict each other.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import combinations
from typing import Literal

from lesion.results.records import Relation, RelationName, TaskResult, Verdict
from lesion.stats.bootstrap import Interval

MIN_SELECTIVITY = 0.2
MAX_COLLATERAL = 0.4
MIN_DAMAGE = 0.2
MAX_MARGIN_LOSS = 0.5
# A blind knockout crosses if another task loses this share of the margin that its target loses.
CROSSING = 0.25

# Cosines between the effects on two tasks.
_UNLIKE, _ALIKE = 0.3, 0.8
# Needing more than this many times the items is no advice.
_WITHIN_REACH = 20


@dataclass(frozen=True)
class Link:
    """What knocking out one task does to another, and why that isn't "spares"."""

    state: Literal["spares", "crosses", "unclear"]
    reasons: Sequence[str] = ()


@dataclass(frozen=True)
class Decision:
    verdict: Verdict
    sentence: str
    reasons: list[str]
    relations: list[Relation]
    separable: list[str]


def decide(
    names: Sequence[str], tasks: Mapping[str, TaskResult], unit: str, given: bool
) -> Decision:
    """`tasks` has those of `names` with a knockout. `given` masks came from no search of ours."""
    links = {(a, b): _link(a, b, tasks.get(a), given) for a in names for b in names if a != b}
    relations = [_relation(a, b, links, tasks, unit, given) for a, b in combinations(names, 2)]
    separable = [a for a in names if all(links[a, b].state == "spares" for b in names if b != a)]
    # Beside a task that is in doubt, "only this one" would be a guess. Not so if it has no mask.
    in_doubt = {name for r in relations if r.relation == "unclear" for name in r.tasks}
    verdict: Verdict = "inconclusive"
    if len(separable) == len(names):
        verdict = "double"
    elif separable and (given or not in_doubt.issuperset(separable)):
        verdict = "single"
    elif all(relation.relation == "shared" for relation in relations):
        verdict = "none"
    reasons = list(dict.fromkeys(reason for r in relations for reason in r.reasons))
    if given and verdict == "single" and in_doubt:
        spared = listed([name for name in names if name not in separable])
        sentence = f"Removing the given {unit}s knocks out {listed(separable)} and spares {spared}."
    else:
        sentence = _in_one_sentence(names, relations, unit)
    return Decision(verdict, sentence, reasons, relations, separable)


def _link(name: str, other: str, task: TaskResult | None, given: bool) -> Link:
    if task is None or task.blind is None:
        return Link("unclear", [f"No mask was given for {name}, so its side is not tested."])
    if task.answers_lie_one_way:
        reason = (
            f"The right answers of {name} lie one way, so a mere shift of preference would look "
            "like losing the skill. Add items on which its wrong answers are the right ones."
        )
        return Link("unclear", [reason])
    blind = task.blind
    own, lost, crossing = blind.margin_loss[name], blind.margin_loss[other], blind.crossing[other]
    if own["low"] <= MIN_DAMAGE:
        return Link("unclear", [_barely_damaged(name, own["mean"])])
    takes = (
        f"A knockout aimed at {name} alone takes {crossing['mean']:.2f} as much of the margin of "
        f"{other} ({crossing['low']:.2f} to {crossing['high']:.2f})"
    )
    if crossing["high"] < CROSSING:
        reasons = _obstacles(name, other, task)
        return Link("unclear" if reasons else "spares", reasons)
    if crossing["low"] <= CROSSING:
        advice = _more_items(crossing, CROSSING, task)
        return Link("unclear", [f"{takes}, on both sides of the limit of {CROSSING}. {advice}"])
    # Any large mask harms everything. That shows sharing only if the same units carry both tasks.
    if lost["low"] <= blind.random[other] and (given or blind.likeness[other] < _ALIKE):
        reason = (
            f"{takes}, but so do random masks of its size. A finer unit or more sites may help."
        )
        return Link("unclear", [reason])
    return Link("crosses", [f"{takes}."])


def _obstacles(name: str, other: str, task: TaskResult) -> list[str]:
    """Why the task's own knockouts don't count as sparing `other`. Empty if they do."""
    own, harm, firm = task.damage[name], task.damage[other], task.firm_damage[other]
    if task.intact["low"] <= task.chance:
        return [f"The intact model isn't clearly above chance on {name}. Try easier items."]
    if own["mean"] <= MIN_DAMAGE:
        return [_barely_damaged(name, own["mean"])]
    if harm["high"] >= MAX_COLLATERAL:
        advice = _more_items(harm, MAX_COLLATERAL, task) if harm["mean"] < MAX_COLLATERAL else ""
        return [
            f"Knocking out {name} damages {other} by {harm['mean']:.2f}, and the interval reaches "
            f"{harm['high']:.2f}; the limit is {MAX_COLLATERAL}. {advice}".strip()
        ]
    if (least := _least_selectivity(task, name, other)) <= MIN_SELECTIVITY:
        return [
            f"The selectivity for {name} may be as low as {least:.2f}, and must be above "
            f"{MIN_SELECTIVITY}. {_more_items(task.selectivity, MIN_SELECTIVITY, task)}"
        ]
    if task.preference and least - task.preference.explained <= MIN_SELECTIVITY:
        return [
            f"The knockout of {name} largely shifts a preference: with the shift undone the damage "
            f"drops from {task.preference.damage:.2f} to {task.preference.lasting:.2f}. A larger "
            "size or another unit may remove the skill itself."
        ]
    if firm >= MAX_COLLATERAL or own["low"] - firm <= MIN_SELECTIVITY:
        return [
            f"Without {name}, {other} survives only on margins that have all but vanished: "
            f"counted as ties, they make a damage of {firm:.2f}."
        ]
    return [
        f"The {control} control ({outcome.selectivity:.2f}) reaches the interval of the "
        f"selectivity for {name}, so the effect may come from the search and not the model."
        for control, outcome in task.controls.items()
        if least <= outcome.selectivity
    ]


def _likeness(task: TaskResult, other: str) -> float:
    assert task.blind is not None
    return task.blind.likeness[other]


def _least_selectivity(task: TaskResult, name: str, other: str) -> float:
    """The stored selectivity is against the worst hit of all tasks, which may be a third."""
    worst = max(found["mean"] for key, found in task.damage.items() if key != name)
    return task.selectivity["low"] + worst - task.damage[other]["mean"]


def _relation(
    a: str,
    b: str,
    links: Mapping[tuple[str, str], Link],
    tasks: Mapping[str, TaskResult],
    unit: str,
    given: bool,
) -> Relation:
    reasons = [*links[a, b].reasons, *links[b, a].reasons]

    def found(relation: RelationName, sentence: str, dependent: str | None = None) -> Relation:
        return Relation(
            tasks=[a, b], relation=relation, sentence=sentence, dependent=dependent, reasons=reasons
        )

    match links[a, b].state, links[b, a].state:
        case "spares", "spares":
            return found(
                "separate",
                f"The model keeps {a} and {b} in separate {unit}s: each can be knocked out while "
                "the other survives.",
            )
        case ("crosses", "spares") | ("spares", "crosses"):
            base, dependent = (a, b) if links[a, b].state == "crosses" else (b, a)
            return found(
                "nested",
                f"{a} and {b} are nested: {dependent} needs the {unit}s of {base} as well as its "
                f"own, while {base} survives without those of {dependent}.",
                dependent,
            )
        case "crosses", "crosses" if given:
            reasons.append("Each mask harms both tasks. Only a search can tell if any would not.")
        case "crosses", "crosses":
            if not (alike := (likeness := _likeness(tasks[a], b)) >= _UNLIKE):
                reasons.append(
                    f"Yet the {unit}s' effects on {a} and on {b} are unlike ({likeness:z.2f}), so "
                    "what they share may be machinery that every task needs, and not one skill."
                )
            if failures := _failure_to_spare(a, b, tasks[a]) + _failure_to_spare(b, a, tasks[b]):
                reasons += failures
                return found(
                    "shared",
                    f"{a} and {b} run on shared {unit}s{', as one skill would' * alike}: knocking "
                    "out either harms both, and the search couldn't give each a part of its own.",
                )
            if (
                min(_least_selectivity(tasks[a], a, b), _least_selectivity(tasks[b], b, a))
                > MIN_SELECTIVITY
            ):
                return found(
                    "overlapping",
                    f"{a} and {b} are overlapping: they rest on the same {unit}s, though each "
                    f"also has some of its own{', as one skill may for its words' * alike}.",
                )
            reasons += [*_obstacles(a, b, tasks[a]), *_obstacles(b, a, tasks[b])]
            return found(
                "unclear",
                f"{a} and {b} rest on the same {unit}s, but it is unclear whether each also has "
                "some of its own.",
            )
    return found(
        "unclear", f"It is unclear whether the model keeps {a} and {b} in separate {unit}s."
    )


def _failure_to_spare(name: str, other: str, task: TaskResult) -> list[str]:
    """How the search for a sparing knockout failed. Empty if it didn't, or only lacked items."""
    assert task.margin_loss is not None
    firm, loss = task.firm_damage[other], task.margin_loss[other]["mean"]
    own = task.damage[name]["mean"] - (task.preference.explained if task.preference else 0)
    best = f"The best knockout of {name} that tried to spare {other}"
    if firm >= MAX_COLLATERAL:
        return [f"{best} still does it a damage of {firm:.2f}."]
    if loss >= MAX_MARGIN_LOSS:
        return [f"{best} still takes {loss:.2f} of its margin, even where answers stay right."]
    if (lead := own - task.damage[other]["mean"]) <= MIN_SELECTIVITY:
        return [f"{best} has a selectivity of only {lead:z.2f}, leaving out shifts of preference."]
    return []


def _barely_damaged(name: str, damage: float) -> str:
    return (
        f"The knockout did no sure damage to {name} ({damage:.2f}). More items, other sites or "
        "another unit may help."
    )


def _more_items(found: Interval, limit: float, task: TaskResult) -> str:
    """An interval narrows with the root of the number of groups: more of the same won't help."""
    reach = max(found["high"] - found["mean"], found["mean"] - found["low"])
    times = 1.5 * (reach / (abs(found["mean"] - limit) or 1e-9)) ** 2
    if times > _WITHIN_REACH:
        return f"It lies so near the limit that {_WITHIN_REACH} times the items may not settle it."
    items, groups = task.items["test"], task.groups["test"]
    needed = math.ceil(times * items / 100) * 100
    spread = f", in {math.ceil(needed * groups / items):,} groups," * (groups < items)
    return f"About {needed:,} items a task{spread} would settle it."


def _in_one_sentence(names: Sequence[str], relations: list[Relation], unit: str) -> str:
    kinds = [relation.relation for relation in relations]
    if len(relations) == 1:
        return relations[0].sentence
    if set(kinds) == {"separate"}:
        return (
            f"The model keeps {listed(names)} in separate {unit}s: each can be knocked out while "
            "the others survive."
        )
    counts = listed([f"{kinds.count(kind)} {kind}" for kind in dict.fromkeys(kinds)])
    return f"By their {unit}s, the {len(kinds)} pairs of tasks are: {counts}."


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
