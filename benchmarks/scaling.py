"""A verdict on ten times the items, tokens or neurons, and a map of ten times the tasks."""

import random
from functools import partial
from typing import Any

import torch
from torch import nn

from benchmarks.measure import Measured, in_turn
from lesion import Classify, Pairs, dissociate, skill_map
from lesion.models.hub import load_language_model
from lesion.studies.calibration.grouped import grouped_network
from lesion.studies.stimuli.demo import NOUNS
from lesion.studies.stimuli.skills import skill_items

ITEMS, NEURONS, WIDTH = 4_000, 2_000, 256
MODEL, SKILLS, TEXTS, TOKENS = "EleutherAI/pythia-70m", ("verb number", "determiner"), 200, 8


def run() -> Measured:
    sizes = {
        "base": (ITEMS, NEURONS),
        "items": (10 * ITEMS, NEURONS),
        "units": (ITEMS, 10 * NEURONS),
    }
    jobs = {
        name: partial(dissociate, *_modular(*size), progress=False) for name, size in sizes.items()
    }
    network, tasks, group = grouped_network([3] * 20, "one rule")
    for name, groups in {"few tasks": 2, "tasks": 20}.items():
        some = {skill: task for skill, task in tasks.items() if group[skill] < groups}
        jobs[name] = partial(skill_map, network, some, progress=False)
    model, tokenizer = load_language_model(MODEL, "cpu")
    for name, tokens in {"few tokens": TOKENS, "tokens": 10 * TOKENS}.items():
        texts = {skill: _lengthened(skill, tokens, tokenizer) for skill in SKILLS}
        jobs[name] = partial(dissociate, model, texts, progress=False)
    seconds = in_turn(jobs, 1)
    bases = {"items": "base", "units": "base", "tasks": "few tasks", "tokens": "few tokens"}
    return {f"ten_times_the_{n}": seconds[n] / seconds[base] for n, base in bases.items()}, seconds


def _lengthened(skill: str, tokens: int, tokenizer: Any) -> Pairs:
    """Each prompt follows random words of its own, so that prompts share hardly any tokens."""
    rng, items = random.Random(0), skill_items(skill, 0, TEXTS, seed=0)
    words = [word for word in NOUNS if len(tokenizer.tokenize(f" {word}")) == 1]
    for item in items:
        ending = f". {item['prompt']}"
        missing = tokens - len(tokenizer.tokenize(f"The{ending}"))
        item["prompt"] = " ".join(["The", *rng.choices(words, k=missing)]) + ending
    return Pairs(items, tokenizer)


def _modular(items: int, neurons: int) -> tuple[nn.Module, dict[str, Classify]]:
    """Sixteen neurons read the signs of two inputs, among others that do little."""
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(WIDTH, neurons), nn.ReLU(), nn.Linear(neurons, 2))
    with torch.no_grad():
        planted = torch.tensor([[1.0, 0], [-1, 0], [0, 1], [0, -1]]).repeat(4, 1)
        model[0].weight[:16], model[2].weight[:, :16] = (
            nn.functional.pad(planted, (0, WIDTH - 2)),
            planted.T,
        )
    inputs = torch.randn(items, WIDTH)
    return model, {
        name: Classify(inputs, inputs[:, at] > 0, logits=lambda output, at=at: output[:, at])
        for at, name in enumerate("ab")
    }
