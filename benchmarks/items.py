"""Read and score ten times the pairs. The model is tiny, so that all else shows."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer

from benchmarks.measure import Measured, timed, with_peak_bytes
from lesion import Pairs, score
from lesion.dissociation.commands import DEMO_MODEL
from lesion.stimuli.grammar import vocabulary

SIZES = (2_000, 20_000)


def run() -> Measured:
    (few, few_bytes), (many, many_bytes) = (with_peak_bytes(_seconds, size) for size in SIZES)
    details = {"seconds": [few, many], "megabytes": [few_bytes >> 20, many_bytes >> 20]}
    return {"time_for_ten_times_the_items": many / few}, details


def _seconds(size: int) -> float:
    shape = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 1}
    model = AutoModelForCausalLM.from_config(
        AutoConfig.from_pretrained(DEMO_MODEL, **shape)
    ).float()
    tokenizer = AutoTokenizer.from_pretrained(DEMO_MODEL)
    prompts = [*map(" ".join, np.random.default_rng(0).choice(vocabulary(), (size, 5)))]
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "pairs.csv"
        pd.DataFrame({"prompt": prompts, "good": "are", "bad": "is"}).to_csv(path, index=False)
        return timed(lambda: score(model, Pairs.read(path, tokenizer)))[1]
