"""Which combinations of modules are seen in training, and which are held out."""

from collections.abc import Callable, Sequence
from itertools import chain, combinations
from typing import Literal

import numpy as np
from scipy.sparse.csgraph import connected_components

from lesion.errors import LesionError

Combination = tuple[int, ...]
Split = tuple[list[Combination], list[Combination]]
Support = Literal["random", "balanced", "non-compositional", "disconnected", "popular", "unpopular"]

_DRAWS = 1000


def every_combination(modules: int, most: int) -> list[Combination]:
    return list(chain.from_iterable(combinations(range(modules), k) for k in range(1, most + 1)))


def membership(some: Sequence[Combination], modules: int) -> np.ndarray:
    """One row a combination, with 1 for each of its modules."""
    rows = np.zeros((len(some), modules), dtype=int)
    for row, combination in zip(rows, some, strict=True):
        row[list(combination)] = 1
    return rows


def is_connected(some: Sequence[Combination], modules: int) -> bool:
    """Every module occurs, and shared combinations link them all."""
    rows = membership(some, modules)
    return connected_components(rows.T @ rows, directed=False)[0] == 1


def split(support: Support, modules: int, most: int, share: float, seed: int) -> Split:
    """(seen, held out). `share` is that of the seen ones, for "random" and "balanced" alone."""
    every, rng = every_combination(modules, most), np.random.default_rng(seed)
    half, few = modules // 2, max(1, modules // 4)
    if support in ("random", "balanced"):
        seen = _drawn(every, modules, round(share * len(every)), support == "balanced", rng)
    else:
        core = modules - few
        # Each module outside the core occurs once, beside one of the core.
        rare = {(int(rng.integers(core)), module) for module in range(core, modules)}
        rules: dict[str, Callable[[Combination], bool]] = {
            "non-compositional": lambda c: modules - 1 not in c,
            "disconnected": lambda c: c[-1] < half or c[0] >= half,
            "popular": lambda c: c[0] < few,
            "unpopular": lambda c: c[-1] < core or c in rare,
        }
        seen = list(filter(rules[support], every))
    return seen, sorted(set(every) - set(seen))


def ring_or_halves(modules: int, connected: bool) -> Split:
    """Single modules, and the pairs within each half or else as many that tie a ring together.

    The ring's pairs are opposites, then the nearest neighbours. With a multiple of four modules,
    each has as many partners either way. Both are tested on the pairs that neither has seen.
    """
    singles, pairs = every_combination(modules, 1), list(combinations(range(modules), 2))
    halves = [(a, b) for a, b in pairs if (a < modules // 2) == (b < modules // 2)]
    apart = {(a, b): min(b - a, modules - b + a) % (modules / 2) for a, b in pairs}
    ring = sorted(pairs, key=apart.__getitem__)[: len(halves)]
    return [*singles, *(ring if connected else halves)], sorted({*pairs} - {*ring, *halves})


def _drawn(
    every: list[Combination], modules: int, count: int, balanced: bool, rng: np.random.Generator
) -> list[Combination]:
    rows = membership(every, modules)
    for _ in range(_DRAWS if 0 < count < len(every) else 0):
        chosen = np.arange(len(every))[rng.permutation(len(every))]
        if balanced:
            _even_out(chosen, count, rows)
        seen = [every[index] for index in sorted(chosen[:count])]
        if is_connected(seen, modules) and (
            not balanced or np.ptp(rows[chosen[:count]].sum(0)) < 2
        ):
            return seen
    raise LesionError(
        f"found no way to connect {modules} modules with {count} of {len(every)} combinations "
        "and hold some out; change the share"
    )


def _even_out(order: np.ndarray, count: int, rows: np.ndarray) -> None:
    """Swap seen combinations for held-out ones while that brings the modules' counts closer."""
    counts = rows[order[:count]].sum(axis=0)
    for at in range(count):
        if np.ptp(counts) < 2:
            return
        after = counts - rows[order[at]] + rows[order[count:]]
        best = after.var(axis=1).argmin()
        if after[best].var() < counts.var():
            counts, order[[at, count + best]] = after[best], order[[count + best, at]]
