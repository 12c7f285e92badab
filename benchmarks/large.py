"""Peak memory and time of ranking two tasks in a model of a billion parameters, in bfloat16."""

import tempfile
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import Measured, timed, with_peak_bytes
from lesion import Pairs, skill_map
from lesion.models.hub import ModelSpec
from lesion.runs.folder import Json
from lesion.studies.stimuli.skills import skill_items

MODEL, SKILLS, ITEMS = "EleutherAI/pythia-1b", ("determiner", "verb number"), 200


def run() -> Measured:
    with tempfile.TemporaryDirectory() as folder:
        with_peak_bytes(_save, Path(folder))
        found, peak = with_peak_bytes(_search, Path(folder))
    ratio = peak / 2**20 / found["weight_megabytes"]
    return {"memory_over_weights_1b_bfloat16": ratio}, {**found, "peak_megabytes": peak >> 20}


def _save(folder: Path) -> None:
    AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.bfloat16).save_pretrained(folder)
    AutoTokenizer.from_pretrained(MODEL).save_pretrained(folder)


def _search(folder: Path) -> Json:
    """A map of two tasks is their rankings, knockouts and relation, without further controls."""
    model, tokenizer = ModelSpec(folder).load("cpu")
    tasks = {name: Pairs(skill_items(name, 0, ITEMS, seed=0), tokenizer) for name in SKILLS}
    found, seconds = timed(lambda: skill_map(model, tasks))
    weights = sum(weight.nbytes for weight in model.parameters())
    return {
        "weight_megabytes": weights >> 20,
        "seconds": seconds,
        "relation": found.relation(*SKILLS),
    }
