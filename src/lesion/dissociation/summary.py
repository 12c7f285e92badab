"""Turn the records of a run's searches into the numbers of its result."""

import itertools
from dataclasses import dataclass

import numpy as np

from lesion.dissociation.bench import Bench
from lesion.dissociation.damage import effect, selectivity
from lesion.dissociation.knockout import random_band
from lesion.dissociation.preference import answers_lie_one_way, shift
from lesion.dissociation.splits import SPLIT_NAMES, TEST
from lesion.dissociation.verdict import MIN_SELECTIVITY, decide, obstacles, preference_doubts
from lesion.masks.mask import Mask
from lesion.masks.select import overlap
from lesion.runs.folder import Json
from lesion.stats.bootstrap import mean_interval
from lesion.tasks.pool import credit

_UNSETTLED_GAP = 0.1
# For the choices that `lesion study calibration` shows to be weak.
_CHOICE_CAUTIONS = {
    "weight": (
        "Weight masks can separate two skills that share every neuron, by cutting the connections "
        "that carry one of them. Take this verdict as weaker evidence of separate parts than one "
        "on neurons."
    ),
    "keep": (
        "The keep objective misses most separations in networks that are known to be modular. Use "
        "knockout before concluding that there is none."
    ),
    "magnitude": (
        "Magnitude never sees the tasks, and finds next to no separations. It is only a baseline."
    ),
}


@dataclass(frozen=True)
class Searches:
    """One task's knockouts, a seed each, and the selectivity of the controls that took a search."""

    masks: list[Mask]
    records: list[Json]
    controls: dict[str, float]

    @property
    def best(self) -> int:
        """The seed that did best on validation."""
        return int(np.argmax([record["merit"] for record in self.records]))


def summarise(bench: Bench, searches: list[Searches]) -> Json:
    names = bench.pool.names
    by_ablation = {
        ablation: {
            name: _task(bench, index, searches[index], ablation) for index, name in enumerate(names)
        }
        for ablation in ["zero", *searches[0].records[0]["other_ablations"]]
    }
    tasks = by_ablation["zero"]
    verdict, sentence, reasons = decide(tasks, bench.layout.unit)
    best = {name: found.masks[found.best] for name, found in zip(names, searches, strict=True)}
    for name, task in tasks.items():
        task["separable"] = not obstacles(name, task) and not preference_doubts(name, task)
    choices = (bench.layout.unit, bench.settings.objective, bench.settings.search.method)
    return {
        "verdict": verdict,
        "sentence": sentence,
        "reasons": reasons,
        "cautions": [caution for name in names for caution in _cautions(name, tasks[name])]
        + [_CHOICE_CAUTIONS[choice] for choice in choices if choice in _CHOICE_CAUTIONS],
        "tasks": tasks,
        "ablations": {
            ablation: {
                "verdict": decide(found, bench.layout.unit)[0],
                "selectivity": {name: task["selectivity"] for name, task in found.items()},
            }
            for ablation, found in by_ablation.items()
        },
        "random_band": random_band(bench),
        "overlap": [
            {"tasks": [one, other], **overlap([best[one], best[other]])}
            for one, other in itertools.combinations(names, 2)
        ],
        "sites": {site.name: site.size for site in bench.layout.sites},
    }


def _task(bench: Bench, target: int, searches: Searches, ablation: str) -> Json:
    pool, splits, records = bench.pool, bench.splits, searches.records
    test = splits.items(TEST, target)
    if ablation != "zero":
        records = [{**record, "ablated": record["other_ablations"][ablation]} for record in records]
    ablated = np.array([bench.spread(record["ablated"]) for record in records])
    measured = effect(splits, pool.chance, bench.intact, ablated, target)
    at_random = np.array(
        [bench.damages(bench.spread(m), TEST) for record in records for m in record["random"]]
    )
    shifts = [found for row in ablated if (found := shift(pool, test, bench.intact, row))]
    best = searches.masks[searches.best]

    def by_task(values: list) -> Json:
        return dict(zip(pool.names, values, strict=True))

    def accuracies(key: str) -> Json | None:
        if records[0][key] is None:
            return None
        rows = [bench.spread(record[key]) for record in records]
        tests = [splits.items(TEST, task) for task in splits.tasks]
        return by_task([float(np.mean([bench.accuracy(r, i) for r in rows])) for i in tests])

    return {
        "chance": float(pool.tasks[target].chance),
        "items": {name: len(splits.items(i, target)) for i, name in enumerate(SPLIT_NAMES)},
        "groups": {name: splits.count_groups(i, target) for i, name in enumerate(SPLIT_NAMES)},
        "intact": mean_interval(credit(bench.intact[test], pool.chance[test]), splits.group[test]),
        "ablated_accuracy": accuracies("ablated"),
        "kept_accuracy": accuracies("kept"),
        "damage": by_task(measured.damage),
        "firm_damage": by_task(
            np.mean([bench.firm_damages(m, TEST) for m in ablated], axis=0).tolist()
        ),
        "selectivity": measured.selectivity,
        "controls": {
            "random": {
                "selectivity": float(selectivity(at_random, target).mean()),
                "damage": by_task(at_random.mean(axis=0).tolist()),
            },
            **{name: {"selectivity": value} for name, value in searches.controls.items()},
        },
        "answers_lie_one_way": answers_lie_one_way(pool, target),
        "preference": {
            key: float(np.mean([getattr(found, key) for found in shifts]))
            for key in ("share", "damage", "lasting")
        }
        if shifts
        else None,
        "knockout": {
            "best": searches.best,
            "size": best.removed,
            "by_site": {site: int((~kept).sum()) for site, kept in best.items()},
            "overlap_of_seeds": overlap(searches.masks),
        },
        "seeds": [
            {
                **{key: record[key] for key in ("size", "gates", "curve")},
                "selectivity": float(selectivity(bench.damages(row, TEST), target)),
            }
            for record, row in zip(records, ablated, strict=True)
        ],
    }


def _cautions(name: str, task: Json) -> list[str]:
    cautions = []
    for gates in (seed["gates"] for seed in task["seeds"] if seed["gates"]):
        if not gates["moved"] or abs(gates["soft"] - gates["hard"]) > _UNSETTLED_GAP:
            cautions.append(
                f"The gates for {name} didn't settle: validation accuracy is {gates['soft']:.2f} "
                f"with soft gates and {gates['hard']:.2f} with hard ones. The result uses hard "
                "masks only; more steps or a higher learning rate may find better ones."
            )
            break
    if (leak := task["controls"]["shuffled"]["selectivity"]) > MIN_SELECTIVITY:
        cautions.append(
            f"Items dealt out at random reached a selectivity of {leak:.2f} against {name}, where "
            "about 0 is expected. The test split is small, or related items need a common group."
        )
    return cautions
