"""One task, set up to be run with any of a model's units replaced."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.masks.gating import gated
from lesion.masks.sites import Layout
from lesion.masks.state import device_of, frozen, sent
from lesion.search.memory import Backward, Mean
from lesion.search.stand_ins import Batch, Held, Twinned, hooked
from lesion.tasks.pool import Pool
from lesion.tasks.twins import Read, TextTwins, Twins

# Twins' activations are kept up to this many bytes, and a batch takes at most half of them.
RECORDED_BYTES = 2**28


@dataclass(frozen=True)
class Bench:
    """Use it inside `running`. A removed unit takes its value on a twin if `twinned`, and otherwise
    its entry of `means`, or zero. Units go by their flat index in `layout`, and items by row."""

    model: nn.Module
    layout: Layout
    pool: Pool
    twins: Twins | None
    twinned: bool
    means: Mapping[str, Tensor] | None
    items_per_batch: int
    _kept: dict[bytes, Twinned] = field(default_factory=dict, init=False)

    @contextmanager
    def running(self) -> Iterator[None]:
        sites = self.layout.sites if self.twinned else ()
        with frozen(self.model), torch.no_grad(), hooked(self.model, sites):
            yield

    def reading(self, read: Read) -> "Bench":
        """A bench on which a language model's items give what `read` makes of them."""
        twins = self.twins.reading(read) if isinstance(self.twins, TextTwins) else self.twins
        return replace(self, twins=twins)

    def batch(self, rows: np.ndarray) -> Batch:
        if self.twinned and self.twins:
            return Twinned(self.model, self.layout, self.twins, rows)
        return Held(self.model, self.layout, self.intact, self.means, rows)

    def batches(self, rows: np.ndarray) -> Iterator[Batch]:
        """Those that were asked for before come with their recordings, as far as memory allows."""
        for start in range(0, len(rows), self.items_per_batch):
            some = rows[start : start + self.items_per_batch]
            yield (batch := self._kept.pop(some.tobytes(), None) or self.batch(some))
            if isinstance(batch, Twinned):
                held = batch.bytes + sum(kept.bytes for kept in self._kept.values())
                self._kept.update({some.tobytes(): batch} if held <= RECORDED_BYTES else {})

    def intact(self, rows: np.ndarray) -> Tensor:
        if isinstance(self.twins, TextTwins):
            return self.twins.margins(self.model, rows.tolist(), False)
        return self.pool.margins(self.model, rows)

    def closing(self, units: np.ndarray | int) -> Tensor:
        """The gates that are 0 for `units`."""
        gates = torch.ones(self.layout.size)
        gates[units] = 0
        return gates.to(device_of(self.model))

    def gradient(
        self, rows: np.ndarray, weight: np.ndarray, limit: float, gate: float, backward: Backward
    ) -> Tensor:
        """Of the weighted sum of the margins, by each unit's gate, where all gates are `gate`."""
        gates = torch.full((self.layout.size,), gate, device=device_of(self.model))
        gates.requires_grad_()

        def mean(some: np.ndarray, _: nn.Module) -> Tensor:
            margins = self.batch(some).without(gates) if self.twinned else self.intact(some)
            weights = sent(len(rows) * weight[some], margins.device, margins.dtype)
            return (weights * margins.clamp(-limit, limit)).mean()

        with torch.enable_grad():
            if self.twinned:
                backward(Mean(mean, rows))
            else:
                backward(
                    Mean(mean, rows), partial(gated, self.model, self.layout, gates, self.means)
                )
        if gates.grad is not None and not gates.grad.isfinite().all():
            raise LesionError("the model gave a gradient that is not finite")
        return torch.zeros(self.layout.size) if gates.grad is None else gates.grad.cpu()
