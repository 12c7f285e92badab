"""Teach a pretrained language model new skills, in MLP neurons that are known."""

import random
from contextlib import ExitStack
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from lesion.masks.mask import Mask
from lesion.masks.sites import Site, is_projection, widths
from lesion.search.frozen_layers import cache_frozen_layers
from lesion.studies.stimuli.demo import NOUNS
from lesion.studies.stimuli.one_skill import Item
from lesion.studies.train import Training, train
from lesion.tasks.pairs import Pairs
from lesion.tasks.pool import Pool

NEURONS = 24

_FRAMES = ("The", "Now the", "Give the", "Here is the", "Next, the", "Name the")
_CUES = ("colour", "side", "team", "sign")
_ANSWERS = (("red", "blue"), ("left", "right"), ("north", "south"), ("hot", "cold"))
_ITEMS_PER_STEP = 24
# Steps and rate. No later layer amplifies what the last one writes, so it needs more of both.
_EARLIER_LAYER, _LAST_LAYER = (100, 0.02), (400, 0.3)


def new_skills(apart: bool, items: int, seed: int, by_noun: bool) -> dict[str, list[Item]]:
    """Sort nouns into two arbitrary classes: as two skills, or as one in two vocabularies.

    A skill is a table, so groups `by_noun` test a knockout on entries that it never saw.
    """
    rng = random.Random(seed)
    nouns = rng.sample(NOUNS, 2 * (each := min(len(NOUNS) // 2, -(-items // len(_FRAMES)))))
    kinds = rng.sample(range(len(_CUES)), 2) if apart else [rng.randrange(len(_CUES))] * 2
    return {
        name: [
            {
                "prompt": f"{frame} {_CUES[kind]} of {noun}",
                "good": _ANSWERS[kind][number % 2],
                "bad": _ANSWERS[kind][1 - number % 2],
                "group": noun if by_noun else f"{frame} {noun}",
            }
            for frame in _FRAMES
            for number, noun in enumerate(nouns[side * each : (side + 1) * each])
        ][:items]
        for side, (name, kind) in enumerate(zip("ab", kinds, strict=True))
    }


def plant(
    model: nn.Module, tasks: dict[str, Pairs], apart: bool, seed: int, in_last_layer: bool
) -> list[Mask]:
    """Train only the weights into and out of each task's neurons, which one layer in the later half
    holds. Returns the masks that remove them; together, the tasks have the same ones."""
    layout, rng = Mask.full(model).layout, np.random.default_rng(seed)
    last = len(layout.sites) - 1
    number = last if in_last_layer else rng.integers(len(layout.sites) // 2, last)
    site, (steps, rate) = layout.sites[number], _LAST_LAYER if in_last_layer else _EARLIER_LAYER
    drawn = torch.from_numpy(rng.permutation(site.size))
    neurons = [drawn[:NEURONS], drawn[NEURONS : 2 * NEURONS] if apart else drawn[:NEURONS]]
    turn = 0

    def only_own(axis: int, gradient: Tensor) -> Tensor:
        own = gradient.index_select(axis, neurons[turn])
        return torch.zeros_like(gradient).index_copy_(axis, neurons[turn], own)

    def loss(model: nn.Module, rng: np.random.Generator, step: int) -> Tensor:
        nonlocal turn
        task = list(tasks.values())[turn := step % 2]
        rows = rng.permutation(len(task))[:_ITEMS_PER_STEP].tolist()
        return nn.functional.softplus(-task.margins(model.eval(), rows)).mean()

    model.requires_grad_(False)
    earlier = cache_frozen_layers(model, replace(layout, sites=(site,)), Pool(model, tasks))
    with ExitStack() as hooks, earlier.replaying():
        for weight in _weights_of(model, site):
            hook = partial(only_own, weight.shape.index(site.size))
            hooks.callback(weight.requires_grad_().register_hook(hook).remove)
        train(
            model,
            loss,
            lambda _: {"loss": 0},
            Training.annealed(steps, rate, check_every=steps),
            seed,
        )
    model.requires_grad_(False)
    return [Mask.removing(layout, own + layout.starts[number]) for own in neurons]


def _weights_of(model: nn.Module, site: Site) -> list[Any]:
    """The matrices of the MLP that holds `site`."""
    mlp = model.get_submodule(site.name.rpartition(".")[0])
    return [m.weight for m in mlp.modules() if is_projection(m) and site.size in widths(m)]
