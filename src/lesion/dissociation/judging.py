"""From every task's readings to the result of a run."""

from collections.abc import Mapping, Sequence
from itertools import combinations
from typing import Any

import numpy as np
import pandas as pd

from lesion.dissociation.cautions import cautions
from lesion.dissociation.damage import Harm, Yardstick
from lesion.dissociation.folds import FOLDS
from lesion.dissociation.reading import Reading, intact_accuracy
from lesion.dissociation.relations import MAX_COLLATERAL, MIN_SELECTIVITY, Decision, decide
from lesion.masks.select import overlap
from lesion.results import records
from lesion.results.settings import Settings
from lesion.results.units import unit_table
from lesion.results.verdict import FORMAT, Result


def judge(
    readings: Mapping[str, Reading],
    tasks: Mapping[str, records.TaskResult],
    settings: Settings,
    given: bool,
    notes: Sequence[str],
    **about: Any,
) -> Result:
    """`about` has the model and the provenance."""
    first = next(iter(readings.values()))
    names = list(first.effects)
    yardstick, layout = first.yardstick, first.of.saved.mask.layout
    decision = decide(names, tasks, layout.unit, given)
    tasks = {name: t.changed(separable=name in decision.separable) for name, t in tasks.items()}
    masks = {name: [c.mask for c in found.of.candidates] for name, found in readings.items()}
    saved = {name: found.of.saved.mask for name, found in readings.items()}
    main = records.UnderAblation(
        verdict=decision.verdict, selectivity={name: t.selectivity for name, t in tasks.items()}
    )
    units = (
        unit_table(name, masks[name], found.of.best, found.of.saved.units, found.effects)
        for name, found in readings.items()
    )
    return Result(
        format=FORMAT,
        kind="dissociation",
        status="complete",
        verdict=decision.verdict,
        sentence=decision.sentence,
        reasons=decision.reasons,
        cautions=list(dict.fromkeys([*cautions(tasks, settings, layout), *notes])),
        relations=decision.relations,
        baselines={name: _baseline(yardstick, name) for name in names},
        tasks=tasks,
        ablations={settings.ablation: main, **_other_ablations(readings, decision)},
        random_band=_random_band(tasks),
        overlap=[
            records.PairOverlap(tasks=[one, other], **overlap([saved[one], saved[other]]))
            for one, other in combinations(saved, 2)
        ],
        sites={site.name: site.size for site in layout.sites},
        settings=Settings(**settings.model_dump()),
        masks_given=given,
        seed_masks=masks,
        units=pd.concat(units, ignore_index=True),
        items=_items(yardstick, readings, names),
        **about,
    )


def _baseline(yardstick: Yardstick, name: str) -> records.Baseline:
    items = yardstick.folds.items(task := yardstick.pool.names.index(name))
    chance = yardstick.pool.chance[items].mean()
    return records.Baseline(
        chance=chance, accuracy=intact_accuracy(yardstick, task), items=len(items)
    )


def _other_ablations(
    readings: Mapping[str, Reading], decision: Decision
) -> dict[str, records.UnderAblation]:
    """These can only take a separation away. On a third of the items, they go by the estimates."""
    harms = {name: reading.under_other_ablations() for name, reading in readings.items()}

    def holds(name: str, harm: Harm) -> bool:
        others = np.delete([found["mean"] for found in harm.damage], readings[name].of.task)
        own = harm.damage[readings[name].of.task]["mean"]
        return bool(others.max() < MAX_COLLATERAL and own - others.max() > MIN_SELECTIVITY)

    found = {}
    for ablation in next(iter(harms.values())):
        held = [holds(name, harms[name][ablation]) for name in decision.separable]
        verdict: records.Verdict = "inconclusive"
        if decision.verdict in ("double", "single") and any(held):
            verdict = decision.verdict if all(held) else "single"
        selectivity = {name: harm[ablation].selectivity for name, harm in harms.items()}
        found[str(ablation)] = records.UnderAblation(verdict=verdict, selectivity=selectivity)
    return found


def _random_band(tasks: Mapping[str, records.TaskResult]) -> list[records.RandomBand]:
    cuts = [cut for task in tasks.values() for cut in task.knockout.random or ()]
    return [
        records.RandomBand(size=size, damage=[cut.damage for cut in cuts if cut.size == size])
        for size in sorted({cut.size for cut in cuts})
    ]


def _items(yardstick: Yardstick, readings: Mapping[str, Reading], names: list[str]) -> pd.DataFrame:
    pool, margins = yardstick.pool, {}
    for name, reading in readings.items():
        for replicate, row in enumerate(reading.rows(reading.of.ablated)):
            margins[f"without {name}@{replicate}"] = row
    tested = ~np.isnan(list(margins.values())).all(axis=0)
    columns = {
        "task": [pool.names[task] for task in pool.task],
        "item": pool.row + 1,
        "split": np.where(tested, "test", "train"),
        "group": pool.groups,
        "text": pool.texts,
        "intact": yardstick.intact,
        **margins,
        **{f"without {name}@saved": found.saved_margins for name, found in readings.items()},
        "fold": yardstick.folds.shard % FOLDS,
    }
    order = np.concatenate([yardstick.folds.items(pool.names.index(name)) for name in names])
    return pd.DataFrame(columns).iloc[order].reset_index(drop=True)
