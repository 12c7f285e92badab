"""Our default knockouts against other localisers', at equal size, on three pairs of BLiMP tasks.

The variable BLIMP names the folder with the files of github.com/alexwarstadt/blimp.
"""

import json
import os
from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
from lesion.dissociation.damage import Yardstick, selectivity
from lesion.dissociation.folds import FOLDS, Folds, held_out, other_than
from lesion.dissociation.setup import pool_of
from torch import Tensor

from benchmarks import localisers
from benchmarks.measure import Measured, timed
from lesion import Mask, Pairs, Result, dissociate, masked
from lesion.cli.demo import MODEL
from lesion.models.hub import load_language_model
from lesion.progress import announce
from lesion.runs.trials import Workspace
from lesion.search.balance import Balance
from lesion.search.methods import contrast

PAIRS = [
    ("determiner_noun_agreement_1", "regular_plural_subject_verb_agreement_1"),
    ("anaphor_gender_agreement", "irregular_plural_subject_verb_agreement_1"),
    ("anaphor_number_agreement", "irregular_past_participle_verbs"),
]
ITEMS = 400
_SEARCHING = ("Means", "Measure", "Blind", "Sparing")


def run() -> Measured:
    if "BLIMP" not in os.environ:
        announce("skipped: set BLIMP to the folder of BLiMP's files")
        return {}, {}
    model, tokenizer = load_language_model(MODEL, "cpu")
    seconds: Counter[str] = Counter()
    found = defaultdict(list)
    for names in PAIRS:
        for name, value in _compare(model.requires_grad_(False), tokenizer, names, seconds):
            found[name].append(round(value, 2))
        announce(json.dumps({**found, "seconds": seconds}))
    means = {f"selectivity: {name}": float(np.mean(values)) for name, values in found.items()}
    return means, {"selectivity": found, "seconds": seconds}


def _compare(
    model: Any, tokenizer: Any, names: tuple[str, str], seconds: Counter[str]
) -> Iterator[tuple[str, float]]:
    """Every method sees the same items as each of our replicates, and is tested on the others."""
    rows = {name: read_blimp(name) for name in names}
    tasks = {name: Pairs(own, tokenizer) for name, own in rows.items()}
    result = _ours(model, tasks, seconds)
    pool = pool_of(model, tasks)
    folds, texts = (
        Folds.of(pool, 0),
        [scored_texts(row) for name in pool.names for row in rows[name]],
    )
    yardstick = Yardstick(pool, folds, Balance.of(pool), pool.score(model, np.arange(len(pool))))
    layout, margins = result.masks[names[0]].layout, defaultdict(list)
    for replicate in range(FOLDS):
        seen = [[texts[i] for i in folds.items(t, other_than(held_out(replicate)))] for t in (0, 1)]
        for method in ("t-test", "Captum", "NeuroSurgeon"):
            scores, cost = timed(
                partial(_scores, method, (model, tokenizer, layout), seen, replicate)
            )
            seconds[method] += cost
            for task, name in enumerate(pool.names):
                ours = result.seed_masks[name][replicate]
                units = scores[task].topk(ours.removed).indices
                for ablation, means in (("zero", None), ("mean", ours.means)):
                    with masked(model, Mask.removing(layout, units, means)):
                        tested = pool.score(model, folds.sample(None, held_out(replicate)))
                    margins[f"{method}, {ablation}", task].append(tested)
    for task, name in enumerate(pool.names):
        yield "lesion", result.tasks[name].selectivity["mean"]
        for key in (key for key, own in margins if own == task):
            yield key, float(selectivity(yardstick.damages(np.array(margins[key, task])), task))


def _ours(model: Any, tasks: dict[str, Pairs], seconds: Counter[str]) -> Result:
    execute = Workspace.execute

    def clocked(workspace: Workspace, trial: Any) -> Any:
        record, cost = timed(partial(execute, workspace, trial))
        seconds["lesion"] += cost * (type(trial).__name__ in _SEARCHING)
        return record

    with patch.object(Workspace, "execute", clocked):
        result, cost = timed(partial(dissociate, model, tasks, progress=False))
    seconds["lesion, with every control"] += cost
    return result


def _scores(method: str, subject: tuple[Any, ...], seen: list[Any], seed: int) -> list[Tensor]:
    if method == "t-test":
        return [localisers.t_test(*subject, own) for own in seen]
    if method == "Captum":
        one, other = (localisers.gradient_times_activation(*subject, own) for own in seen)
        return [contrast(one, [other]), contrast(other, [one])]
    return [localisers.neurosurgeon(*subject, *order, seed) for order in (seen, seen[::-1])]


def read_blimp(name: str) -> list[dict[str, Any]]:
    lines = (Path(os.environ["BLIMP"]) / f"{name}.jsonl").read_text().splitlines()
    return [json.loads(line) for line in lines[:ITEMS]]


def scored_texts(row: dict[str, Any]) -> tuple[str, str]:
    """What `Pairs` scores of a row."""
    if prefix := row.get("one_prefix_prefix"):
        return f"{prefix} {row['one_prefix_word_good']}", f"{prefix} {row['one_prefix_word_bad']}"
    return row["sentence_good"], row["sentence_bad"]
