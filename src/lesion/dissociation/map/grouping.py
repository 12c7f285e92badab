"""Skills whose knockouts damage each other form a group.

Arrays go by (knockout, task), and damage is in [0, 1].
"""

from collections.abc import Iterable, Sequence

import numpy as np
from scipy.cluster import hierarchy
from scipy.spatial.distance import squareform

from lesion.dissociation.relations import CROSSING

# A group's skills damage each other this many times as much as they and the others do.
_CONTRAST = 2
# And this many times, leaving out the others that form distinct groups of their own.
_ABOVE_BACKGROUND = 4
# A cluster is tight if two of its skills have this much mutual damage.
_TIGHT = 0.6
# Skills that share neurons only in part damage each other less than a link takes. This much joins
# them if it is `_ISOLATION` times what they share with any other skill.
_SLIGHT, _ISOLATION = 0.05, 5
# A lone skill still joins a cluster if the mean damage between them is this much, both ways.
_NEAR = 0.15
# A group's knockouts differ from random units by this factor.
_UNLIKE_RANDOM = 3


def mutual(damage: np.ndarray) -> np.ndarray:
    """The geometric mean of both ways, so a knockout that harms everything joins nothing."""
    return np.sqrt(damage * damage.T)


def leaf_order(damage: np.ndarray) -> list[int]:
    """An order of the skills in which like stands beside like."""
    if len(damage) < 2:
        return list(range(len(damage)))
    return hierarchy.leaves_list(_tree(mutual(damage), ordered=True)).tolist()


def find_groups(damage: np.ndarray, harmed: np.ndarray) -> list[list[int]]:
    """The largest first. `harmed` flags the cells whose damage is sure.

    Each member harms another or is harmed by it, and two members do both, by much.
    """
    labels = _clusters(damage)
    together = labels[:, None] == labels
    tied = ((harmed | harmed.T) & together).any(axis=1)
    anchors = (harmed & harmed.T & together & (mutual(damage) >= CROSSING)).any(axis=1)
    groups = [
        np.flatnonzero(tied & (labels == label)).tolist() for label in np.unique(labels[anchors])
    ]
    return sorted(groups, key=lambda group: (-len(group), group))


def standing_out(
    groups: list[list[int]], damage: np.ndarray, random: np.ndarray
) -> list[list[int]]:
    """Where all skills are mixed in the same units, some will by chance harm each other most.

    Those barely rise above the rest, or else their knockouts are much like `random` units. A true
    group may be close to another, but only if that one is as distinct in turn.
    """
    both_ways, skills = mutual(damage), range(len(damage))

    def between(group: list[int], others: Sequence[int]) -> float:
        return float(both_ways[np.ix_(group, others)].mean()) if len(others) else 0.0

    def stands_out(group: list[int]) -> bool:
        if not (others := [skill for skill in skills if skill not in group]):
            return True
        distinct = (g for g in groups if _within(g, both_ways) >= _CONTRAST * between(group, g))
        background = sorted(set(others).difference(*distinct))
        within, beyond = _within(group, both_ways), between(group, others)
        least = max(_CONTRAST * beyond, _ABOVE_BACKGROUND * between(group, background))
        chance = random[group].mean()
        unlike_random = within >= _UNLIKE_RANDOM * chance or _UNLIKE_RANDOM * beyond <= chance
        return bool(within >= least and unlike_random)

    return list(filter(stands_out, groups))


def stabilities(groups: list[list[int]], resampled: Iterable[np.ndarray]) -> list[float]:
    """For each group, its mean intersection over union with the cluster that is most like it."""
    matches = []
    for damage in resampled if groups else ():
        labels = _clusters(damage)
        sizes = np.bincount(labels)
        common = (np.bincount(labels[group], minlength=len(sizes)) for group in groups)
        matches.append([np.max(both / (sizes + both.sum() - both)) for both in common])
    return np.mean(matches, axis=0).tolist() if groups else []


def _clusters(damage: np.ndarray) -> np.ndarray:
    labels = _cut(mutual(damage)) if len(damage) > 1 else np.zeros(len(damage), dtype=int)
    sizes = np.bincount(labels)
    if not len(clusters := np.flatnonzero(sizes > 1)):
        return labels
    averaging = (labels[:, None] == clusters) / sizes[clusters]
    nearness = np.minimum(damage @ averaging, damage.T @ averaging)
    joins = (sizes[labels] == 1) & (nearness.max(axis=1) >= _NEAR)
    return np.where(joins, clusters[nearness.argmax(axis=1)], labels)


def _cut(both_ways: np.ndarray) -> np.ndarray:
    """Each skill's label. No one height fits all branches, so each joining is judged by itself."""
    labels = np.arange(len(both_ways))
    # By node: its skills, the mutual damage of its closest pair, and whether it is in two parts.
    members, peak, divided = labels[:, None].tolist(), [0.0] * len(labels), [False] * len(labels)
    for *branches, distance, _ in _tree(both_ways):
        (one, other), between = map(int, branches), 1 - distance
        looser = min(peak[one], peak[other])
        distinct = looser >= max(_TIGHT, _CONTRAST * between)
        members.append(skills := members[one] + members[other])
        peak.append(max(peak[one], peak[other], between))
        divided.append(distinct or divided[one] or divided[other])
        if not divided[-1] and (between >= CROSSING or _is_island(skills, between, both_ways)):
            labels[skills] = skills[0]
    return labels


def _is_island(skills: list[int], weakest: float, both_ways: np.ndarray) -> bool:
    """Whether the `weakest` joining among `skills` is far above their ties to any other skill,
    and not far below their mean."""
    if weakest < _SLIGHT or len(skills) == len(both_ways):
        return False
    nearest = np.delete(both_ways[skills].mean(axis=0), skills).max()
    return bool(weakest >= max(_ISOLATION * nearest, _within(skills, both_ways) / _ISOLATION))


def _within(skills: list[int], both_ways: np.ndarray) -> float:
    return float(squareform(both_ways[np.ix_(skills, skills)], checks=False).mean())


def _tree(both_ways: np.ndarray, ordered: bool = False) -> np.ndarray:
    distances = squareform(1 - both_ways, checks=False)
    return hierarchy.linkage(distances, "average", optimal_ordering=ordered)
