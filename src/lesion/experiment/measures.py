"""From margins to shares with intervals."""

from collections.abc import Iterable
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import torch
from torch import Tensor

from lesion.experiment.skill import Skill
from lesion.scoring.pool import credit
from lesion.stats.intervals import Interval, clipped, share
from lesion.value import Value


class Margins(Value):
    """For some `rows`: the `margins`, the `floor` of each, and for a language model whether its
    `first` choice was right."""

    rows: list[int] = []  # noqa: RUF012
    margins: list[float] = []  # noqa: RUF012
    floor: list[float] = []  # noqa: RUF012
    first: list[bool] = []  # noqa: RUF012

    @classmethod
    def of(cls, rows: np.ndarray, read: Tensor, floor: Tensor) -> Self:
        """`read` has the margins, and perhaps a second row with the first choices' leads."""
        margins, *leads = torch.atleast_2d(read).tolist()
        first = [lead > 0 for row in leads for lead in row]
        return cls.model_construct(
            rows=rows.tolist(), margins=margins, floor=floor.tolist(), first=first
        )

    @classmethod
    def joined(cls, pieces: Iterable[Self]) -> Self:
        columns: dict[str, list] = {name: [] for name in cls.model_fields}
        for name, values in (column for piece in pieces for column in piece):
            columns[name] += values
        return cls.model_construct(**columns)  # type: ignore[arg-type]

    def among(self, chosen: np.ndarray) -> Self:
        """Only the rows that are true in `chosen`, which covers the whole task."""
        kept = chosen[self.rows]
        columns = {name: np.compress(kept[: len(own)], own).tolist() for name, own in self}
        return self.model_copy(update=columns)

    def spread(self, size: int) -> np.ndarray:
        """The margins over the whole task, with NaN for the items that weren't measured."""
        margins = np.full(size, np.nan)
        margins[self.rows] = self.margins
        return margins


@dataclass(frozen=True)
class Intact:
    """A skill's `margins` in the intact model, against which those under a patch are measured.

    Margins count up to `limit`. If `twinned`, an item's figures also depend on its twin's group.
    """

    skill: Skill
    margins: np.ndarray
    limit: float
    twinned: bool

    def with_more(self, found: Margins) -> Self:
        margins = self.margins.copy()
        margins[found.rows] = found.margins
        return replace(self, margins=margins)

    def loss(self, found: Margins) -> Interval:
        """The share of the way from the intact margin to the floor."""
        weight, intact, margins, floor = self._columns(found)
        return self._share(weight * (intact - margins), weight * (intact - floor), found)

    def regained(self, found: Margins) -> Interval:
        """The share of the way from the floor to the intact margin."""
        weight, intact, margins, floor = self._columns(found)
        return self._share(weight * (margins - floor), weight * (intact - floor), found)

    def loss_over(self, found: Margins, own: Margins) -> Interval:
        """One loss as a share of another, on the same items. No item loses more than its whole
        way to the floor, so that a few which overshoot can't stand for all."""
        weight, intact, margins, floor = self._columns(found)
        theirs = own.spread(len(self.skill))[found.rows].clip(-self.limit, self.limit)
        least = np.minimum(intact, floor)
        part, whole = (weight * (intact - np.maximum(each, least)) for each in (margins, theirs))
        return self._share(part, whole, found)

    def swing(self, found: Margins) -> Interval:
        """The mean distance from the floor to the intact margin, over that margin's mean size."""
        weight, intact, _, floor = self._columns(found)
        return self._share(weight * (intact - floor), weight * np.abs(intact), found)

    def damage(self, found: Margins) -> Interval:
        """The share of the intact lead over chance that is lost."""
        weight, intact, margins, _ = self._columns(found)
        chance = self.skill.balance.chance[found.rows]
        before, after = (weight * (credit(own, chance) - chance) for own in (intact, margins))
        return clipped(self._share(before - after, before, found))

    def accuracy(self, found: Margins) -> Interval:
        """As `score` gives it, with every item counting the same."""
        right = credit(np.array(found.margins), self.skill.chance[found.rows])
        return clipped(share(right, np.ones(len(right)), self.skill.group[found.rows]))

    def _share(self, part: np.ndarray, whole: np.ndarray, found: Margins) -> Interval:
        group, twins = self.skill.group, self.skill.twins
        donors = group[twins.donors[found.rows]] if self.twinned and twins else None
        return share(part, whole, group[found.rows], donors)

    def _columns(self, found: Margins) -> list[np.ndarray]:
        # A mask often favours one answer, which must cancel among the very items it was tried on.
        weight = self.skill.balance.within(np.array(found.rows, dtype=int)).weight[found.rows]
        margins = self.margins[found.rows], found.margins, found.floor
        return [weight, *(np.clip(own, -self.limit, self.limit) for own in margins)]
