"""A lesion that lives in the weights: a gain for each of a skill's units, fitted to remove it."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import pairwise
from typing import Any, NamedTuple, Self

import numpy as np
import torch
from pydantic import Field
from scipy.optimize import brentq
from torch import Tensor, nn

from lesion.experiment.measures import Margins
from lesion.experiment.procedure import Stated, stated
from lesion.experiment.skill import Skill
from lesion.experiment.survey import Survey, Surveyed
from lesion.patching.aims import Aim, Batches, Forget, Match, Steady, outputs_during, unread_outputs
from lesion.patching.fit import Fit
from lesion.runs.folder import digest
from lesion.runs.trials import Trial, Workspace
from lesion.scoring.general import plain_text
from lesion.scoring.pool import credit
from lesion.scoring.text import Text
from lesion.units.apply import masked
from lesion.units.gating import gated
from lesion.units.mask import Mask
from lesion.units.state import frozen
from lesion.value import Value

# Of each skill.
_MOST_ITEMS = 360
# The rate is this over the square root of the steps.
_RATE, _DAMPING = 2, 0.05
_STRONGER, _WEAKER = (1.2, 1.5, 2), (0.8, 0.5, 0)
# The accuracy to aim at, and how nearly. Unseen items lose a little less than fitted ones.
_OF_CHANCE, _NEAR = 0.94, 0.04


class Fitting(Stated):
    fit_steps: int = stated(
        30,
        "A saved mask multiplies the outgoing weights of each of a task's best units by a gain. "
        "The gains are fitted in {} steps of Adam, without the first fold, so that an item's "
        "margin equals that on its twin, or else zero.",
    )
    step_items: int = stated(12, "A step takes {} items of each skill.")
    step_passages: int = stated(2, "Of any text, it takes {} of the passages.")
    evenness: float = stated(
        1, "Between two answers, a liking for one costs {} times as much as the skill does."
    )
    steadiness: float = stated(
        15,
        "A change in a language model's last hidden state on plain text, or in a classifier's "
        "other outputs, costs {} times its share of their variance.",
    )
    keeping: float = stated(
        5, "A change in the margins of a skill that is to be kept costs {} times as much."
    )
    strength_items: int = stated(
        96, "All gains' changes are then scaled alike, until the task is at chance on {} items."
    )
    harder: float = stated(
        5,
        "Failing that, it is fitted again up to twice, with {} times the weight on the skill.",
    )


FITTING = Fitting()
# A verdict fits a mask for each task, and says nothing of how little harm is possible.
QUICK_FITTING = Fitting(fit_steps=8, step_items=16, step_passages=1)


class Lesion(NamedTuple):
    """A `mask` that was fitted with the skill's weight times `push`, and the `lead` it leaves."""

    mask: Mask
    push: float
    lead: float


@dataclass(frozen=True)
class Removal:
    """How a skill is taken to chance, while the other `aims` are harmed least."""

    skill: Skill
    surveyed: Surveyed
    aims: Sequence[Aim]
    fitting: Fitting = FITTING

    def lesion(self, units: Mask, label: str | None = None) -> Lesion:
        """With the least push that takes the skill to chance, or else the nearest to that."""
        tried = []
        for push in (1, self.fitting.harder, self.fitting.harder**2):
            tried.append(self.pushed(units, push, label))
            if tried[-1].lead == 0:
                break
        return min(tried, key=lambda lesion: abs(lesion.lead))

    def pushed(self, units: Mask, push: float, label: str | None = None) -> Lesion:
        """A push also starts from lower gains, since at 1 a saturated skill has no gradient."""
        skill, applied = self.skill, _applying(self.skill.model, units)
        aims = [_forgetting(skill, self.surveyed, push, self.fitting), *self.aims]
        steps = self.fitting.fit_steps
        fit = Fit(units.removed, applied, steps, _RATE / steps**0.5, _DAMPING, 1 / push)
        change = fit.to(skill.model, aims, skill.dealing.seed, label) - 1
        rows = to_fit(skill, skill.rows)[-self.fitting.strength_items :]
        weight, chance = skill.balance.within(rows).weight[rows], skill.balance.chance[rows]

        @cache
        def lead(strength: float) -> float:
            with frozen(skill.model), applied(1 + strength * change):
                margins = skill.score(skill.model, rows)[rows]
            left = float(np.average(credit(margins, chance) - _OF_CHANCE * chance, weights=weight))
            return left if abs(left) > _NEAR else 0

        strength = _nearest_zero(lead)
        return Lesion(units.with_gains(1 + strength * change), push, lead(strength))


def to_fit(skill: Skill, rows: np.ndarray) -> np.ndarray:
    """Those outside the first fold, which is held out."""
    return rows[skill.fold[rows] != 0]


def keeping(skill: Skill) -> Aim:
    rows = to_fit(skill, skill.rows)[:_MOST_ITEMS]
    with frozen(skill.model):
        intact = skill.score(skill.model, rows)
    return Match(skill, Batches(rows, FITTING.step_items), intact, FITTING.keeping)


def steadying(model: nn.Module, general: Any, rows: np.ndarray, fitting: Fitting = FITTING) -> Aim:
    """`general` is a `Text`, or other data whose `losses` run the model."""
    if isinstance(general, Text):
        return Steady(
            model, general.states, Batches(rows, fitting.step_passages), fitting.steadiness
        )
    outputs = partial(outputs_during, general.losses)
    return Steady(model, outputs, Batches(rows, fitting.step_items), fitting.steadiness)


def general_ability(skill: Skill, fitting: Fitting = FITTING) -> Iterator[Aim]:
    """What can be protected with no data but the skill's own."""
    model, task = skill.model, skill.tasks[0]
    if text := plain_text(model, task, held_out=False):
        yield steadying(model, text, np.arange(len(text)), fitting)
        return
    rows = to_fit(skill, skill.rows)
    with frozen(model):
        others = unread_outputs(task.margins, model, rows[: 4 * fitting.step_items].tolist())

    def outputs(model: nn.Module, rows: Sequence[int]) -> Tensor:
        return outputs_during(task.margins, model, rows)[:, others]

    if len(others):
        yield Steady(model, outputs, Batches(rows, fitting.step_items), fitting.steadiness)


class Held(Value):
    """A `mask` as a trial's field."""

    checksum: str
    mask: Any = Field(exclude=True)

    @classmethod
    def of(cls, mask: Mask) -> Self:
        return cls(checksum=digest(bytes(mask).hex()), mask=mask)


class FitGains(Trial[list[float]]):
    """A skill's lesion. It sees no other skill, so what it spares is a finding."""

    survey: Survey
    units: Held

    def run(self, workspace: Workspace) -> list[float]:
        skill, surveyed = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        aims = list(general_ability(skill, QUICK_FITTING))
        mask = Removal(skill, surveyed, aims, QUICK_FITTING).lesion(self.units.mask).mask
        return mask.factors[mask.removed_indices].tolist()


class ScoreMasked(Trial[Margins]):
    """One `stretch` of a skill's items, or one `fold` of it, under a mask as a user applies it."""

    survey: Survey
    held: Held
    stretch: int
    fold: int | None = None

    def run(self, workspace: Workspace) -> Margins:
        skill, surveyed = self.survey.skill.load(workspace.device), workspace.result(self.survey)
        rows = surveyed.stretches[self.stretch]
        rows = rows if self.fold is None else rows[skill.fold[rows] == self.fold]
        with frozen(skill.model), masked(skill.model, self.held.mask):
            margins = torch.from_numpy(skill.score(skill.model, rows)[rows])
        return Margins.of(rows, margins, torch.full((len(rows),), surveyed.held_floor))


def _applying(model: nn.Module, units: Mask) -> Callable[[Tensor], AbstractContextManager[None]]:
    """Only the sites with gains are gated, so that no gradient goes further back than it must."""
    sites = tuple(site for site in units.layout.sites if not units[site.name].all())
    kept = torch.cat([units[site.name].flatten() for site in sites])

    def applied(gains: Tensor) -> AbstractContextManager[None]:
        gates = kept.to(gains).masked_scatter(~kept.to(gains.device), gains)
        return gated(model, replace(units.layout, sites=sites), gates)

    return applied


def _forgetting(skill: Skill, surveyed: Surveyed, push: float, fitting: Fitting) -> Aim:
    rows = to_fit(skill, np.array(surveyed.rows))[:_MOST_ITEMS]
    seen = surveyed.twins or surveyed.intact
    intact = surveyed.intact.spread(len(skill))[seen.rows]
    return Forget(
        skill,
        skill.twins if surveyed.stand_in == "twin" else None,
        Batches(rows, fitting.step_items),
        scale=float(np.abs(intact - seen.floor).clip(max=surveyed.limit).mean()),
        weight=push * skill.balance.within(rows).weight,
        # Among many rivals, a margin at chance lies below zero on item and twin alike.
        evenness=fitting.evenness * 2 * skill.chance,
    )


def _nearest_zero(lead: Callable[[float], float]) -> float:
    """The strength nearest to 1 at which no lead is left. Without one, the fit stays as it is."""
    if lead(1) == 0:
        return 1
    for nearer, further in pairwise((1, *(_STRONGER if lead(1) > 0 else _WEAKER))):
        if lead(nearer) * lead(further) <= 0:
            # Where little noise is left, accuracy falls from 1 to 0 within a hair's breadth.
            return brentq(lead, nearer, further, xtol=1e-4)
    return 1
