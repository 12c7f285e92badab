"""A model under study: its units, its tasks, and what stands in for a removed unit."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
import torch
from torch import Tensor, nn

from lesion.discovery.balance import Balance
from lesion.discovery.gradient import gate_gradient
from lesion.discovery.memory import Backward, Mean
from lesion.errors import LesionError
from lesion.masks.apply import masked
from lesion.masks.mask import Mask
from lesion.masks.sites import Layout
from lesion.masks.state import device_of, sent
from lesion.tasks.pool import Pool

_ITEMS_PER_GRADIENT = 64


@dataclass(frozen=True)
class Subject:
    """Use it inside `frozen(model)`. Units go by their flat index in `layout`.

    Removed units take their `means`, or zero without them. No search removes a `barred` unit.
    """

    model: nn.Module
    layout: Layout
    pool: Pool
    balance: Balance
    means: Mapping[str, Tensor] | None = None
    barred: Tensor | None = None

    def without(self, units: Tensor) -> Mask:
        return Mask.removing(self.layout, units, self.means)

    def margins(self, mask: Mask, items: np.ndarray) -> np.ndarray:
        """For the whole pool, with NaN outside `items`."""
        with masked(self.model, mask):
            return self.pool.score(self.model, items)

    def effects(
        self,
        items: np.ndarray,
        limit: float,
        removed: Tensor | None = None,
        balance: Balance | None = None,
    ) -> tuple[Tensor, np.ndarray]:
        """To first order, how much of the summed margin of `items` goes with each unit, once
        `removed` has gone; and those items' margins, as `margins` gives them."""
        margins, weight = np.full(len(self.pool), np.nan), (balance or self.balance).weight

        def mean_size(total: int, batch: np.ndarray, model: nn.Module) -> Tensor:
            found = self.pool.margins(model, batch)
            margins[batch] = found.detach().cpu().numpy()
            weights = sent(weight[batch], found.device, found.dtype)
            return total * (weights * found.clamp(-limit, limit)).mean()

        batches = np.split(items, range(_ITEMS_PER_GRADIENT, len(items), _ITEMS_PER_GRADIENT))
        terms = [Mean(partial(mean_size, len(batch)), batch) for batch in batches if len(batch)]
        gates = torch.ones(self.layout.size, device=device_of(self.model))
        gates[[] if removed is None else removed] = 0
        with torch.enable_grad():
            effects = gate_gradient(
                self.model, self.layout, gates, terms, self._backward, self.means
            ).cpu()
        self.pool.require_finite(margins, items)
        if not effects.isfinite().all():
            raise LesionError("the model gave a gradient that is not finite")
        return effects, margins

    def allowed(self, scores: Tensor) -> Tensor:
        """`scores`, with the barred units last."""
        return scores if self.barred is None else scores.masked_fill(self.barred, -torch.inf)

    @cached_property
    def _backward(self) -> Backward:
        """One for all calls, so that the batch size which fits is found only once."""
        return Backward(self.model)
