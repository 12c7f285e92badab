"""Reorder the top of a ranking by learning, and keep that only if other items say it is better."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.patching.gates import DampedAdam, learn
from lesion.patching.memory import Backward, Mean
from lesion.patching.methods import soft_top
from lesion.patching.patcher import Patcher
from lesion.results.settings import Search
from lesion.units.state import device_of, sent

# So many of the top units may change places.
CANDIDATES = 512
# One group in so many is kept from the learning, for the check.
_CHECKED = 4
# The check tries each item at so many sizes.
_SIZES = 6
# In the logarithm of the rank: how far from a cut a unit is still partly taken.
_SOFTNESS = 0.5


@dataclass(frozen=True)
class Refinement:
    """A knockout is the better, the nearer it brings each item's margin to its floor.

    `group` and `weight` cover the whole task. Margins count up to `limit`.
    """

    patcher: Patcher
    group: np.ndarray
    weight: np.ndarray
    limit: float
    settings: Search

    def of(
        self, order: np.ndarray, rows: np.ndarray, seed: int, checkpoint: Path | None = None
    ) -> np.ndarray:
        """The better of `order` and its refinement. Only `rows` are read."""
        groups = np.random.default_rng(seed).permutation(np.unique(self.group[rows]))
        checked = np.isin(self.group[rows], groups[::_CHECKED])
        top, rest = np.split(order, [CANDIDATES])
        if len(top) < 2 or checked.all():
            return order
        # A gradient goes through every site, so each must have a unit recorded.
        in_play = np.union1d(top, self.patcher.layout.starts)
        own = replace(self, patcher=replace(self.patcher, in_play=in_play))
        learned = own.learned(top, rows[~checked], seed, checkpoint)
        better = own.left(learned, rows[checked]) < own.left(top, rows[checked])
        return np.concatenate([learned, rest]) if better else order

    def left(self, top: np.ndarray, rows: np.ndarray) -> float:
        """What the knockouts leave, summed over sizes that are even in the logarithm."""
        one_lane, total = np.zeros(len(self.group), dtype=int), 0.0
        for size in np.round(len(top) ** ((np.arange(_SIZES) + 0.5) / _SIZES)).astype(int):
            for piece in self.patcher.scored(rows, one_lane, [top[:size]]):
                total += float(self._distances(*piece).sum())
        return total

    @torch.enable_grad()
    def learned(
        self, top: np.ndarray, rows: np.ndarray, seed: int, checkpoint: Path | None = None
    ) -> np.ndarray:
        """In each step, each item of a batch loses its own number of the top units."""
        patcher, device = self.patcher, device_of(self.patcher.model)
        backward, units = Backward(patcher.model), sent(top, device)
        scores = torch.arange(1.0, len(top) + 1, device=device).log().neg().requires_grad_()
        # The batches stay the same, so that their twins run once.
        size = min(self.settings.batch_size, patcher.items_per_batch)
        batches = np.array_split(rows, -(-len(rows) // size))

        def gradient(batch: np.ndarray, sizes: np.ndarray) -> Tensor:
            lanes = np.zeros(len(self.group), dtype=int)
            lanes[batch] = np.arange(len(batch)) % len(sizes)
            kept = 1 - soft_top(scores / _SOFTNESS, sent(sizes, device, scores.dtype))
            gates = kept.new_ones(len(sizes), patcher.layout.size)
            gates[:, units] = kept.detach()
            gates.grad = torch.zeros_like(gates)  # A task may use none of the sites.
            backward(Mean(partial(self._loss, gates.requires_grad_(), lanes), batch))
            return torch.autograd.grad(kept, scores, gates.grad[:, units])[0]

        def draw(_: float, rng: np.random.Generator) -> Callable[[], Tensor]:
            batch = batches[rng.integers(len(batches))]
            lanes = len(batch) if patcher.shares_passes else 1
            steps = (rng.permutation(lanes) + rng.random()) / lanes
            return partial(gradient, batch, (len(top) - 1) ** steps)

        optimiser = DampedAdam(scores, self.settings.learning_rate, self.settings.damping)
        learn(optimiser, draw, self.settings.steps, seed, checkpoint=checkpoint)
        if not scores.isfinite().all():
            raise LesionError("the model gave a gradient that is not finite")
        return top[np.argsort(-scores.numpy(force=True), kind="stable")]

    def _loss(self, gates: Tensor, lanes: np.ndarray, rows: np.ndarray, _: nn.Module) -> Tensor:
        patch = self.patcher.patch(rows, gates, lanes)
        floor = self.patcher.floor(rows, patch)
        return self._distances(rows, self.patcher.margins(rows, patch), floor).mean()

    def _distances(self, rows: np.ndarray, margins: Tensor, floor: Tensor) -> Tensor:
        ends = (own.to(margins).clamp(-self.limit, self.limit) for own in (margins, floor))
        return sent(self.weight[rows], margins.device, margins.dtype) * torch.sub(*ends).abs()
