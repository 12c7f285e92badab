"""The seconds of each question, as a command and as a call, on few items and on many."""

import json
import os
import random
import resource
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

from benchmarks.measure import Measured, timed
from lesion import Pairs, compose, dissociate, locate, remove, restore, score, skill_map
from lesion.models.hub import load_language_model
from lesion.progress import announce
from lesion.studies.stimuli.skills import skill_items

MODEL, SKILLS, SIZES = "distilbert/distilgpt2", ("verb number", "determiner"), (60, 6000)


def run() -> Measured:
    model, tokenizer = load_language_model(MODEL, "cpu")
    seconds = {}
    for size in SIZES:
        with tempfile.TemporaryDirectory() as folder:
            files = [_written(Path(folder), skill, size) for skill in SKILLS]
            for name, (arguments, call) in _questions(model, *files).items():
                seconds[f"{name}, {size} items, command"] = _command(folder, name, *arguments)
                seconds[f"{name}, {size} items, call"] = timed(
                    lambda call=call, files=files: call(*(Pairs.read(f, tokenizer) for f in files))
                )[1]
                announce(str(list(seconds.items())[-2:]))
    return seconds, {}


def _questions(model: Any, one: Path, other: Path) -> dict[str, tuple[list[Any], Callable]]:
    """Each one's arguments as a command, and its call on two tasks. A call writes no report."""
    edited = one.with_name("remove") / "model"

    def restored(a: Pairs, b: Pairs) -> None:
        restore(load_language_model(str(edited), "cpu")[0], model, {"a": a}, keep={"b": b})

    return {
        "score": ([MODEL, one], lambda a, _: score(model, a)),
        "locate": ([MODEL, one], lambda a, _: locate(model, a)),
        "map": ([MODEL, one, other], lambda a, b: skill_map(model, {"a": a, "b": b})),
        "compose": ([MODEL, one, "--part", other], lambda a, b: compose(model, a, {"b": b})),
        "dissociate": ([MODEL, one, other], lambda a, b: dissociate(model, {"a": a, "b": b})),
        "remove": ([MODEL, one, "--keep", other], lambda a, b: remove(model, a, keep={"b": b})),
        "restore": ([edited, one, "--base", MODEL, "--keep", other], restored),
    }


def _written(folder: Path, skill: str, size: int) -> Path:
    """A number before each prompt makes the items differ, however many there are."""
    rng, rows = random.Random(0), skill_items(skill, 0, 300, seed=0)
    drawn = enumerate(rng.choices(rows, k=size), 1)
    numbered = (row | {"prompt": f"{n}. {row['prompt']}"} for n, row in drawn)
    (path := folder / f"{skill}.jsonl").write_text("\n".join(map(json.dumps, numbered)))
    return path


def _command(folder: str, name: str, *arguments: Any) -> float:
    where = [] if name == "score" else ["--out", Path(folder, name)]
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    command = [sys.executable, "-m", "lesion", name, *arguments, *where]
    one_core = os.environ | {"OMP_NUM_THREADS": "1"}
    subprocess.run(command, check=True, stdout=subprocess.DEVNULL, env=one_core)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
