"""The share of a task's margin that a knockout takes, from few items, with its error.

A map has thousands of these, and needs small p-values, so errors come from a formula and not from
a bootstrap. The formula is the delta method, over whole groups of items.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import stats

from lesion.discovery.balance import margin_limit
from lesion.dissociation.setup import Loaded

# A cell is looked at after so many items, and then after all. Each look has its share of the 5%.
LOOKS = (48, 96, None)
_TAIL = 0.025 / len(LOOKS)
# A skill is weak if its mean margin is below this share of the margins' mean size.
_WEAK = 0.5


@dataclass(frozen=True)
class Loss:
    """`influence` has what each of the task's groups adds to the error of `mean`."""

    mean: float
    influence: np.ndarray
    items: int
    groups: int

    @cached_property
    def reach(self) -> float:
        """Half of the 95% interval. It allows for a share of groups too small to have shown."""
        error = np.sqrt(np.sum(self.influence**2) * self.groups / self._freedom)
        return float(max(self._quantile * error, 1 - 0.025 ** (1 / self.groups)))

    def p_above(self, limit: float) -> float:
        """Against a true loss of `limit` or less, whichever look was the last."""
        statistic = (self.mean - limit) / self.reach * self._quantile
        return min(1.0, len(LOOKS) * float(stats.t.sf(statistic, self._freedom)))

    @property
    def _freedom(self) -> int:
        return max(1, self.groups - 2)

    @cached_property
    def _quantile(self) -> float:
        return float(stats.t.isf(_TAIL, self._freedom))


@dataclass(frozen=True)
class Baseline:
    """One task's items: each one's `intact` margin, `weight` and `group`, and the `tested`."""

    intact: np.ndarray
    weight: np.ndarray
    group: np.ndarray
    tested: np.ndarray

    @classmethod
    def of(cls, loaded: Loaded, items: np.ndarray, tested: np.ndarray, intact: np.ndarray) -> Self:
        """`items` are sorted, and `intact` has their margins."""
        group = np.unique(loaded.folds.group[items], return_inverse=True)[1]
        return cls(intact, loaded.balance.weight[items], group, np.searchsorted(items, tested))

    @cached_property
    def typical(self) -> float:
        return float(self._sizes.mean())

    @property
    def weak(self) -> bool:
        """Whether wrong answers cancel most of the margin, so that a small push takes the rest."""
        return bool(self.typical < _WEAK * np.abs(self._sizes).mean())

    def loss(self, margins: np.ndarray) -> Loss:
        """From the `margins` of the first tested items, under a knockout.

        The sample may be easier or harder than is typical. A regression on the intact margins,
        which are known for every item, takes that out.
        """
        sample = self.tested[: len(margins)]
        before = self._sizes[sample]
        lost = before - self.weight[sample] * margins.clip(-self._limit, self._limit)
        centred = before - before.mean()
        slope = np.mean(centred * lost) / max(before.var(), (1e-3 * self.typical) ** 2)
        mean = (lost.mean() + slope * (self.typical - before.mean())) / self.typical

        by_item = (slope - mean) * (self._sizes - self.typical) / len(self.intact)
        by_item[sample] += (lost - lost.mean() - slope * centred) / len(sample)
        influence = np.bincount(self.group, by_item) / self.typical
        return Loss(float(mean), influence, len(sample), len(np.unique(self.group[sample])))

    @cached_property
    def _limit(self) -> float:
        return margin_limit(self.intact)

    @cached_property
    def _sizes(self) -> np.ndarray:
        return self.weight * self.intact.clip(-self._limit, self._limit)
