"""Decide which cells are worth a real ablation, and measure each until it is no longer in doubt.

Skills go by their number, and a cell by the pair (knockout, task).
"""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from lesion.dissociation.map.grouping import mutual
from lesion.dissociation.map.loss import LOOKS, Baseline, Loss
from lesion.dissociation.map.trials import Find, Look
from lesion.dissociation.relations import CROSSING
from lesion.masks.sites import Layout
from lesion.runs.folder import digest
from lesion.runs.trials import Results, Trial

Cell = tuple[int, int]
Finish = Callable[[str, Iterable[Trial]], Results]

# A knockout is tried on the tasks whose estimates reach this, but on no more than so many.
WORTH_A_LOOK, MOST_LOOKED_AT = 0.15, 12
# And on so many others, drawn at random, which show how good the estimates are.
AUDITED = 2
# A p-value this small passes the control of false discoveries in all but the barest of maps.
_SURE = 0.005
_MOST_AT_RANDOM = 0.9


@dataclass(frozen=True)
class Estimates:
    """To first order, by cell: the `damage`, and that of `random` units of the same sites."""

    damage: np.ndarray
    random: np.ndarray

    @classmethod
    def of(
        cls, layout: Layout, knockouts: Sequence[Tensor], shares: Iterable[Tensor]
    ) -> "Estimates":
        """`shares` has the units' effects on each task. Only one is in memory at a time."""
        count, sizes = len(knockouts), torch.tensor([site.size for site in layout.sites])
        units = torch.cat([torch.zeros(0, dtype=torch.long), *knockouts])
        owner = torch.repeat_interleave(torch.tensor([*map(len, knockouts)], dtype=torch.long))
        site_of = torch.repeat_interleave(sizes)
        damage, random = torch.zeros(2, count, count)
        for task, own in enumerate(shares):
            typical = torch.bincount(site_of, own) / sizes
            damage[:, task] = torch.bincount(owner, own[units])
            random[:, task] = torch.bincount(owner, typical[site_of[units]])
        return cls(damage.double().numpy(), random.double().numpy().clip(0, _MOST_AT_RANDOM))

    @property
    def limits(self) -> np.ndarray:
        """A link takes a quarter of the margin that random units would have left."""
        return self.random + CROSSING * (1 - self.random)


@dataclass(frozen=True)
class Survey:
    """`losses` has the cells that were measured. Those that were `audited` were drawn at random.

    `weak` flags the skills whose margins are small.
    """

    estimates: Estimates
    losses: dict[Cell, Loss]
    audited: set[Cell]
    weak: np.ndarray


@dataclass(frozen=True)
class Surveyor:
    finds: Sequence[Find]
    baselines: Sequence[Baseline]
    finish: Finish

    def own_losses(self) -> list[Loss]:
        """What each knockout takes from its own task."""
        cells = [(skill, skill) for skill in range(len(self.finds))]
        losses = self._settled("own damage", dict.fromkeys(cells, CROSSING))
        return [losses[cell] for cell in cells]

    def survey(self, estimates: Estimates, own: Sequence[Loss]) -> Survey:
        limits, chosen, audited = estimates.limits, set[Cell](), set[Cell]()
        weak = np.array([baseline.weak for baseline in self.baselines], dtype=bool)
        # A weak skill falls under many knockouts, which says little unless it harms them in turn.
        both_ways = np.minimum(estimates.damage, mutual(estimates.damage.clip(0, 1)))
        for knockout, row in enumerate(np.where(weak, both_ways, estimates.damage)):
            others = [task for task in np.argsort(-row).tolist() if task != knockout]
            likely = [task for task in others[:MOST_LOOKED_AT] if row[task] >= WORTH_A_LOOK]
            rest = ((knockout, task) for task in others[len(likely) :])
            audited.update(sorted(rest, key=self._lot)[:AUDITED])
            chosen.update((knockout, task) for task in likely)
        losses = self._settled("cells", {cell: limits[cell] for cell in sorted(chosen | audited)})
        # Whether a link holds one way or both must not rest on an estimate.
        back = [(b, a) for (a, b), loss in losses.items() if loss.mean > limits[a, b]]
        losses |= self._settled("cells in return", {c: limits[c] for c in back if c not in losses})
        losses |= {(skill, skill): loss for skill, loss in enumerate(own)}
        return Survey(estimates, losses, audited, weak)

    def _settled(self, label: str, limits: dict[Cell, float]) -> dict[Cell, Loss]:
        margins: dict[Cell, list[float]] = {cell: [] for cell in limits}
        losses: dict[Cell, Loss] = {}
        pending = list(limits)
        for stop in LOOKS:
            looks = {
                (a, b): Look(
                    knockout=self.finds[a], task=self.finds[b], start=len(margins[a, b]), stop=stop
                )
                for a, b in pending
            }
            results = self.finish(f"{label}, up to {stop or 'all'} items", looks.values())
            for cell, look in looks.items():
                margins[cell] += results[look]
                losses[cell] = self.baselines[cell[1]].loss(np.array(margins[cell]))
            pending = [c for c in pending if self._worth_more(c, losses[c], limits[c])]
        return losses

    def _worth_more(self, cell: Cell, loss: Loss, limit: float) -> bool:
        """Whether the cell is in doubt, and the items that are left could be expected to settle it.

        A skill's own cell decides whether it stays on the map, so that one is never given up.
        """
        used = loss.items / len(self.baselines[cell[1]].tested)
        in_doubt = loss.mean + loss.reach >= limit and loss.p_above(limit) > _SURE
        within_reach = abs(loss.mean - limit) > loss.reach * used**0.5
        return used < 1 and in_doubt and (within_reach or cell[0] == cell[1])

    def _lot(self, cell: Cell) -> str:
        """By the names alone, so that adding a task seldom changes which cells are drawn."""
        return digest([self.finds[0].settings.seed, *(self.finds[skill].name for skill in cell)])
