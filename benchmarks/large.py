"""Peak memory of a neuron search on a randomly initialised Llama of a billion parameters."""

import numpy as np
import torch
from lesion.search.subject import Subject
from transformers import AutoModelForSequenceClassification, LlamaConfig

from benchmarks.measure import Measured, with_peak_bytes
from lesion import Classify, Mask, Search
from lesion.masks.state import frozen
from lesion.runs.folder import Json
from lesion.search.balance import Balance
from lesion.search.gates import search
from lesion.search.objectives import Knockout
from lesion.search.preflight import working_sites
from lesion.search.reference import Reference
from lesion.tasks.pool import Pool

# One default batch of each task. Held at once, its activations would pass the budget.
ITEMS, TOKENS = 16, 32
_SHAPE = {"hidden_size": 2048, "intermediate_size": 8192, "num_hidden_layers": 16}


def run() -> Measured:
    ratios, details = {}, {}
    for suffix, dtype in {"": torch.float32, "_bfloat16": torch.bfloat16}.items():
        sizes, peak = with_peak_bytes(_search, dtype)
        ratios[f"memory_over_weights_1b{suffix}"] = peak / 2**20 / sizes["weight_megabytes"]
        details[str(dtype)] = {**sizes, "peak_megabytes": peak >> 20}
    return ratios, details


def _search(dtype: torch.dtype) -> Json:
    config = LlamaConfig(**_SHAPE, num_key_value_heads=8, pad_token_id=0)
    model = AutoModelForSequenceClassification.from_config(config, dtype=dtype)
    task = Classify(torch.randint(1, 32_000, (ITEMS, TOKENS)), torch.arange(ITEMS) % 2)
    items = np.arange(ITEMS)
    with frozen(model):
        pool = Pool(model, {"task": task})
        layout = working_sites(model, Mask.full(model).layout, pool, items[:2])
        # One of each kind of work in a default run, which keeps the reference throughout.
        reference = Reference(model, layout, pool, items)
        subject = Subject(model, layout, pool, Balance.of(pool), reference.means())
        effects, intact = subject.effects(items, np.inf)
        objective = Knockout(pool, intact, items, [])
        search(model, layout, objective, Search(steps=1), 0, means=subject.means)
        subject.margins(subject.without(effects.topk(1000).indices), items[:2])
    parameters = sum(weight.numel() for weight in model.parameters())
    return {"parameters": parameters, "weight_megabytes": dtype.itemsize * parameters >> 20}
