"""Every cell's damage and interval, whether measured or estimated, and which cells are links."""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import combinations
from typing import Self

import numpy as np
from scipy import stats

from lesion.dissociation.map.survey import WORTH_A_LOOK, Cell, Survey
from lesion.dissociation.relations import CROSSING
from lesion.results.records import EstimateError, MapRelation, RelationName

FALSE_DISCOVERIES = 0.05
# With fewer measured cells to go by, an estimate's interval has to cover them all.
_ENOUGH_CELLS = 19


@dataclass(frozen=True)
class Matrix:
    """Arrays by (knockout, task). `items` is 0 and `p` is NaN where a cell was only estimated."""

    survey: Survey
    damage: np.ndarray
    reach: np.ndarray
    items: np.ndarray
    p: np.ndarray
    link: np.ndarray

    @classmethod
    def of(cls, survey: Survey) -> Self:
        estimate, limits = survey.estimates.damage, survey.estimates.limits
        damage, items = estimate.clip(0, 1), np.zeros(estimate.shape, dtype=int)
        # An estimate may be as far off as 95% of the measured ones of its kind were.
        small, large = (_reach(_errors(survey, cells)) for cells in _by_kind(survey))
        reach = np.where((estimate < WORTH_A_LOOK) & ~survey.weak, small, large)
        p, link = np.full(estimate.shape, np.nan), np.zeros(estimate.shape, dtype=bool)
        for cell, loss in survey.losses.items():
            damage[cell], reach[cell], items[cell] = loss.mean, loss.reach, loss.items
            p[cell] = loss.p_above(limits[cell])
        np.fill_diagonal(p, np.nan)
        if (tested := ~np.isnan(p)).any():
            link[tested] = stats.false_discovery_control(p[tested]) <= FALSE_DISCOVERIES
        # A link's own interval should bear it out, however many others there are.
        return cls(survey, damage, reach, items, p, link & (damage - reach > limits))

    @property
    def harmed(self) -> np.ndarray:
        """Measured cells off the diagonal whose damage is surely above that of random units."""
        return ~np.isnan(self.p) & (self.damage - self.reach > self.survey.estimates.random)

    def beyond_random(self, damage: np.ndarray | None = None) -> np.ndarray:
        """The damage as a share of the margin that random units would have left; in [0, 1]."""
        random = self.survey.estimates.random
        return (((self.damage if damage is None else damage) - random) / (1 - random)).clip(0, 1)

    def resampled(self, times: int, seed: int) -> Iterator[np.ndarray]:
        """The damages with each task's groups of items drawn again, by a Poisson bootstrap.

        Estimated cells move by their measured error.
        """
        rng, losses = np.random.default_rng(seed), self.survey.losses
        groups = {task: len(loss.influence) for (_, task), loss in losses.items()}
        for _ in range(times):
            drawn = {task: rng.poisson(1, count) - 1.0 for task, count in sorted(groups.items())}
            damage = self.damage + rng.normal(size=self.damage.shape) * self.reach / 2
            for cell, loss in losses.items():
                damage[cell] = loss.mean + drawn[cell[1]] @ loss.influence
            yield damage

    def relations(self, names: list[str]) -> list[MapRelation]:
        spares, found = self.damage + self.reach < CROSSING, []
        # A weak skill's small margin, and its small knockout, would explain a one-way link to it.
        one_way = self.link & spares.T & ~self.survey.weak
        for a, b in combinations(range(len(names)), 2):
            relation: RelationName = "unclear"
            dependent = None
            if self.link[a, b] and self.link[b, a]:
                relation = "shared"
            elif spares[a, b] and spares[b, a]:
                relation = "separate"
            elif one_way[a, b] or one_way[b, a]:
                relation, dependent = "nested", names[b if one_way[a, b] else a]
            found.append(
                MapRelation(
                    tasks=[names[a], names[b]],
                    relation=relation,
                    dependent=dependent,
                    measured=bool(self.items[a, b] and self.items[b, a]),
                )
            )
        return found

    def estimate_errors(self) -> dict[str, EstimateError]:
        return {
            kind: EstimateError(
                cells=len(cells),
                typical=float(np.sqrt(np.mean(_errors(self.survey, cells) ** 2))),
                reach=_reach(_errors(self.survey, cells)),
                links=sum(bool(self.link[cell]) for cell in cells),
            )
            for kind, cells in zip(("small", "large"), _by_kind(self.survey), strict=True)
            if cells
        }


def _by_kind(survey: Survey) -> tuple[list[Cell], list[Cell]]:
    """Measured cells that stand for the small estimates, and for the large ones."""
    estimate = survey.estimates.damage
    return (
        [cell for cell in sorted(survey.audited) if estimate[cell] < WORTH_A_LOOK],
        [(a, b) for a, b in survey.losses if a != b and estimate[a, b] >= WORTH_A_LOOK],
    )


def _errors(survey: Survey, cells: list[Cell]) -> np.ndarray:
    """They include the noise of the measurements."""
    measured = np.clip([survey.losses[cell].mean for cell in cells], 0, 1)
    return np.abs(measured - np.clip([survey.estimates.damage[cell] for cell in cells], 0, 1))


def _reach(errors: np.ndarray) -> float:
    if not len(errors):
        return 1.0
    return float(np.quantile(errors, 0.95 if len(errors) >= _ENOUGH_CELLS else 1, method="higher"))
