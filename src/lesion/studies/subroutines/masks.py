"""The trials on a frozen network: find a mask, and score it on the test sets."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import partial
from typing import Any, Literal, Self

import numpy as np
import torch
from torch import nn

from lesion.cache import keep_last
from lesion.discovery.memory import Loss
from lesion.discovery.objectives import Subnetwork
from lesion.discovery.search import search
from lesion.masks.apply import export, masked, reinitialised
from lesion.masks.mask import Mask
from lesion.masks.select import random_like
from lesion.results.settings import Search
from lesion.runs.trials import R, Trial, Workspace
from lesion.studies.subroutines.base import TrainBase
from lesion.studies.subroutines.frozen import FrozenNetwork, Score
from lesion.studies.subroutines.networks import Architecture, seconds_per_stimulus
from lesion.studies.subroutines.stimuli import BLOCK, Data
from lesion.tasks.odd_one_out import Rule
from lesion.value import Value

# On the test set of a mask's own subroutine, and on the other's. Empty for the whole rule.
Sides = dict[Literal["target", "other"], Score]

_TEST_SETS: dict[str, list[Rule]] = {
    "a": ["test-a", "test-b"],
    "b": ["test-b", "test-a"],
    "both": [],
}
# Keeps an untrained control from starting where a base model did.
_UNTRAINED_SEEDS = 1_000_000


class Network(Value):
    """A base model, perhaps pruned; or, without `base`, an untrained one."""

    architecture: Architecture
    data: Data
    seed: int
    base: TrainBase | None = None
    pruning: FindMask | None = None

    @property
    def label(self) -> str:
        state = "untrained " if self.base is None else "pruned " if self.pruning else ""
        return f"{self.data.task}, {state}{self.architecture.name} {self.seed}"

    def load(self, workspace: Workspace) -> nn.Sequential:
        if self.base is None:
            return self.architecture.build(_UNTRAINED_SEEDS + self.seed).to(workspace.device)
        model = self.base.load(workspace)
        return model if self.pruning is None else export(model, self.pruning.load(workspace))


@keep_last
def frozen_at(network: Network, start: int, workspace: Workspace) -> FrozenNetwork:
    """A worker keeps the last one, since trials on the same one come in a row."""
    model = network.load(workspace)
    return FrozenNetwork(model, network.architecture, network.data, start, workspace)


@contextmanager
def _without_denormals() -> Iterator[None]:
    """Weights behind an all but closed gate are denormal, and make a CPU four times slower."""
    flushed_before = bool(torch.tensor(torch.finfo().tiny) / 2 == 0)
    torch.set_flush_denormal(True)
    try:
        yield
    finally:
        torch.set_flush_denormal(flushed_before)


class Alone(Value):
    """The subnetwork's validation accuracy on its subroutine."""

    alone: float


class Searched(Alone):
    """`ablated` is on the validation set. `active` weights of the `maskable` ones are kept."""

    ablated: Sides
    active: int
    maskable: int


class Scored(Value):
    intact: Sides
    subnetwork: Sides
    ablated: Sides
    reinitialised: Sides
    random: Sides


class MaskSearch(Trial[R]):
    """A subnetwork for one subroutine, or for the whole rule. It sees no test data."""

    network: Network
    rule: Literal["a", "b", "both"]
    start: int
    search: Search
    penalty: float
    items: int | None
    seed: int

    @property
    def setting(self) -> str:
        rate, score = self.search.learning_rate, self.search.initial_score
        return f"start {self.start}, rate {rate:g}, score {score:g}"

    @property
    def label(self) -> str:
        return f"{self.network.label}: mask for {self.rule} ({self.setting}, seed {self.seed})"

    def shortened(self, steps: int, batch_size: int) -> Self:
        """Fewer and larger steps, so that scores travel as far and the gates still harden.

        The first steps of a full search would say little: its gates are then all half open.
        """
        rate = self.search.learning_rate * self.search.steps / steps
        search = self.search.changed(steps=steps, learning_rate=rate, batch_size=batch_size)
        # The frozen blocks' output is kept only for as many stimuli as it can see three times.
        items = BLOCK * max(4, steps * batch_size // (3 * BLOCK))
        return self.changed(search=search, items=min(items, self.items or items))

    def rehearse(self, device: torch.device) -> tuple[Any, float]:
        seen = self.search.steps * self.search.batch_size + 2 * self.network.data.sizes[1]
        score = Score(loss=0, accuracy=1, margin=1)
        passing = Searched(alone=1, ablated={"target": score, "other": score}, active=0, maskable=0)
        return passing, seen * seconds_per_stimulus(self.network.architecture, self.start, device)

    def _search(self, frozen: FrozenNetwork, workspace: Workspace) -> Mask:
        (task, cache), layout = frozen.problems("train", self.rule, self.items), frozen.layout

        def draw_loss(size: int, rng: np.random.Generator) -> Loss:
            return partial(task.loss, rows=task.batch(size, rng))

        objective = Subnetwork(draw_loss, self.penalty)
        with cache.replaying(), _without_denormals():
            found = search(frozen.model, layout, objective, self.search, self.seed, self.label)
        mask = Mask(layout, found.scores > 0)
        if self.network.pruning is None:
            return mask
        # A weight that pruning took is in no subnetwork.
        left = self.network.pruning.load(workspace)
        return mask.replace({site: kept & left[site] for site, kept in mask.items()})

    def _alone(self, frozen: FrozenNetwork, mask: Mask, limit: int | None = None) -> float:
        (score,) = frozen.scores(masked(frozen.model, mask), "validation", [self.rule], limit)
        return score.accuracy


class FindMask(MaskSearch[Searched]):
    def run(self, workspace: Workspace) -> Searched:
        frozen = frozen_at(self.network, self.start, workspace)
        mask = self._search(frozen, workspace)
        mask.save(workspace.folder(self) / "mask.safetensors")
        return Searched(
            alone=self._alone(frozen, mask),
            ablated=self.sides(frozen, masked(frozen.model, ~mask), "validation"),
            active=(~mask).removed,
            maskable=mask.layout.size,
        )

    def load(self, workspace: Workspace) -> Mask:
        return Mask.load(workspace.folder(self) / "mask.safetensors")

    def sides(self, frozen: FrozenNetwork, change: AbstractContextManager, split: str) -> Sides:
        scores = frozen.scores(change, split, _TEST_SETS[self.rule])
        return {"target": scores[0], "other": scores[1]} if scores else {}


class ScoreMask(Trial[Scored]):
    """A chosen mask on the test sets: alone, removed in two ways, and against a random one."""

    found: FindMask

    @property
    def label(self) -> str:
        return f"test of {self.found.label}"

    def run(self, workspace: Workspace) -> Scored:
        frozen = frozen_at(self.found.network, self.found.start, workspace)
        model, mask, seed = frozen.model, self.found.load(workspace), self.found.seed
        tested = partial(self.found.sides, frozen, split="test")
        return Scored(
            intact=tested(nullcontext()),
            subnetwork=tested(masked(model, mask)),
            ablated=tested(masked(model, ~mask)),
            reinitialised=tested(reinitialised(model, ~mask, seed)),
            random=tested(masked(model, random_like(~mask, seed))),
        )

    def rehearse(self, device: torch.device) -> tuple[Scored, float]:
        network = self.found.network
        each = seconds_per_stimulus(network.architecture, self.found.start, device)
        return Scored.model_construct(), 4 * network.data.sizes[2] * each
