"""Skills whose knockouts cross to each other, through the same units, form a group."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from lesion.experiment.rules import Rules

_RESAMPLES = 200
# The half-width of a 95% interval, in standard errors.
_REACH = 1.96


@dataclass(frozen=True)
class Groups:
    """Skills go by their number. `members` has the largest group first, and in `order` like stands
    beside like. `mutual` is the geometric mean of each pair's two losses."""

    mutual: np.ndarray
    members: list[list[int]]
    stabilities: list[float]
    order: list[int]

    @classmethod
    def of(cls, cells: Mapping[str, np.ndarray], rules: Rules, seed: int) -> Self:
        """`cells` has each column of a map's cells as a square, by (knockout, task)."""
        loss, link = cells["damage"], cells["link"]
        if len(loss) < 2:
            return cls(loss, [], [], list(range(len(loss))))
        # Losses through units that merely carry what any task reads join nothing.
        counted = cells["telling"]
        tree = _tree(loss * counted, ordered=True)
        leaves, labels = hierarchy.leaves_list(tree).tolist(), _labels(tree, rules)
        both_ways = (link & link.T & (labels[:, None] == labels)).any(axis=1)
        groups = [[n for n in leaves if labels[n] == label] for label in set(labels[both_ways])]
        members = sorted(groups, key=lambda group: (-len(group), min(group)))

        rng, error = np.random.default_rng(seed), (cells["high"] - cells["low"]) / (2 * _REACH)
        draws = (rng.normal(loss, error).clip(0, 1) * counted for _ in range(_RESAMPLES))
        again = [_labels(_tree(drawn), rules) for drawn in draws] if members else []
        stabilities = [float(np.mean([_match(group, own) for own in again])) for group in members]
        order = list(dict.fromkeys([*(n for group in members for n in group), *leaves]))
        return cls(np.sqrt(loss * loss.T), members, stabilities, order)


def _tree(loss: np.ndarray, ordered: bool = False) -> np.ndarray:
    """From the geometric mean of both ways, so a knockout that harms everything joins nothing."""
    distances = squareform(1 - np.sqrt(loss * loss.T), checks=False)
    return hierarchy.linkage(distances, "average", optimal_ordering=ordered)


def _labels(tree: np.ndarray, rules: Rules) -> np.ndarray:
    return hierarchy.fcluster(tree, 1 - rules.crosses, "distance")


def _match(group: list[int], labels: np.ndarray) -> float:
    """The group's intersection over union with the cluster that is most like it."""
    sizes = np.bincount(labels)
    both = np.bincount(labels[group], minlength=len(sizes))
    return float(np.max(both / (sizes + len(group) - both)))
