"""The cells of one skill's knockout: on its own task, at random, and over size."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import get_args

import numpy as np

from lesion.experiment.experiment import BOTH_LOOKS, CURVE, Ask, Experiment
from lesion.experiment.judge import over
from lesion.experiment.procedure import PROCEDURE
from lesion.experiment.skill import Skill
from lesion.results.cells import Action, Cell
from lesion.scoring.choices import Choices
from lesion.stats.intervals import spelled

# In each fold. With few heads, a single draw may take anything from nothing to half of a margin.
_RANDOM_DRAWS = 8


def measure_own(experiment: Experiment, names: Iterable[str]) -> dict[str, str | None]:
    """Each knockout on its own task. Returns, for each, why it can show nothing, if so."""
    rules = experiment.rules
    asks = [on(experiment, name, name) for name in names]
    cells = experiment.measure("knockouts", asks)
    again = (
        a for a, c in zip(asks, cells, strict=True) if over(c.lost, rules.matters, rules) is None
    )
    experiment.measure("knockouts", (ask._replace(stretches=BOTH_LOOKS) for ask in again))
    return {ask.cell.task: flaw(experiment, experiment.cells[ask.cell]) for ask in asks}


def on(experiment: Experiment, name: str, task: str) -> Ask:
    """One skill's knockout on a `task`."""
    return Ask(Cell(name, task), experiment.rankings[name].knockout, first_choices=True)


def flaw(experiment: Experiment, own: Cell) -> str | None:
    if experiment.surveyed[own.task].one_way:
        return lies_one_way(experiment.skills[own.task])
    if not over(own.lost, experiment.rules.matters, experiment.rules):
        return (
            f"The knockout of {own.task} does no sure damage to it on unseen items: it takes "
            f"{spelled(own.lost)} of its margin. Try more items, other sites or another unit."
        )
    return None


def lies_one_way(skill: Skill) -> str:
    task, advice = skill.tasks[0], "Add items in which its wrong answers are right"
    if isinstance(task, Choices) and task.items[0].prompt:
        advice += ", or a column `twin` with a like prompt after which they are"
    elif isinstance(task, Choices):
        advice += ", or write a good_prompt, a bad_prompt and a continuation that fits the first"
    return (
        f"The right answers of {skill.name} lie one way, so a mere shift of preference looks like "
        f"losing the skill. {advice}."
    )


def at_random(experiment: Experiment, ask: Ask) -> Ask:
    """The control of a cell: as many units of each site, drawn afresh for every few items."""
    draws = _RANDOM_DRAWS * experiment.settings.mask_seeds // len(ask.units.sets)
    units = ask.units.at_random(experiment.layout, draws, experiment.settings.seed)
    return Ask(replace(ask.cell, random=True), units, CURVE, ask.share_of)


def put_back(ask: Ask) -> Ask:
    """The same units alone, with all others taken out."""
    return Ask(replace(ask.cell, action="back"), ask.units, CURVE)


def in_unseen_wordings(experiment: Experiment, name: str) -> Iterator[Ask]:
    """A skill's knockout as ranked without each item's wording, if it has several."""
    if experiment.skills[name].wording.any():
        units = experiment.rankings[name].from_other_wordings
        yield Ask(Cell(name, name, "unseen"), units, BOTH_LOOKS)


def measure_curves(experiment: Experiment, names: Iterable[str]) -> None:
    """Necessity and sufficiency over size. The ranking's own trial has measured one of the two."""
    asks = []
    for name in names:
        for size, margins in experiment.curves[name].items():
            experiment.note(_at_size(experiment, name, size)[0], margins)
        asks += rest_of_curves(experiment, name)
    experiment.measure("curves", asks)


def rest_of_curves(experiment: Experiment, name: str) -> list[Ask]:
    """With random units at the largest size, where they do most."""
    points = [_at_size(experiment, name, size) for size in experiment.curves[name]]
    return [*(other for _, other in points), *(at_random(experiment, ask) for ask in points[-1])]


def _at_size(experiment: Experiment, name: str, size: int) -> list[Ask]:
    """Both curves' points. The first is that of the run's objective."""
    actions, units = get_args(Action), experiment.rankings[name].top(size)
    return [
        Ask(Cell(name, name, "curve", action=action, size=size), units, CURVE)
        for action in (actions if experiment.settings.objective == "knockout" else actions[::-1])
    ]


def sizes_reaching(experiment: Experiment, name: str) -> tuple[int | None, int | None]:
    """The sizes at which a skill's necessity and its sufficiency are enough, if they get there."""
    sizes = list(experiment.curves[name])
    out, back = (
        [experiment.cells[Cell(name, name, "curve", action=action, size=size)] for size in sizes]
        for action in get_args(Action)
    )
    return (
        size_reaching(PROCEDURE.enough, sizes, [min(1, cell.lost["mean"]) for cell in out]),
        size_reaching(PROCEDURE.enough, sizes, [cell.regained["mean"] for cell in back]),
    )


def size_reaching(level: float, sizes: Sequence[int], shares: Sequence[float]) -> int | None:
    """The first size within `1 - level` of the whole margin, so that no overshoot counts.

    >>> size_reaching(0.8, [4, 16, 64], [0.6, 1.0, 2.5]), size_reaching(0.8, [4, 16], [0.6, 2.5])
    (8, None)
    """
    at = next((at for at, share in enumerate(shares) if level <= share <= 2 - level), None)
    if not at or shares[at - 1] > level:
        return None if at is None else sizes[at]
    between = np.interp(level, shares[at - 1 : at + 1], np.log(sizes[at - 1 : at + 1]))
    return round(np.exp(between))
