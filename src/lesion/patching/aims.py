"""What a fit asks of a model: to lose a skill, to keep one, and to stay as it is otherwise."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lesion.patching.memory import Loss, Mean
from lesion.scoring.pool import Pool
from lesion.scoring.twins import Twins
from lesion.units.state import sent

# A table that some rows give in a model, with a row for each input or token.
Reading = Callable[[nn.Module, Sequence[int]], Tensor]


class Aim(Protocol):
    def draw(self, rng: np.random.Generator) -> Loss:
        """One step's loss. It is drawn while the model is intact."""
        ...


@dataclass(frozen=True)
class Batches:
    rows: np.ndarray
    size: int

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.choice(self.rows, min(self.size, len(self.rows)), replace=False)


@dataclass(frozen=True)
class Forget:
    """An item's margin equals that on its twin, or else zero, so the answer ignores the input.

    Their sum is a liking for one of the answers, which costs each item its `evenness`. Margins
    count in units of `scale`.
    """

    pool: Pool
    twins: Twins | None
    batches: Batches
    scale: float
    weight: np.ndarray
    evenness: np.ndarray

    def draw(self, rng: np.random.Generator) -> Loss:
        return Mean(self._loss, self.batches.draw(rng))

    def _loss(self, rows: np.ndarray, model: nn.Module) -> Tensor:
        margins = (
            self.twins.on_both(model, rows.tolist()).float()
            if self.twins
            else self.pool.margins(model, rows)
        ) / self.scale
        weight, evenness = sent(np.stack([self.weight[rows], self.evenness[rows]]), margins.device)
        if self.twins is None:
            return (weight * _distance(margins)).mean()
        own, other = margins
        return (weight * (_distance(own - other) + evenness * _distance(own + other))).mean()


@dataclass(frozen=True)
class Match:
    """Each item's margin equals its `wanted` one, or may be more."""

    pool: Pool
    batches: Batches
    wanted: np.ndarray
    weight: float
    or_more: bool = False

    def draw(self, rng: np.random.Generator) -> Loss:
        return Mean(self._loss, self.batches.draw(rng))

    def scaled(self, rows: np.ndarray, margins: Tensor) -> Tensor:
        """In units of each task's typical margin."""
        fitted, task = self.batches.rows, self.pool.task
        typical = [
            np.median(np.abs(self.wanted[fitted[task[fitted] == own]])) for own in task[rows]
        ]
        return margins / sent([own or 1 for own in typical], margins.device, margins.dtype)

    def _loss(self, rows: np.ndarray, model: nn.Module) -> Tensor:
        margins = self.pool.margins(model, rows)
        error = self.scaled(rows, margins - sent(self.wanted[rows], margins.device, margins.dtype))
        return self.weight * _cost(error.clamp(max=0) if self.or_more else error).mean()


@dataclass(frozen=True)
class Steady:
    """A `reading` stays as the intact model has it, relative to how much each column varies."""

    model: nn.Module
    reading: Reading
    batches: Batches
    weight: float

    def draw(self, rng: np.random.Generator) -> Loss:
        rows = self.batches.draw(rng).tolist()
        with torch.no_grad():
            return partial(self._loss, rows, self.reading(self.model, rows))

    def _loss(self, rows: list[int], intact: Tensor, model: nn.Module) -> Tensor:
        variance = intact.var(dim=0, correction=0)
        # A few rows can leave one column with hardly any variance.
        variance = (variance + variance.median()).clamp(min=torch.finfo(variance.dtype).eps)
        return self.weight * ((self.reading(model, rows) - intact).square() / variance).mean()


def outputs_during(run: Reading, model: nn.Module, rows: Sequence[int]) -> Tensor:
    """What the model itself returns while it is `run` on some rows, if that is a table."""
    return torch.cat(_tables(run, model, rows, lambda table: table)[0] or [torch.zeros(0, 0)])


def unread_outputs(margins: Reading, model: nn.Module, rows: Sequence[int]) -> Tensor:
    """The numbers of the model's output columns on which no item's margin depends."""
    with torch.enable_grad():
        tables, found = _tables(margins, model, rows, Tensor.requires_grad_)
        if not tables or not found.requires_grad:
            return torch.zeros(0, dtype=torch.long)
        gradients = torch.autograd.grad(found.sum(), tables, materialize_grads=True)
    return (~torch.cat(gradients).any(dim=0)).nonzero()[:, 0]


def _tables(
    run: Reading, model: nn.Module, rows: Sequence[int], keep: Callable[[Tensor], Tensor]
) -> tuple[list[Tensor], Tensor]:
    tables = []

    def see(_: nn.Module, __: Any, output: Any) -> None:
        table = getattr(output, "logits", output)
        if isinstance(table, Tensor) and table.ndim == 2:
            tables.append(keep(table))

    with model.register_forward_hook(see):
        return tables, run(model, rows)


def _distance(error: Tensor) -> Tensor:
    """Unlike a square it pulls until half of the items have crossed zero, which is chance."""
    return nn.functional.smooth_l1_loss(error, torch.zeros_like(error), reduction="none", beta=0.1)


def _cost(error: Tensor) -> Tensor:
    """A square up to 1, and straight beyond, so that one wild item can't steer a step."""
    return 2 * nn.functional.huber_loss(error, torch.zeros_like(error), reduction="none")
