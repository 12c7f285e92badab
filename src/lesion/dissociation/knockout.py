"""One knockout: search on train, cut the ranking on validation, and score the test split once."""

import numpy as np
import torch

from lesion.discovery.ablations import ablations_for
from lesion.discovery.objectives import Keep, Knockout, Objective
from lesion.discovery.search import Found, search
from lesion.dissociation.bench import Bench
from lesion.dissociation.damage import damage, selectivity
from lesion.dissociation.preference import shift
from lesion.dissociation.splits import TRAIN, VALIDATION
from lesion.dissociation.verdict import MIN_SELECTIVITY
from lesion.masks.gating import gated
from lesion.masks.mask import Mask
from lesion.masks.select import Ranking, count_units, random_like
from lesion.masks.sites import Layout
from lesion.progress import track
from lesion.runs.folder import Json

_RANDOM_DRAWS = 2
_CUTS = 10
# A smaller cut is preferred if it falls short of the best by at most this share.
_NEARLY_AS_GOOD = 0.15
_CLEARLY_DAMAGED = 0.5
_KEPT_ENOUGH = 0.9


def find_knockout(
    bench: Bench, target: int, seed: int, label: str | None, is_control: bool = False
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

    record = {
        "size": chosen["size"],
        "merit": chosen["merit"],
        "curve": curve,
        "gates": _soft_and_hard(bench, objective, found, target),
        "ablated": bench.test_margins(~part),
        "kept": bench.test_margins(part) if keeping else None,
    }
    if not is_control:
        draws = np.random.SeedSequence(seed).generate_state(_RANDOM_DRAWS).tolist()
        record["random"] = [bench.test_margins(random_like(~part, draw)) for draw in draws]
        record["other_ablations"] = {
            ablation: bench.test_margins(~part, ablation, seed)
            for ablation in ablations_for(bench.layout)[1:]
        }
    return ~part, record


def random_band(bench: Bench) -> list[Json]:
    """The validation damage to each task from a few random masks, over the range of sizes."""
    generator, validation = torch.Generator().manual_seed(0), bench.splits.items(VALIDATION)
    rankings = [
        Ranking(bench.layout, torch.rand(bench.layout.size, generator=generator)) for _ in range(3)
    ]
    return [
        {
            "size": size,
            "damage": [
                bench.damages(bench.margins(~ranking.top(size), validation), VALIDATION).tolist()
                for ranking in rankings
            ],
        }
        for size in _size_grid(bench.layout)[::-2][::-1]
    ]


def _soft_and_hard(bench: Bench, objective: Objective, found: Found, target: int) -> Json | None:
    """How much of what the search saw is lost by rounding its gates."""
    if found.membership is None:
        return None
    items, accuracies = bench.splits.items(VALIDATION, target), {}
    for name, membership in (("soft", found.membership), ("hard", (found.scores > 0).float())):
        with gated(bench.model, bench.layout, objective.gates(membership)):
            accuracies[name] = bench.accuracy(bench.pool.score(bench.model, items), items)
    return {**accuracies, "moved": found.moved}


def _size_grid(layout: Layout) -> list[int]:
    half = layout.size // 2
    return sorted({round(size) for size in np.geomspace(1 if half < 256 else 4, half, _CUTS)})


def _sizes(bench: Bench, found: Found) -> list[int]:
    if bench.settings.size is not None:
        return [count_units(bench.settings.size, bench.layout)]
    grid, own = _size_grid(bench.layout), int((found.scores > 0).sum())
    near_own = [] if found.membership is None else [own // 2, own, own * 2]
    return sorted({*grid, *(size for size in near_own if 1 <= size <= grid[-1])})


def _try_cut(bench: Bench, part: Mask, target: int) -> Json:
    size, own = (~part).removed, bench.splits.items(VALIDATION, target)
    margins = bench.margins(~part, bench.splits.items(VALIDATION))
    damages = bench.damages(margins, VALIDATION)
    if bench.settings.objective == "keep":
        lost = damage(bench.intact[own], bench.margins(part, own)[own], bench.pool.chance[own])
        return {"size": size, "merit": 1 - lost, "damage": damages.tolist()}

    preference = shift(bench.pool, own, bench.intact, margins)
    lasting = damages[target] - (preference.explained if preference else 0)
    # Harm to another task counts double, since the verdict bounds it on its own as well.
    merit = lasting - 2 * np.delete(bench.firm_damages(margins, VALIDATION), target).max()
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
