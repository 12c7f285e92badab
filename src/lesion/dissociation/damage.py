"""Damage and selectivity, with their intervals."""

from dataclasses import dataclass

import numpy as np

from lesion.dissociation.splits import TEST, Splits
from lesion.stats.bootstrap import RESAMPLES, Interval, interval, resampled_sums
from lesion.tasks.pool import credit

_NO_HEADROOM = 1e-9


def damage(intact: np.ndarray, ablated: np.ndarray, chance: np.ndarray) -> float:
    """The share of the intact model's lead over chance that is lost, from margins; in [0, 1]."""
    before, after = credit(intact, chance), credit(ablated, chance)
    return float(np.clip((before - after).sum() / max((before - chance).sum(), _NO_HEADROOM), 0, 1))


def selectivity(damages: np.ndarray, target: int) -> np.ndarray:
    """Damage to the target minus the largest to another task. Tasks run over the last axis."""
    return damages[..., target] - np.delete(damages, target, axis=-1).max(axis=-1)


@dataclass(frozen=True)
class Effect:
    """What one task's knockouts do on the test split, averaged over their seeds."""

    damage: list[Interval]
    selectivity: Interval


def effect(
    splits: Splits, chance: np.ndarray, intact: np.ndarray, ablated: np.ndarray, target: int
) -> Effect:
    """A paired bootstrap over groups and seeds. `ablated` holds margins by (seed, item)."""
    test, seeds = splits.items(TEST), len(ablated)
    before = credit(intact[test], chance[test])
    lost = before - credit(ablated[:, test], chance[test])
    in_task = splits.task[test, None] == np.array(splits.tasks)
    # By (item, line, task): line 0 is the lead over chance, and the others are each seed's loss.
    lines = np.vstack([before - chance[test], lost]).T[:, :, None] * in_task[:, None, :]

    def shares_lost(sums: np.ndarray) -> np.ndarray:
        return sums[..., 1:, :] / np.maximum(sums[..., :1, :], _NO_HEADROOM)

    rng = np.random.default_rng(0)
    unclipped = shares_lost(lines.sum(axis=0))
    observed = unclipped.clip(0, 1)
    # Clipping each resample could shrink an interval to a point, so only the centre is clipped.
    resampled = observed + shares_lost(resampled_sums(lines, splits.group[test], rng)) - unclipped
    resampled = np.take_along_axis(resampled, rng.integers(seeds, size=(RESAMPLES, seeds, 1)), 1)

    alpha = 0.05 / len(splits.tasks)
    groups = [splits.count_groups(TEST, task) for task in splits.tasks]
    return Effect(
        damage=[
            interval(observed[:, task].mean(), resampled[..., task].mean(1), groups[task], alpha)
            for task in splits.tasks
        ],
        selectivity=interval(
            selectivity(observed, target).mean(),
            selectivity(resampled, target).mean(axis=1),
            min(groups),
            alpha,
            bounds=(-1, 1),
        ),
    )
