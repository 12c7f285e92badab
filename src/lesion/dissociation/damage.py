"""Damage, loss of margin and selectivity, with their intervals.

Margins come as arrays over the whole pool, with NaN for the items that a mask wasn't tested on.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from lesion.discovery.balance import FAINT, Balance, margin_limit
from lesion.dissociation.folds import Folds
from lesion.stats.bootstrap import Interval, interval, resampled_sums
from lesion.tasks.pool import Pool, credit

_NO_HEADROOM = 1e-30
# The loss of margin to another task is a share of the target's, or of this if that is more.
_LEAST_LOSS = 0.1


def selectivity(damages: np.ndarray, target: int) -> Any:
    """Damage to the target minus the largest to another task. Tasks run over the last axis."""
    others = np.delete(damages, target, axis=-1)
    return damages[..., target] - (others.max(axis=-1) if others.size else 0)


@dataclass(frozen=True)
class Harm:
    """What one task's knockouts do to each task. `crossing` is `margin_loss` over the target's."""

    damage: list[Interval]
    margin_loss: list[Interval]
    crossing: list[Interval]
    selectivity: Interval


@dataclass(frozen=True)
class Yardstick:
    """Measures margins against the `intact` ones. Where it takes rows, each is one mask's."""

    pool: Pool
    folds: Folds
    balance: Balance
    intact: np.ndarray

    def damages(self, rows: np.ndarray) -> np.ndarray:
        """For each task, the share of its lead over chance that is lost; in [0, 1]."""
        return _shares_lost(self._terms(rows)[1].sum(axis=0))[0].clip(0, 1)

    def margin_losses(self, rows: np.ndarray) -> np.ndarray:
        """For each task, the share of its mean margin that is lost; in [0, 1]."""
        return _shares_lost(self._terms(rows)[1].sum(axis=0))[1].clip(0, 1)

    def firm_damages(self, rows: np.ndarray) -> np.ndarray:
        """The damages if a margin that has all but vanished counts as a tie, where that is worse.

        Accuracy ignores scale, so a task can seem to survive on a faint leak of its signal.
        """
        sizes = np.abs(self.intact).clip(max=self._limits)
        least = FAINT * self._for_each_item([sizes[items].mean() for items in self._known])
        before, after = (np.where(np.abs(m) < least, 0, m) for m in (self.intact, rows))
        firm = Yardstick(self.pool, self.folds, self.balance, before).damages(after)
        return np.maximum(firm, self.damages(rows))

    def accuracies(self, rows: np.ndarray) -> np.ndarray:
        """For each task, the plain share of its tested items that are right."""
        rows = np.atleast_2d(rows)
        tested = ~np.isnan(rows)
        right = credit(rows, self.pool.chance) * tested
        totals = (np.bincount(self.folds.task, part.sum(axis=0)) for part in (right, tested))
        return next(totals) / next(totals).clip(min=1)

    def harm(self, rows: np.ndarray, target: int) -> Harm:
        """A paired bootstrap over groups, at 95% with Bonferroni's correction for the tasks."""
        (items, terms), tasks = self._terms(rows), self.folds.tasks
        resampled = resampled_sums(terms, self.folds.group[items], np.random.default_rng(0))
        unclipped = _shares_lost(terms.sum(axis=0))
        damage, loss = centre = unclipped.clip(0, 1)
        # Clipping each resample could shrink an interval to a point, so only the centre is clipped.
        damages, losses = (centre + _shares_lost(resampled) - unclipped).swapaxes(0, 1)
        groups = [self.folds.count_groups(items[self.folds.task[items] == task]) for task in tasks]
        alpha = 0.05 / len(tasks)

        def by_task(means: np.ndarray, spread: np.ndarray) -> list[Interval]:
            return [interval(min(means[t], 1), spread[:, t], groups[t], alpha) for t in tasks]

        def crossing(values: np.ndarray) -> np.ndarray:
            return values / values[..., [target]].clip(min=_LEAST_LOSS)

        mean, spread = selectivity(damage, target), selectivity(damages, target)
        selective = interval(float(mean), spread, min(groups), alpha, bounds=(-1, 1))
        return Harm(
            by_task(damage, damages),
            by_task(loss, losses),
            by_task(crossing(loss), crossing(losses)),
            selective,
        )

    def _terms(self, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The tested items, and their terms by (item, lead or margin, intact or after, task)."""
        rows = np.atleast_2d(rows)
        times_tested = (~np.isnan(rows)).sum(axis=0)
        items = np.flatnonzero(times_tested)
        summed = np.sum([self._terms_of_one(row)[items] for row in rows], axis=0)
        terms = np.zeros((len(items), 2, 2, len(self.folds.tasks)))
        terms[np.arange(len(items)), ..., self.folds.task[items]] = (
            summed / times_tested[items, None, None]
        )
        return items, terms

    def _terms_of_one(self, row: np.ndarray) -> np.ndarray:
        """By (item, lead or margin, intact or after), with zeros for the items that weren't tested.

        A mask often favours one answer. That must cancel among its own test items, and in every
        resample of them, or the luck of which answers were drawn would pass for harm. So each item
        stands for the mean of all its rivals, plus its own distance from its answer's mean.
        """
        items, both = np.flatnonzero(~np.isnan(row)), np.stack([self.intact, row])
        balance, terms = self.balance.within(items), np.zeros((len(row), 2, 2))
        measures = [balance.leads(both, items), balance.sizes(both, items, self._limits[items])]
        terms[items] = np.moveaxis(np.array(measures), -1, 0)
        for rivals in balance.among(items):
            groups = [self.folds.count_groups(rows) for rows in rivals]
            if min(groups) > 1:  # One group shows no spread.
                common = terms[np.concatenate(rivals)].mean(axis=0)
                for rows, count in zip(rivals, groups, strict=True):
                    distances = terms[rows] - terms[rows].mean(axis=0)
                    terms[rows] = common + distances * np.sqrt(count / (count - 1))
        return terms

    @cached_property
    def _known(self) -> list[np.ndarray]:
        by_task = map(self.folds.items, self.folds.tasks)
        return [items[~np.isnan(self.intact[items])] for items in by_task]

    @cached_property
    def _limits(self) -> np.ndarray:
        return self._for_each_item([margin_limit(self.intact[items]) for items in self._known])

    def _for_each_item(self, by_task: list[float]) -> np.ndarray:
        return np.take(by_task, self.folds.task)


def _shares_lost(sums: np.ndarray) -> np.ndarray:
    before, after = sums[..., 0, :], sums[..., 1, :]
    return (before - after) / np.maximum(before, _NO_HEADROOM)
