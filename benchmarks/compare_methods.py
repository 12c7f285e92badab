"""Compare the ranking methods on a language model and pair files: one search for each task.

python benchmarks/compare_methods.py MODEL FILE FILE... [--items N] [--steps N]
"""

import time
from pathlib import Path
from typing import get_args

import cyclopts
import numpy as np

from lesion.discovery.settings import Method, Search
from lesion.dissociation.bench import Bench
from lesion.dissociation.damage import selectivity
from lesion.dissociation.knockout import find_knockout
from lesion.dissociation.settings import Settings
from lesion.dissociation.splits import TEST, split_by_group
from lesion.masks.locate import locate
from lesion.masks.state import frozen
from lesion.models.hub import load_language_model
from lesion.tasks.pair_file import read_pairs
from lesion.tasks.pairs import Pairs
from lesion.tasks.pool import Pool


def main(name: str, files: list[Path], /, *, items: int = 500, steps: int = 60) -> None:
    model, tokenizer = load_language_model(name)
    with frozen(model):
        pool = Pool(model, {f.stem: Pairs(read_pairs(f)[:items], tokenizer) for f in files})
        splits, intact = split_by_group(pool, 0), pool.score(model, np.arange(len(pool)))
        print("method", "task", "neurons", "test selectivity", "seconds", sep="\t")
        for method in get_args(Method):
            settings = Settings(search=Search(method=method, steps=steps))
            bench = Bench(model, locate(model, "neuron"), pool, splits, intact, settings)
            for task, stem in enumerate(pool.names):
                started = time.monotonic()
                mask, record = find_knockout(bench, task, seed=0, label=None, is_control=True)
                found = selectivity(bench.damages(bench.spread(record["ablated"]), TEST), task)
                seconds = round(time.monotonic() - started)
                print(method, stem, mask.removed, f"{found:.2f}", seconds, sep="\t", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
