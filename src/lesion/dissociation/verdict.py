"""From each task's intervals and controls to a verdict, with its reasons."""

from typing import Literal

from lesion.runs.folder import Json

Verdict = Literal["double", "single", "none", "inconclusive"]

MIN_SELECTIVITY = 0.2
MAX_COLLATERAL = 0.4
MIN_DAMAGE = 0.2


def obstacles(name: str, task: Json) -> list[str]:
    """Why the task doesn't count as separable, with what would help. Empty if it does."""
    selectivity, own = task["selectivity"], task["damage"][name]
    if task["intact"]["low"] <= task["chance"]:
        return [f"On the test split the intact model isn't clearly above chance on {name}."]
    if own["mean"] <= MIN_DAMAGE:
        return [
            f"The search barely damaged {name} ({own['mean']:.2f}). More steps, more training "
            "items, other sites or another unit may help."
        ]

    found = []
    if selectivity["low"] <= MIN_SELECTIVITY:
        span = "The selectivity for {} lies between {low:.2f} and {high:.2f}".format(
            name, **selectivity
        )
        undecided = selectivity["high"] > MIN_SELECTIVITY
        found.append(
            f"{span}, on both sides of {MIN_SELECTIVITY}. More items would narrow it."
            if undecided
            else f"{span}, below {MIN_SELECTIVITY}."
        )
    else:
        found += [
            f"The {control} control ({outcome['selectivity']:.2f}) reaches the interval of the "
            f"selectivity for {name}, so the effect may come from the search and not the model."
            for control, outcome in task["controls"].items()
            if selectivity["low"] <= outcome["selectivity"]
        ]
    for other, harm in task["damage"].items():
        if other != name and harm["high"] >= MAX_COLLATERAL:
            advice = " More items would narrow it." if harm["mean"] < MAX_COLLATERAL else ""
            found.append(
                f"Knocking out {name} damages {other} by {harm['mean']:.2f}, and the interval "
                f"reaches {harm['high']:.2f}; the limit is {MAX_COLLATERAL}.{advice}"
            )
        elif other != name and not found and _survives_faintly(task, name, other):
            found.append(
                f"Without {name}, {other} survives only on margins that have all but vanished: "
                f"counted as ties, they make a damage of {task['firm_damage'][other]:.2f}."
            )
    return found


def _survives_faintly(task: Json, name: str, other: str) -> bool:
    firm = task["firm_damage"][other]
    return firm >= MAX_COLLATERAL or task["damage"][name]["low"] - firm <= MIN_SELECTIVITY


def preference_doubts(name: str, task: Json) -> list[str]:
    """Why a knockout of the task might only shift a preference between answers."""
    if task["answers_lie_one_way"]:
        return [
            f"The right answers of {name} lie one way, so a mere shift of preference would look "
            "like losing the skill. Add items on which its wrong answers are the right ones."
        ]
    shift = task["preference"]
    if (
        shift
        and not obstacles(name, task)
        and shift["lasting"] < min(MIN_DAMAGE, shift["damage"] / 2)
    ):
        return [
            f"The knockout of {name} mostly shifts a preference: only one direction falls, and "
            f"with the shift undone the damage drops from {shift['damage']:.2f} to "
            f"{shift['lasting']:.2f}. A larger size or another unit may remove the skill itself."
        ]
    return []


def decide(tasks: dict[str, Json], unit: str) -> tuple[Verdict, str, list[str]]:
    """The verdict, a plain sentence that says it, and the reasons behind it."""
    blocked = {name: obstacles(name, task) for name, task in tasks.items()}
    reasons = [reason for found in blocked.values() for reason in found]
    separable = [name for name, found in blocked.items() if not found]
    everything = _and(list(tasks))
    undecided = f"This run can't tell whether the model keeps {everything} in separate {unit}s."

    if doubts := [doubt for name in tasks for doubt in preference_doubts(name, tasks[name])]:
        return "inconclusive", undecided, doubts + reasons
    if len(separable) == len(tasks):
        sentence = (
            f"The model keeps {everything} in separate {unit}s: each can be knocked out while the "
            f"{'other survives' if len(tasks) == 2 else 'others survive'}."
        )
        return "double", sentence, []
    if separable:
        sentence = (
            f"Only {_and(separable)} could be knocked out selectively by removing {unit}s. "
            "A difference in difficulty can cause this, without any separate parts."
        )
        return "single", sentence, reasons
    if all(
        task["damage"][name]["low"] > MIN_DAMAGE and task["selectivity"]["high"] <= MIN_SELECTIVITY
        for name, task in tasks.items()
    ):
        sentence = (
            f"The search found no {unit}s that separate {everything}: what damages one damages "
            "another too. That doesn't prove that no separation exists."
        )
        return "none", sentence, reasons
    return "inconclusive", undecided, reasons


def _and(names: list[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
