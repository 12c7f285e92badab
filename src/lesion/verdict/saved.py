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
    """Each knockout, grown until the skill is gone on the folds that don't test the first."""
    rules, grows = experiment.rules, [s for s in skills if s.rank.sized and not s.rank.size]
    # For each set of units, how far it gets towards the nearer of the two aims.
    progress: dict[Skill, dict[Units, float]] = {skill: {} for skill in grows}
    for factor in _GROWTH:
        asks = {
            skill: Ask(skill, _grown(skill, factor), CURVE, stand_in=_held(skill))
            for skill, tried in progress.items()
            if max(tried.values(), default=0) < 1
        }
        experiment.measure("saved masks", asks.values())
        for skill, ask in asks.items():
            found = experiment[ask].among(skill.loaded.folds.fold != 0)
            damage, loss = skill.yardstick.damage(found), skill.yardstick.loss(found)
            shares = damage["mean"] / rules.knocks_out, loss["mean"] / rules.gone
            progress[skill][ask.units] = max(shares)

    def smallest(tried: dict[Units, float]) -> Units:
        """Where none gets there, a larger mask must gain much to be worth its other harms."""
        enough = 1 if (most := max(tried.values())) >= 1 else rules.knocks_out * most
        return next(units for units, done in tried.items() if done >= enough)

    return {s: smallest(progress[s]) if s in progress else s.knockout for s in skills}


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
