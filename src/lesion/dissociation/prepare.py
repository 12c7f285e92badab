"""Everything that can be checked before the first search."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from torch import nn

from lesion.discovery.balance import Balance, margin_limit
from lesion.discovery.preflight import ends_of, without, working_sites
from lesion.dissociation.damage import Yardstick
from lesion.dissociation.folds import Folds
from lesion.errors import LesionError, nearest
from lesion.masks.apply import require_fit
from lesion.masks.locate import NamedSites, Patterns, coverage, locate
from lesion.masks.mask import Mask
from lesion.masks.sites import Layout
from lesion.results.settings import MAX_TASKS
from lesion.runs.folder import different_run
from lesion.stats.bootstrap import mean_interval
from lesion.tasks.pool import Pool, credit
from lesion.tasks.protocol import Task

_ITEMS_FOR_CHECKS, _ITEMS_FOR_GATE = 16, 64
# Another thread count moves pythia-70m's margins by about 0.1% of the largest.
_ROUNDING = 0.01
_MOST = 0.5
# The lower end of the intact accuracy must cover this share of the way from chance to perfect.
_CLEARLY_ABOVE = 0.1


class AtChance(LesionError):
    """The intact model has no skill to remove."""


def require_task_names(tasks: Mapping[str, Task], most: int = MAX_TASKS) -> None:
    if not isinstance(tasks, Mapping) or not 2 <= len(tasks) <= most:
        raise LesionError(f"give from 2 to {most} tasks, as a mapping from name to task")
    if not all(isinstance(name, str) and name for name in tasks):
        raise LesionError(f"task names must be non-empty strings, not {list(tasks)}")
    if len({name.casefold() for name in tasks}) < len(tasks):
        raise LesionError(f"task names become file names, so case can't tell {list(tasks)} apart")


def require_known(what: str, given: Iterable[str], names: Collection[str]) -> None:
    for name in (name for name in given if name not in names):
        raise LesionError(
            f"{what} is for {name!r}, which is no task; the nearest are {nearest(str(name), names)}"
        )


def require_writable(pool: Pool) -> None:
    for text in (*pool.names, *pool.groups, *pool.texts):
        try:
            text.encode()
        except UnicodeEncodeError:
            raise LesionError(f"{text!a} holds half of a character, so it can't be saved") from None


def sites_to_search(
    model: nn.Module,
    pool: Pool,
    folds: Folds,
    unit: Any,
    include: Patterns | None,
    sites: NamedSites | None,
    each: int = _ITEMS_FOR_CHECKS,
) -> tuple[Layout, list[str]]:
    """The working sites, and cautions about them, from so many items of `each` task."""
    layout = locate(model, unit, include, sites)
    items = folds.sample(each)
    ends, cautions = ends_of(model, layout, pool, items), []
    if include is None and sites is None:
        vectors = [site for site in layout.sites if unit == "weight" and len(site.shape) < 2]
        layout = without(layout, [*ends, *vectors])
        if not layout.sites:
            raise LesionError(
                "the model has only embeddings and readouts, which are left out; "
                "ask for them with `include`"
            )
    elif ends:
        cautions.append(
            f"The sites include an embedding or a readout ({ends[0].name}). Cutting a task's own "
            "rows there separates any two tasks, whatever the rest of the model does."
        )
    layout = working_sites(model, layout, pool, items)
    if (
        include is None
        and sites is None
        and unit != "weight"
        and (share := coverage(model, layout)) < _MOST
    ):
        cautions.append(
            f"Only {share:.0%} of the model's {unit}s could be searched, so the result says "
            "nothing of the rest."
        )
    if layout.size < 2:
        raise LesionError(f"there is only one {unit} to search")
    return layout, cautions


def common_layout(model: nn.Module, masks: Mapping[str, Mask], names: Collection[str]) -> Layout:
    """The sites of all of the given masks."""
    if not isinstance(masks, Mapping) or not masks or isinstance(masks, Mask):
        raise LesionError("give the masks as a mapping from a task's name to a Mask")
    require_known("a mask", masks, names)
    for name, mask in masks.items():
        if not isinstance(mask, Mask) or not mask.removed:
            raise LesionError(f"the mask for {name!r} must be a Mask that removes some units")
        require_fit(model, mask.layout)
    layouts = sorted((masks[name].layout for name in sorted(masks)), key=lambda own: -own.size)
    if len(units := {layout.unit for layout in layouts}) > 1:
        raise LesionError(f"the masks must all have one unit, not {sorted(units)}")
    sites = {site.name: site for layout in layouts for site in layout.sites}
    return replace(layouts[0], sites=tuple(sites.values()))


def sample_margins(model: nn.Module, pool: Pool, folds: Folds) -> np.ndarray:
    """The intact margins of enough items to show each skill; NaN for the rest."""
    margins, balance = np.full(len(pool), np.nan), Balance.of(pool)
    for task, name in enumerate(pool.names):
        every = folds.items(task)
        # Without a checksum of the items, only their margins can show that they have changed.
        hashed = pool.contents[every[0]] is not None
        for items in [folds.sample(_ITEMS_FOR_GATE, tasks=[task])] * hashed + [every]:
            margins[items] = pool.score(model, items)[items]
            if not (why := why_at_chance(balance, folds, items, margins)):
                break
        else:
            raise AtChance(
                f"the intact model is not clearly above chance on {name!r}: {why}, so there is "
                "no skill to remove. Try easier items, more items or a stronger model"
            )
    return margins


def require_same_margins(folder: Path, stored: Yardstick, sample: np.ndarray) -> None:
    """They show, as no checksum can, a changed tokenizer or metric. Each task has its own scale."""
    for task, name in enumerate(stored.pool.names):
        items = np.flatnonzero((stored.folds.task == task) & ~np.isnan(sample))
        before = stored.intact[items]
        scale = np.nan_to_num(margin_limit(before) / 3, posinf=0)  # Every item may be a tie.
        if not np.allclose(sample[items], before, _ROUNDING, _ROUNDING * scale):
            raise different_run(folder, f"the intact model scores {name!r} differently now")


def why_at_chance(
    balance: Balance, folds: Folds, items: np.ndarray, margins: np.ndarray
) -> str | None:
    chance, weights = balance.chance[items], balance.weight[items]
    accuracy = mean_interval(credit(margins[items], chance), folds.group[items], weights=weights)
    if accuracy["low"] > chance.mean() + _CLEARLY_ABOVE * (1 - chance.mean()):
        return None
    return (
        f"with its answers weighted equally, the accuracy is {accuracy['mean']:.2f} (95% interval "
        f"{accuracy['low']:.2f} to {accuracy['high']:.2f}) against {chance.mean():.2f}"
    )
