"""Maps of two disjoint halves of BLiMP's items, beside the overlap of a t-test's units.

The variable BLIMP names the folder with BLiMP's files, of which every second is used.
"""

import os
import random
from collections.abc import Callable, Mapping
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks import localisers
from benchmarks.measure import Measured
from benchmarks.peers import read_blimp, scored_texts
from lesion import Mask, Pairs, SkillMap, masked, score, skill_map
from lesion.cli.demo import MODEL
from lesion.dissociation.map.loss import Baseline
from lesion.dissociation.relations import CROSSING
from lesion.models.hub import load_language_model
from lesion.progress import announce, track

# The t-test's share of all neurons; and so many cells are ablated, each on so many items.
_TOP, _HELD_OUT_CELLS, _HELD_OUT_ITEMS = 0.01, 100, 40


def run() -> Measured:
    if "BLIMP" not in os.environ:
        announce("skipped: set BLIMP to the folder of BLiMP's files")
        return {}, {}
    model, tokenizer = load_language_model(MODEL, "cpu")
    files = sorted(Path(os.environ["BLIMP"]).glob("*.jsonl"))[::2]
    halves = [{file.stem: read_blimp(file.stem)[side::2] for file in files} for side in (0, 1)]
    maps = [
        skill_map(model, {n: Pairs(rows, tokenizer) for n, rows in half.items()}, out=out)
        for half, out in zip(halves, ("runs/half-1", "runs/half-2"), strict=True)
    ]
    names = sorted(set(maps[0].skills) & set(maps[1].skills))
    masks, layout = maps[0].masks, maps[0].masks[names[0]].layout
    picked = [
        {name: _t_test(model, tokenizer, layout, half[name]) for name in track(names, "t-tests")}
        for half in halves
    ]
    # By half, with a row for each knockout. A mask's `|` keeps what either keeps.
    ours = [found.damage.loc[names, names].to_numpy() for found in maps]
    theirs = [
        np.array([[(top[a] | top[b]).removed / top[a].removed for b in names] for a in names])
        for top in picked
    ]
    pairs = list(permutations(range(len(names)), 2))
    cells = random.Random(0).sample(pairs, min(len(pairs), _HELD_OUT_CELLS))
    tasks = {name: Pairs(halves[1][name][:_HELD_OUT_ITEMS], tokenizer) for name in names}

    def held_out(removed: Mapping[str, Mask], means: Callable[[str], Any]) -> np.ndarray:
        """The damage that the first half's units do to items of the second."""
        damages = []
        for knockout, task in track([(names[a], names[b]) for a, b in cells], "held-out cells"):
            with masked(model, removed[knockout].with_means(means(task))):
                margins = np.array(score(model, tasks[task])["margins"])
            damages.append(_baseline(maps[1], task).loss(margins).mean)
        return np.clip(damages, 0, 1)

    own = {name: masks[name].means for name in names}
    pooled = {site: torch.stack([m[site] for m in own.values()]).mean(0) for site in own[names[0]]}
    by_ours, by_theirs = held_out(masks, own.get), held_out(picked[0], own.get)
    under_pooled = held_out(masks, lambda _: pooled)
    off_diagonal, drawn = tuple(np.transpose(pairs)), tuple(np.transpose(cells))
    ratios = {
        "halves: map": _r(*ours),
        "halves: map, off the diagonal": _r(*(half[off_diagonal] for half in ours)),
        "halves: t-test": _r(*theirs),
        "halves: t-test, off the diagonal": _r(*(half[off_diagonal] for half in theirs)),
        "held-out damage: map": _r(ours[0][drawn], by_ours),
        "held-out damage: t-test": _r(theirs[0][drawn], by_ours),
        "held-out damage: t-test, of its own units": _r(theirs[0][drawn], by_theirs),
        "own means against pooled means": _r(by_ours, under_pooled),
    }
    damages = {"ours": by_ours, "t-test": by_theirs, "ours, with pooled means": under_pooled}
    return ratios, {
        "files": len(files),
        "skills": names,
        "groups": [found.groups for found in maps],
        "mean damage": {name: float(found.mean()) for name, found in damages.items()},
        "cells above the limit": {n: int((found > CROSSING).sum()) for n, found in damages.items()},
    }


def _t_test(model: Any, tokenizer: Any, layout: Any, rows: list[dict[str, Any]]) -> Mask:
    scores = localisers.t_test(model, tokenizer, layout, [*map(scored_texts, rows)])
    return Mask.removing(layout, scores.topk(round(_TOP * layout.size)).indices)


def _baseline(found: SkillMap, task: str) -> Baseline:
    intact = found.items["intact"][found.items["task"] == task].to_numpy()
    each = np.arange(len(intact))
    return Baseline(intact, np.ones(len(intact)), each, each)


def _r(one: np.ndarray, other: np.ndarray) -> float:
    return float(np.corrcoef(one.ravel(), other.ravel())[0, 1])
