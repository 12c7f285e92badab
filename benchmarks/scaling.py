"""A verdict on ten times the items or the neurons, and a map of ten times the tasks."""

from functools import partial

import torch
from torch import nn

from benchmarks.measure import Measured, in_turn
from lesion import Classify, dissociate, skill_map
from lesion.studies.calibration.grouped import grouped_network

ITEMS, NEURONS, WIDTH = 4_000, 2_000, 256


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
    seconds = in_turn(jobs, 1)
    bases = {"items": "base", "units": "base", "tasks": "few tasks"}
    return {f"ten_times_the_{n}": seconds[n] / seconds[base] for n, base in bases.items()}, seconds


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
