"""Weigh items so that giving one answer throughout scores no better than chance."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from lesion.tasks.pool import Pool, credit

# A rarer answer would hand a few items much of the task's weight.
MIN_RECURRENCES = 5
# A margin below this share of a typical intact one has all but vanished.
FAINT = 0.05
# Margins count up to this many times the intact model's 90th percentile.
_REACH = 3

Answer = tuple[str, str | None]
Rivals = list[np.ndarray]


@dataclass(frozen=True)
class Balance:
    """For each item of a pool: its `weight`, and the accuracy that takes no skill, its `chance`.

    The classes of a task weigh the same, and so do the two directions of a pair of answers. Each
    entry of `rivals` has the items of such answers.
    """

    weight: np.ndarray
    chance: np.ndarray
    rivals: list[Rivals]

    @classmethod
    def of(cls, pool: Pool) -> Self:
        weight, chance = np.ones(len(pool)), pool.chance.copy()
        every: list[Rivals] = []
        for task in range(len(pool.tasks)):
            items = np.flatnonzero(pool.task == task)
            common = {
                answer: rows
                for answer, rows in by_answer(pool, items).items()
                if len(rows) >= MIN_RECURRENCES
            }
            classes = [rows for (_, wrong), rows in common.items() if wrong is None]
            for found in filter(None, [classes, *both_ways(common)]):
                every.append([np.array(rows) for rows in found])
                _weigh_equally(weight, every[-1])
            if len(classes) > 1:  # The items may use fewer classes than the model has.
                chance[items] = chance[items].clip(min=weight[classes[0]].sum() / len(items))
        return cls(weight, chance, every)

    def among(self, items: np.ndarray) -> Iterator[Rivals]:
        """The rivals within `items`, where those hold enough of every one."""
        present = np.zeros(len(self.weight), dtype=bool)
        present[items] = True
        for rivals in self.rivals:
            found = [rows[present[rows]] for rows in rivals]
            if min(map(len, found)) >= MIN_RECURRENCES:
                yield found

    def within(self, items: np.ndarray) -> Self:
        """Weights under which rival answers are even among `items`, and not only in the task."""
        weight = self.weight.copy()
        for rivals in self.among(items):
            _weigh_equally(weight, rivals)
        return replace(self, weight=weight)

    def leads(self, margins: np.ndarray, items: np.ndarray) -> np.ndarray:
        """What each of `items` adds to the lead over chance. `margins` covers the whole pool."""
        chance = self.chance[items]
        return self.weight[items] * (credit(margins[..., items], chance) - chance)

    def sizes(
        self, margins: np.ndarray, items: np.ndarray, limit: float | np.ndarray
    ) -> np.ndarray:
        """What each of `items` adds to the summed margin."""
        return self.weight[items] * margins[..., items].clip(-limit, limit)


def _weigh_equally(weight: np.ndarray, rivals: Rivals) -> None:
    each = sum(map(len, rivals)) / len(rivals)
    for rows in rivals:
        weight[rows] = each / len(rows)


def margin_limit(intact: np.ndarray) -> float:
    """Where a task's margins are clipped, so that one wild input can't outweigh all the others."""
    return float(_REACH * np.quantile(np.abs(intact), 0.9)) or np.inf


def by_answer(pool: Pool, items: np.ndarray) -> dict[Answer, list[int]]:
    found: dict[Answer, list[int]] = defaultdict(list)
    for item in items.tolist():
        if pool.answers[item] is not None:
            right, wrong = pool.answers[item]
            found[right, wrong].append(item)
    return dict(found)


def both_ways(rows: dict[Answer, list[int]]) -> list[list[list[int]]]:
    """For each pair of answers that comes both ways round, the items of each direction."""
    return [
        [own, rows[wrong, right]]
        for (right, wrong), own in rows.items()
        if wrong is not None and right < wrong and (wrong, right) in rows
    ]


def unshifted(pool: Pool, margins: np.ndarray, items: np.ndarray) -> np.ndarray:
    """The margins with the threshold between each two answers moved to halfway between their
    directions. Those of `items` whose answers come one way only, and all others, are NaN."""
    centred = np.full_like(margins, np.nan)
    for one_way, other_way in both_ways(by_answer(pool, items)):
        bias = (np.median(margins[one_way]) - np.median(margins[other_way])) / 2
        for rows, moved in (
            (one_way, margins[one_way] - bias),
            (other_way, margins[other_way] + bias),
        ):
            # A constant output must come out as a tie, not as rounding error.
            centred[rows] = np.where(np.abs(moved) <= 1e-6 * abs(bias), 0, moved)
    return centred
