"""One task, set up to be run with any of a model's units replaced."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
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
from lesion.tasks.choices import margins_of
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

    def batch(self, rows: np.ndarray) -> Batch:
        if self.twinned and self.twins:
            return Twinned(self.model, self.layout, self.twins, rows)
        return Held(self.model, self.layout, self.intact, self.means, rows)

    def batches(
        self, rows: Sequence[np.ndarray], units: Sequence[np.ndarray]
    ) -> Iterator[tuple[Batch, Tensor]]:
        """The `rows` of each fold, with the gates that close its `units`."""
        gates = list(map(self.closing, units))
        if self.twinned and isinstance(self.twins, TextTwins):
            rows, gates = [np.concatenate(rows)], [torch.stack(gates)]
        elif not self.twinned and all(torch.equal(own, gates[0]) for own in gates):
            rows, gates = [np.concatenate(rows)], gates[:1]
        for own, closed in zip(rows, gates, strict=True):
            for start in range(0, len(own), self.items_per_batch):
                some = own[start : start + self.items_per_batch]
                yield (batch := self._kept.pop(some.tobytes(), None) or self.batch(some)), closed
                self._keep(batch)

    def _keep(self, batch: Batch) -> None:
        """With its recordings, for the next units, as far as memory allows."""
        held = sum(kept.bytes for kept in self._kept.values())
        if isinstance(batch, Twinned) and held + batch.bytes <= RECORDED_BYTES:
            self._kept[batch.rows.tobytes()] = batch

    def intact(self, rows: np.ndarray, read: Read = margins_of) -> Tensor:
        if isinstance(self.twins, TextTwins):
            return self.twins.margins(self.model, rows.tolist(), False, read=read)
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
