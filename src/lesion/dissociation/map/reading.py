"""From the matrix to a `SkillMap`: the order of the skills, their groups, and what to say."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import torch

from lesion.dissociation.map import grouping
from lesion.dissociation.map.matrix import Matrix
from lesion.dissociation.map.surface import Likeness, variance_explained
from lesion.masks.mask import Mask
from lesion.results.records import EstimateError, Group, Knockout
from lesion.results.settings import MapSettings
from lesion.results.skill_map import FORMAT, UNIT_COLUMNS, SkillMap
from lesion.stats.bootstrap import Interval

_RESAMPLES = 200
# Words and answers explain a group if they predict this share of its mutual damage.
EXPLAINED = 0.75
# More links than this among the audited cells mean that the estimates hide many others.
_MISSED = 0.05


@dataclass(frozen=True)
class Skill:
    name: str
    mask: Mask
    units: pd.DataFrame
    answers_lie_one_way: bool


def read_map(
    skills: Sequence[Skill],
    matrix: Matrix,
    likeness: Likeness,
    settings: MapSettings,
    notes: list[str],
    items: pd.DataFrame,
    **fields: Any,
) -> SkillMap:
    """`fields` are those of a `SkillMap` that need no reading."""
    names, beyond_random = [skill.name for skill in skills], matrix.beyond_random()
    mutual = grouping.mutual(beyond_random)
    predicted = likeness.predict(mutual)
    clusters = grouping.find_groups(beyond_random, matrix.harmed)
    found = grouping.standing_out(
        clusters, matrix.damage.clip(0, 1), matrix.survey.estimates.random
    )
    leaves = grouping.leaf_order(beyond_random)
    members = [sorted(group, key=leaves.index) for group in found]
    order = list(dict.fromkeys([*(skill for group in members for skill in group), *leaves]))
    resampled = map(matrix.beyond_random, matrix.resampled(_RESAMPLES, settings.seed))
    groups = [
        _group(group, stability, skills, matrix, mutual, predicted)
        for group, stability in zip(members, grouping.stabilities(members, resampled), strict=True)
    ]
    errors = matrix.estimate_errors()
    units = [skills[skill].units for skill in order] or [pd.DataFrame(columns=UNIT_COLUMNS)]
    return SkillMap(
        format=FORMAT,
        kind="map",
        status="complete",
        sentence=_sentence(matrix.link, members, len(fields["skipped"]), settings.unit),
        cautions=[*notes, *_cautions(skills, matrix.survey.weak, errors)],
        skills=[names[skill] for skill in order],
        groups=[group.skills for group in groups],
        group_details=groups,
        relations=matrix.relations(names),
        knockouts={names[skill]: _knockout(skill, skills[skill], matrix) for skill in order},
        estimate_errors=errors,
        surface=None if predicted is None else variance_explained(mutual, predicted),
        settings=settings,
        cells=_cells(names, order, matrix, likeness, mutual, predicted),
        units=pd.concat(units, ignore_index=True),
        items=items.reset_index(drop=True),
        masks={names[skill]: skills[skill].mask for skill in order},
        **fields,
    )


def _bounds(mean: Any, reach: Any) -> np.ndarray:
    """The mean, low and high, in [0, 1]. Clipping never shrinks an interval to a point."""
    low, high = np.minimum(mean - reach, 1 - reach / 2), np.maximum(mean + reach, reach / 2)
    return np.clip([mean, low, high], 0, 1)


def _knockout(number: int, skill: Skill, matrix: Matrix) -> Knockout:
    mean, low, high = _bounds(matrix.damage[number, number], matrix.reach[number, number])
    return Knockout(
        size=skill.mask.removed,
        by_site=_by_site(skill.mask),
        damage=Interval(mean=mean, low=low, high=high),
        answers_lie_one_way=skill.answers_lie_one_way,
        weak=bool(matrix.survey.weak[number]),
    )


def _by_site(mask: Mask) -> dict[str, int]:
    counts = (int((~kept).sum()) for kept in mask.values())
    return {site: n for site, n in zip(mask.layout.site_labels, counts, strict=True) if n}


def _group(
    members: list[int],
    stability: float,
    skills: Sequence[Skill],
    matrix: Matrix,
    mutual: np.ndarray,
    predicted: np.ndarray | None,
) -> Group:
    inside = np.isin(np.arange(len(skills)), members)
    pairs = np.outer(inside, inside) & ~np.eye(len(skills), dtype=bool)
    damage, leaving = matrix.damage.clip(0, 1), np.outer(inside, ~inside)
    surface = None if predicted is None else min(1, predicted[pairs].sum() / mutual[pairs].sum())
    removed = Counter(u for skill in members for u in skills[skill].mask.removed_indices.tolist())
    shared = [unit for unit, count in removed.most_common() if count >= max(2, len(members) / 2)]
    layout = skills[0].mask.layout
    return Group(
        skills=[skills[skill].name for skill in members],
        within=damage[pairs].mean(),
        beyond=damage[leaving].mean() if leaving.any() else None,
        stability=stability,
        surface=surface,
        explained_by_surface=bool(surface is not None and surface >= EXPLAINED),
        units=layout.labels(torch.tensor(shared, dtype=torch.long)),
        by_site=_by_site(Mask.removing(layout, shared)),
    )


def _cells(
    names: list[str],
    order: list[int],
    matrix: Matrix,
    likeness: Likeness,
    mutual: np.ndarray,
    predicted: np.ndarray | None,
) -> pd.DataFrame:
    mean, low, high = _bounds(matrix.damage, matrix.reach)
    knockouts, tasks = np.meshgrid(names, names, indexing="ij")
    columns = {
        "knockout": knockouts,
        "task": tasks,
        "damage": mean,
        "low": low,
        "high": high,
        "link": matrix.link,
        "items": matrix.items,
        "p": matrix.p,
        "estimate": matrix.survey.estimates.damage,
        "random": matrix.survey.estimates.random,
        "mutual": mutual,
        "shared words": likeness.words,
        "shared answers": likeness.answers,
        "surface": np.full_like(mutual, np.nan) if predicted is None else predicted,
    }
    return pd.DataFrame({name: c[np.ix_(order, order)].ravel() for name, c in columns.items()})


def _sentence(link: np.ndarray, groups: list[list[int]], skipped: int, unit: str) -> str:
    skills, grouped = len(link), sum(map(len, groups))
    if skills < 2:
        found = f"{('No skill is', 'Only one skill is')[skills]} left, so there is nothing to map."
    elif not groups and (link & link.T).any():
        found = f"Some of the {skills} skills need each other's {unit}s, but no group stands out."
    elif not groups:
        found = f"No two of the {skills} skills clearly need each other's {unit}s."
    else:
        share = f"{'The' if grouped == skills else f'{grouped} of'} {skills} skills"
        count = "one group that shares" if len(groups) == 1 else f"{len(groups)} groups that share"
        found = f"{share} fall into {count} {unit}s."
    aside = "One task is" if skipped == 1 else f"{skipped} tasks are"
    return f"{found} {aside} set aside." if skipped else found


def _cautions(
    skills: Sequence[Skill], weak: np.ndarray, errors: dict[str, EstimateError]
) -> Iterator[str]:
    if one_way := sum(skill.answers_lie_one_way for skill in skills):
        yield (
            f"In {one_way} of the skills the right answers lie one way (marked †), so a mere "
            "shift of preference between the answers looks like losing the skill."
        )
    if weak.any():
        yield (
            f"In {weak.sum()} of the skills wrong answers cancel most of the margin (marked ‡). A "
            "small push takes the rest, so such a skill is never said to depend on another one way."
        )
    if (small := errors.get("small")) and small.links > _MISSED * small.cells:
        yield (
            f"{small.links} of {small.cells} cells with small estimates proved to be links when "
            "measured. Expect as large a share among those that were only estimated."
        )
