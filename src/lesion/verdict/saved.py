"""The masks that are saved. Users apply them without twins, and expect the skill to be gone."""

from collections.abc import Sequence

import numpy as np

from lesion.experiment.cell import Units
from lesion.experiment.experiment import CURVE, Ask, Experiment
from lesion.experiment.skill import Skill
from lesion.results.settings import StandIn

_GROWTH = (1, 2, 4, 8, 16, 64)
# The units beyond this share of a task's summed effect are noise, and may serve other tasks.
_NEARLY_ALL = 0.99


def saved_units(experiment: Experiment, skills: Sequence[Skill]) -> dict[Skill, Units]:
    """Each knockout, grown until the task is near chance on the folds that don't test the first."""
    aim, grows = (
        experiment.rules.knocks_out,
        [s for s in skills if s.rank.sized and not s.rank.size],
    )
    damage: dict[Skill, dict[Units, float]] = {skill: {} for skill in grows}
    for factor in _GROWTH:
        asks = {
            skill: Ask(skill, _grown(skill, factor), CURVE, stand_in=_held(skill))
            for skill, tried in damage.items()
            if max(tried.values(), default=0) < aim
        }
        experiment.measure("saved masks", asks.values())
        for skill, ask in asks.items():
            found = experiment[ask].among(skill.loaded.folds.fold != 0)
            damage[skill][ask.units] = skill.yardstick.damage(found)["mean"]

    def smallest(tried: dict[Units, float]) -> Units:
        """Where none gets there, a larger mask must gain much to be worth its other harms."""
        enough = aim if (most := max(tried.values())) >= aim else aim * most
        return next(units for units, done in tried.items() if done >= enough)

    return {s: smallest(damage[s]) if s in damage else s.knockout for s in skills}


def _held(skill: Skill) -> StandIn:
    return "zero" if skill.surveyed.stand_in == "zero" else "mean"


def _grown(skill: Skill, factor: int) -> Units:
    """Without the units that serve a start token, which a mean would change."""
    barred, by_fold = skill.survey.barred(skill.workspace), []
    for fold, size in enumerate(skill.knockout.sizes):
        gathered = skill.ranking.gathered(fold)
        useful = 1 + np.searchsorted(gathered, _NEARLY_ALL * gathered[-1])
        units = skill.ranking.orders[fold][: max(size, min(factor * size, useful))]
        kept = units[~np.isin(units, barred)]
        by_fold.append(kept if len(kept) else units)
    return Units.of(by_fold)
