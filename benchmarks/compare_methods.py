"""Compare the ranking methods on a language model and files of items.

python benchmarks/compare_methods.py MODEL FILE FILE... [--items N]
"""

import time
from pathlib import Path
from typing import get_args

import cyclopts

from lesion import Search, dissociate
from lesion.dissociation.source import Source
from lesion.models.hub import ModelSpec
from lesion.results.settings import Method
from lesion.tasks.options import ItemOptions
from lesion.tasks.spec import TaskSpec


def main(name: str, files: list[Path], /, *, items: int = 400) -> None:
    specs = tuple(TaskSpec(path=file, options=ItemOptions(items=items)) for file in files)
    model, tasks = Source(model=ModelSpec(name), tasks=specs).load("auto")
    print("method", "task", "neurons", "selectivity", "seconds of the run", sep="\t")
    for method in get_args(Method):
        started = time.process_time()
        result = dissociate(
            model, tasks, search=None if method == "auto" else Search(method=method)
        )
        seconds = round(time.process_time() - started)
        for task, found in result.tasks.items():
            sizes, selectivity = [r.size for r in found.seeds], found.selectivity["mean"]
            print(method, task, sizes, f"{selectivity:.2f}", seconds, sep="\t", flush=True)


if __name__ == "__main__":
    cyclopts.run(main)
