"""Try on a few items whether the fast ways to patch give each item its own values."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean

import numpy as np

from lesion.experiment.measures import Margins
from lesion.patching.patcher import Patcher
from lesion.patching.taps import Misaligned, can_tap
from lesion.scoring.twins import TextTwins
from lesion.units.sites import Site

# Other batches or threads move a margin by well under this share of the largest.
ROUNDING = 0.02
# So many fit into a batch, before anything is known of their size.
ITEMS_TO_TRY = 6
# In tokens. Shorter ones are much alike, so a tree holds few of them anyway.
_LONG_OPENING = 2


def require_aligned(patcher: Patcher, rows: np.ndarray) -> None:
    """That every unit can take its value on an item's own twin, whatever else is in the batch."""
    for site in (site for site in patcher.layout.sites if not can_tap(patcher.model, site)):
        raise Misaligned(f"{site.name} has no activations to replace")
    every, one_lane = [np.arange(patcher.layout.size)], np.zeros(len(patcher.pool), dtype=int)
    together, apart = (_patched(patcher, some, one_lane, every) for some in (rows, rows[::-2]))
    if not _agree(together[rows[::-2]], apart[rows[::-2]]):
        raise Misaligned("its activations don't lie in the order of the tokens")


def misaligned_sites(patcher: Patcher, rows: np.ndarray) -> list[Site]:
    """The sites that can't take a twin's values. One of them fails all, so this halves.

    A list of experts counts as one, since by chance a few items may all go to the same expert.
    """

    def among(blocks: Sequence[list[Site]]) -> list[Site]:
        sites = tuple(site for block in blocks for site in block)
        try:
            require_aligned(replace(patcher, layout=replace(patcher.layout, sites=sites)), rows)
        except Misaligned:
            half = len(blocks) // 2
            return [*among(blocks[:half]), *among(blocks[half:])] if half else list(sites)
        return []

    blocks: dict[str, list[Site]] = {}
    for site in patcher.layout.sites:
        blocks.setdefault(site.name.partition("experts.")[0], []).append(site)
    return among(list(blocks.values()))


def can_share_passes(patcher: Patcher, rows: np.ndarray) -> bool:
    """Whether items that lose different units give, in one pass, what they give apart."""
    if patcher.twins is None or not all(can_tap(patcher.model, s) for s in patcher.layout.sites):
        return False
    lanes = np.zeros(len(patcher.pool), dtype=int)
    lanes[rows] = np.arange(len(rows)) % 3
    units = [np.arange(lane, patcher.layout.size, 3) for lane in range(3)]
    try:
        together = _patched(replace(patcher, shares_passes=True), rows, lanes, units)
    except Misaligned:
        return False
    return _agree(together[rows], _patched(patcher, rows, lanes, units)[rows])


def can_skip_openings(patcher: Patcher, rows: np.ndarray) -> bool:
    """Whether it is worth running only once what items and twins begin with, and gives the same."""
    model, twins = patcher.model, patcher.twins
    if not (patcher.twinned and isinstance(twins, TextTwins)):
        return False
    if fmean(len(twins.shared_opening(model, row)) for row in rows.tolist()) < _LONG_OPENING:
        return False
    one_lane, units = np.zeros(len(patcher.pool), dtype=int), [np.arange(0, patcher.layout.size, 3)]
    try:
        skipping = _patched(replace(patcher, skips_openings=True), rows, one_lane, units)
    except Exception:  # Models refuse a cache in many ways.
        return False
    return _agree(skipping[rows], _patched(patcher, rows, one_lane, units)[rows], ROUNDING / 20)


def _patched(
    patcher: Patcher, rows: np.ndarray, lanes: np.ndarray, units: list[np.ndarray]
) -> np.ndarray:
    pieces = (Margins.of(*scored) for scored in patcher.scored(rows, lanes, units))
    return Margins.joined(pieces).spread(len(patcher.pool))


def _agree(one: np.ndarray, other: np.ndarray, share: float = ROUNDING) -> bool:
    return bool(np.abs(one - other).max() <= share * np.abs(one).max())
