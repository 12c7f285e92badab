"""One task's knockout: a part whose removal breaks that task and spares the others."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lesion.discovery.blind import blind_knockout
from lesion.discovery.effects import Effects
from lesion.discovery.methods import contrast
from lesion.discovery.objectives import Keep, Knockout, Objective
from lesion.discovery.search import UnitScores, search
from lesion.discovery.subject import Subject
from lesion.dissociation.damage import Yardstick
from lesion.dissociation.folds import Shards
from lesion.dissociation.relations import MAX_MARGIN_LOSS
from lesion.masks.gating import gated
from lesion.masks.select import count_units
from lesion.results.records import Cut, Gates
from lesion.results.settings import Settings
from lesion.value import Value

VALIDATION_ITEMS = 64

_CUTS = 10
# A smaller cut is preferred if it falls short of the best by at most this share.
_NEARLY_AS_GOOD = 0.15
_CLEARLY_DAMAGED = 0.5
_KEPT_ENOUGH = 0.9
# On the validation items: harm that no search need improve on, and damage that still spares.
_UNTOUCHED, _SPARED = 0.15, 0.25
_OUT_OF_REACH = -1e4


class Choice(Value):
    """How a knockout was chosen. `curve` has each cut that was tried on the validation items."""

    merit: float
    curve: list[Cut]
    gates: Gates | None


@dataclass(frozen=True)
class _Tried:
    units: Tensor
    damages: np.ndarray
    own: float
    # The most that another task loses, of its lead over chance and of its margin.
    others_damage: float
    others_loss: float

    @property
    def harm(self) -> float:
        return (self.others_damage + self.others_loss) / 2

    @property
    def spares(self) -> bool:
        return (
            self.own >= _CLEARLY_DAMAGED
            and self.others_damage < _SPARED
            and self.others_loss < MAX_MARGIN_LOSS
        )

    @property
    def merit(self) -> float:
        """Harm to another task counts double, since the verdict bounds it on its own as well."""
        return self.own - 2 * self.harm


@dataclass(frozen=True)
class KnockoutSearch:
    """It sees only the items in `shards`, and chooses a size on a sample of them."""

    subject: Subject
    yardstick: Yardstick
    settings: Settings
    target: int
    shards: Shards
    seed: int
    checkpoint: Path | None = None

    def knockout(self, blind: Tensor, effects: Sequence[Effects]) -> tuple[Tensor, Choice]:
        """The units to remove, best first, given the blind knockout and every task's effects.

        The default method tries the cheap ways first, and stops at one that spares the others.
        """
        others = [found.shares(self.shards) for found in effects]
        own_shares = others.pop(self.target)
        lead, tried = contrast(own_shares, others), []
        if self.settings.search.method == "auto":
            tried += self._try_units(blind, lead)
            if tried[0].harm < _UNTOUCHED:
                return self._chosen(tried[0], tried, None)
            known = self.yardstick.intact, own_shares, effects[self.target].errors(self.shards)
            cost = 2 * torch.stack(others).amax(dim=0).clamp(min=0)
            tried += self._try_units(
                blind_knockout(self.subject, self._own, *known, self.seed, cost).whole, lead
            )
            if sparing := [cut for cut in tried if cut.spares]:
                return self._chosen(_smallest_of_the_best(sparing), tried, None)

        objective = Knockout(self.subject.pool, self.yardstick.intact, self._own, self._others)
        # The units with the largest lead start at the threshold, and those with none as usual.
        start = self.settings.search.initial_score * (
            1 - (lead / lead.abs().max().clamp(min=1e-30)).clamp(min=0)
        )
        found = self._search(objective, start)
        own = int((found.scores > 0).sum()) or len(blind)
        near_own = [own // 2, own, 2 * own, 4 * own]
        tried += self._try(found.scores, self._grid if found.membership is None else near_own)
        # Only a cut that harms the target can show whether the others go with it.
        enough = min(_CLEARLY_DAMAGED, max(cut.own for cut in tried))
        best = _smallest_of_the_best([cut for cut in tried if cut.own >= enough])
        return self._chosen(best, tried, self._gates(objective, found))

    def keep(self) -> tuple[Tensor, Choice]:
        """The units that do the task alone, best first."""
        objective = Keep(self.subject.pool, self.yardstick.intact, self._own)
        found = self._search(objective, torch.tensor(self.settings.search.initial_score))
        own, tried = [int((found.scores > 0).sum())] * (found.membership is not None), []
        for cut in self._try(found.scores, [*self._grid, *own]):
            alone = self.subject.margins(~self.subject.without(cut.units), self._own_validation)
            tried.append(
                replace(
                    cut,
                    own=1 - self.yardstick.damages(alone)[self.target],
                    others_damage=0,
                    others_loss=0,
                )
            )
        enough = (cut for cut in tried if cut.merit >= _KEPT_ENOUGH)
        best = next(enough, _smallest_of_the_best(tried))
        return self._chosen(best, tried, self._gates(objective, found))

    def _search(self, objective: Objective, start: Tensor) -> UnitScores:
        subject = self.subject
        return search(
            subject.model,
            subject.layout,
            objective,
            self.settings.search,
            self.seed,
            means=subject.means,
            start=subject.allowed(start.expand(subject.layout.size)).clamp(min=_OUT_OF_REACH),
            checkpoint=self.checkpoint,
        )

    def _try_units(self, units: Tensor, lead: Tensor) -> list[_Tried]:
        """If a larger size was set, the units with the largest `lead` make it up."""
        scores = lead.clone()
        scores[units] = lead.max().abs() + torch.arange(len(units), 0, -1)
        return self._try(scores, [len(units)])

    def _try(self, scores: Tensor, sizes: list[int]) -> list[_Tried]:
        """Remove the best units, at each size up to half of all; or at the size that was set."""
        layout, fixed = self.subject.layout, self.settings.size
        sizes = sorted({min(max(1, size), layout.size // 2) for size in sizes})
        sizes = sizes if fixed is None else [count_units(fixed, layout)]
        order = self.subject.allowed(scores.cpu()).argsort(descending=True, stable=True)
        tried = []
        for units in (order[:size].clone() for size in sizes):
            margins = self.subject.margins(self.subject.without(units), self._validation)
            damages = self.yardstick.damages(margins)
            losses = self.yardstick.margin_losses(margins)
            # A shift of preference takes accuracy but no margin, and shrinking does the reverse.
            own = min(damages[self.target], losses[self.target])
            others = np.delete([self.yardstick.firm_damages(margins), losses], self.target, axis=1)
            tried.append(_Tried(units, damages, own, *others.max(axis=1)))
        return tried

    def _gates(self, objective: Objective, found: UnitScores) -> Gates | None:
        """How much of what the search saw is lost by rounding its gates."""
        if found.membership is None:
            return None
        subject, accuracies = self.subject, []
        for membership in (found.membership, (found.scores > 0).float()):
            with gated(subject.model, subject.layout, objective.gates(membership), subject.means):
                margins = subject.pool.score(subject.model, self._own_validation)
            accuracies.append(self.yardstick.accuracies(margins)[self.target])
        return Gates(soft=accuracies[0], hard=accuracies[1], moved=found.moved)

    def _chosen(
        self, best: _Tried, tried: list[_Tried], gates: Gates | None
    ) -> tuple[Tensor, Choice]:
        curve = [Cut(size=len(c.units), damage=c.damages.tolist(), merit=c.merit) for c in tried]
        curve.sort(key=lambda cut: cut.size)
        return best.units, Choice(merit=best.merit, curve=curve, gates=gates)

    @property
    def _grid(self) -> list[int]:
        half = self.subject.layout.size // 2
        return [round(size) for size in np.geomspace(1 if half < 256 else 4, half, _CUTS)]

    @cached_property
    def _own(self) -> np.ndarray:
        return self.yardstick.folds.items(self.target, self.shards)

    @property
    def _others(self) -> list[np.ndarray]:
        folds = self.yardstick.folds
        return [folds.items(task, self.shards) for task in folds.tasks if task != self.target]

    @cached_property
    def _validation(self) -> np.ndarray:
        return self.yardstick.folds.sample(VALIDATION_ITEMS, self.shards)

    @cached_property
    def _own_validation(self) -> np.ndarray:
        return np.intersect1d(self._validation, self._own)


def _smallest_of_the_best(tried: list[_Tried]) -> _Tried:
    best = max(cut.merit for cut in tried)
    good = (cut for cut in tried if cut.merit >= best - _NEARLY_AS_GOOD * abs(best))
    return min(good, key=lambda cut: len(cut.units))
