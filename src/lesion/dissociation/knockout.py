"""One knockout: search on train, cut the ranking on validation, and score the test split once."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from torch import nn

from lesion.discovery.objectives import Keep, Knockout
from lesion.discovery.search import Found, search
from lesion.dissociation.damage import damage, selectivity
from lesion.dissociation.preference import shift
from lesion.dissociation.settings import Settings
from lesion.dissociation.splits import TEST, TRAIN, VALIDATION, Splits
from lesion.dissociation.verdict import MIN_SELECTIVITY
from lesion.masks.apply import masked
from lesion.masks.gating import gated
from lesion.masks.mask import Mask
from lesion.masks.select import Ranking, count_units, random_like
from lesion.masks.sites import Layout
from lesion.progress import track
from lesion.runs.folder import Json
from lesion.tasks.pool import Pool, credit

RANDOM_DRAWS = 2

_CUTS = 10
# A smaller cut is preferred if it falls short of the best by at most this share.
_NEARLY_AS_GOOD = 0.15
_CLEARLY_DAMAGED = 0.5
_KEPT_ENOUGH = 0.9


@dataclass(frozen=True)
class Bench:
    """What all the searches of a run share. `intact` holds a margin for each item of the pool."""

    model: nn.Module
    layout: Layout
    pool: Pool
    splits: Splits
    intact: np.ndarray
    settings: Settings

    @cached_property
    def test(self) -> np.ndarray:
        return self.splits.items(TEST)

    def margins(self, mask: Mask, items: np.ndarray) -> np.ndarray:
        with masked(self.model, mask):
            return self.pool.score(self.model, items)

    def test_margins(self, mask: Mask) -> list[float]:
        return self.margins(mask, self.test)[self.test].tolist()

    def spread(self, test_margins: list[float]) -> np.ndarray:
        """Stored test margins, back under the pool's numbering."""
        margins = np.full(len(self.pool), np.nan)
        margins[self.test] = test_margins
        return margins

    def damages(self, margins: np.ndarray, split: int) -> np.ndarray:
        by_task = (self.splits.items(split, task) for task in self.splits.tasks)
        return np.array([damage(self.intact[i], margins[i], self.pool.chance[i]) for i in by_task])

    def accuracy(self, margins: np.ndarray, items: np.ndarray) -> float:
        return float(credit(margins[items], self.pool.chance[items]).mean())


def find_knockout(
    bench: Bench, target: int, seed: int, label: str | None, random_draws: int = RANDOM_DRAWS
) -> tuple[Mask, Json]:
    """The mask that removes the target's part, and a record of the search and its effect."""
    keeping = bench.settings.objective == "keep"
    own, *others = (
        bench.splits.items(TRAIN, task)
        for task in sorted(bench.splits.tasks, key=lambda task: task != target)
    )
    pool, intact = bench.pool, bench.intact
    objective = Keep(pool, intact, own) if keeping else Knockout(pool, intact, own, others)
    found = search(bench.model, bench.layout, objective, bench.settings.search, seed, label)

    ranking = Ranking(bench.layout, found.scores)
    sizes = track(_sizes(bench, found), label and f"{label}, choosing a size")
    curve = [_try_cut(bench, ranking.top(size), target) for size in sizes]
    chosen = _choose_to_keep(curve) if keeping else _choose_to_remove(curve, target)
    part = ranking.top(chosen["size"])

    # How much of what the search saw is lost by rounding its gates.
    items = bench.splits.items(VALIDATION, target)
    gates = {"soft": found.membership, "hard": (found.scores > 0).float()}
    accuracies = {}
    for name, membership in gates.items():
        with gated(bench.model, bench.layout, objective.gates(membership)):
            accuracies[name] = bench.accuracy(pool.score(bench.model, items), items)

    draws = np.random.SeedSequence(seed).generate_state(random_draws).tolist()
    return ~part, {
        "seed": seed,
        "size": chosen["size"],
        "merit": chosen["merit"],
        "curve": curve,
        "gates": {**accuracies, "moved": found.moved},
        "ablated": bench.test_margins(~part),
        "kept": bench.test_margins(part) if keeping else None,
        "random": [bench.test_margins(random_like(~part, draw)) for draw in draws],
    }


def _sizes(bench: Bench, found: Found) -> list[int]:
    if bench.settings.size is not None:
        return [count_units(bench.settings.size, bench.layout)]
    half, own = bench.layout.size // 2, int((found.scores > 0).sum())
    sizes = [*np.geomspace(1 if half < 256 else 4, half, _CUTS), own / 2, own, own * 2]
    return sorted({int(np.clip(round(size), 1, half)) for size in sizes})


def _try_cut(bench: Bench, part: Mask, target: int) -> Json:
    size, own = (~part).removed, bench.splits.items(VALIDATION, target)
    if bench.settings.objective == "keep":
        lost = damage(bench.intact[own], bench.margins(part, own)[own], bench.pool.chance[own])
        return {"size": size, "merit": 1 - lost}

    margins = bench.margins(~part, bench.splits.items(VALIDATION))
    damages = bench.damages(margins, VALIDATION)
    preference = shift(bench.pool, own, bench.intact, margins)
    lasting = damages[target] - (preference.explained if preference else 0)
    # Harm to another task counts double, since the verdict bounds it on its own as well.
    merit = lasting - 2 * np.delete(damages, target).max()
    return {"size": size, "merit": float(merit), "damage": damages.tolist()}


def _choose_to_remove(curve: list[Json], target: int) -> Json:
    best = _smallest_of_the_best(curve)
    if selectivity(np.array(best["damage"]), target) > MIN_SELECTIVITY:
        return best
    # Nothing is selective. Only a cut that harms the target can show that the others go with it.
    enough = min(_CLEARLY_DAMAGED, max(cut["damage"][target] for cut in curve))
    return _smallest_of_the_best([cut for cut in curve if cut["damage"][target] >= enough])


def _choose_to_keep(curve: list[Json]) -> Json:
    enough = (cut for cut in curve if cut["merit"] >= _KEPT_ENOUGH)
    return next(enough, _smallest_of_the_best(curve))


def _smallest_of_the_best(curve: list[Json]) -> Json:
    best = max(cut["merit"] for cut in curve)
    return next(cut for cut in curve if cut["merit"] >= best - _NEARLY_AS_GOOD * abs(best))
