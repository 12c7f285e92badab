"""What all the searches of a run share, and how they measure a mask."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from lesion.discovery.ablations import Ablation, Ablator
from lesion.dissociation.damage import damage
from lesion.dissociation.settings import Settings
from lesion.dissociation.splits import TEST, TRAIN, Splits
from lesion.masks.apply import masked
from lesion.masks.mask import Mask
from lesion.masks.sites import Layout
from lesion.tasks.pool import Pool, credit

# A margin below this share of the mean intact one has all but vanished.
_FAINT = 0.05


@dataclass(frozen=True)
class Bench:
    """`intact` holds a margin for each item of the pool."""

    model: nn.Module
    layout: Layout
    pool: Pool
    splits: Splits
    intact: np.ndarray
    settings: Settings

    @cached_property
    def test(self) -> np.ndarray:
        return self.splits.items(TEST)

    @cached_property
    def _ablator(self) -> Ablator:
        return Ablator(self.model, self.layout, self.pool, self.splits.items(TRAIN))

    def margins(self, mask: Mask, items: np.ndarray) -> np.ndarray:
        with masked(self.model, mask):
            return self.pool.score(self.model, items)

    def test_margins(self, mask: Mask, ablation: Ablation = "zero", seed: int = 0) -> list[float]:
        with self._ablator.applied(mask, ablation, seed):
            return self.pool.score(self.model, self.test)[self.test].tolist()

    def spread(self, test_margins: list[float]) -> np.ndarray:
        """Stored test margins, back under the pool's numbering."""
        margins = np.full(len(self.pool), np.nan)
        margins[self.test] = test_margins
        return margins

    def damages(self, margins: np.ndarray, split: int) -> np.ndarray:
        by_task = (self.splits.items(split, task) for task in self.splits.tasks)
        return np.array([damage(self.intact[i], margins[i], self.pool.chance[i]) for i in by_task])

    def firm_damages(self, margins: np.ndarray, split: int) -> np.ndarray:
        """The damages if a margin that has all but vanished counts as a tie, where that is worse.

        Accuracy ignores scale, so a task can seem to survive on a faint leak of its signal.
        """
        firm = []
        for items in (self.splits.items(split, task) for task in self.splits.tasks):
            least = _FAINT * np.abs(self.intact[items]).mean()
            before, after = (
                np.where(np.abs(m[items]) < least, 0, m[items]) for m in (self.intact, margins)
            )
            firm.append(damage(before, after, self.pool.chance[items]))
        return np.maximum(firm, self.damages(margins, split))

    def accuracy(self, margins: np.ndarray, items: np.ndarray) -> float:
        return float(credit(margins[items], self.pool.chance[items]).mean())
