"""make bench, or make bench ONLY="steps curriculum"."""

import importlib
import json
from pathlib import Path
from typing import Literal, get_args

import cyclopts
import torch

from lesion.progress import announce
from lesion.runs.folder import read_json, versions, write_json

Name = Literal[
    "peers",
    "circuits",
    "removal",
    "restoration",
    "scaling",
    "steps",
    "grid",
    "curriculum",
    "pruning",
    "items",
    "commands",
    "large",
    "planted_maps",
]

RATIOS, DETAILS = Path("runs/bench.json"), Path("runs/bench-details.json")


def main(*names: Name) -> None:
    """Run the benchmarks, or only those named. The results of the others are kept."""
    torch.set_num_threads(1)
    for name in names or get_args(Name):
        announce(f"benchmark: {name}")
        ratios, details = importlib.import_module(f"benchmarks.{name}").run()
        print(json.dumps({**ratios, "details": details}, indent=1), flush=True)
        for path, new in ((RATIOS, ratios), (DETAILS, {name: details, "versions": versions()})):
            write_json(path, {**(read_json(path) if path.exists() else {}), **new})


if __name__ == "__main__":
    cyclopts.run(main)
