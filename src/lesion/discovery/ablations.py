"""What may stand in for a removed unit, besides zero."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import AbstractContextManager
from functools import cached_property, partial
from typing import Any, Literal, get_args

import numpy as np
import torch
from torch import Tensor, nn

from lesion.discovery.memory import Backward
from lesion.discovery.objectives import mean_margin
from lesion.errors import LesionError
from lesion.masks.apply import masked, reinitialised, require_fit
from lesion.masks.gating import intercepted
from lesion.masks.mask import Mask
from lesion.masks.sites import Layout, Site, unwrap
from lesion.masks.state import frozen
from lesion.tasks.pool import Pool
from lesion.tasks.protocol import Task

Ablation = Literal["zero", "mean", "resample", "reinitialise"]
# Rows of activations, by their shape: tasks may have images of different sizes.
Recorded = dict[torch.Size, Tensor]

_REFERENCE_ITEMS = 128
_ITEMS_PER_PASS = 16
_NUMBERS_PER_SITE = 2**21


def ablated(
    model: nn.Module,
    mask: Mask,
    ablation: Ablation,
    *,
    reference: Task | Sequence[Task] = (),
    seed: int = 0,
) -> AbstractContextManager[Any]:
    """Like `masked`, with a choice of what stands in for the removed units.

    "mean" and "resample" use the intact model's activations on up to 128 items of `reference`.
    Resampling aligns nothing: each token gets those of a random token of a random reference item,
    and each image those of a random image. "reinitialise" draws the units' weights afresh.
    """
    model = unwrap(model)
    require_fit(model, mask.layout)
    if ablation not in ablations_for(mask.layout):
        raise LesionError(
            f"this mask allows the ablations {ablations_for(mask.layout)}, not {ablation!r}"
        )
    tasks = [reference] if isinstance(reference, Task) else list(reference)
    if ablation in ("zero", "reinitialise"):
        return masked(model, mask) if ablation == "zero" else reinitialised(model, mask, seed)
    if not tasks:
        raise LesionError(f"{ablation} ablation needs `reference`: one or more tasks")
    with frozen(model):
        pool = Pool(model, {f"reference {index}": task for index, task in enumerate(tasks)})
    return Ablator(model, mask.layout, pool, np.arange(len(pool))).applied(mask, ablation, seed)


def ablations_for(layout: Layout) -> tuple[Ablation, ...]:
    """A weight has no activation to average or resample, and nor has a head that no hook sees."""
    hooked = all(site.side != "weight" for site in layout.sites)
    return get_args(Ablation) if hooked else ("zero", "reinitialise")


class Ablator:
    """Applies masks under any ablation, recording the reference activations just once."""

    def __init__(self, model: nn.Module, layout: Layout, pool: Pool, items: np.ndarray) -> None:
        self._model, self._layout, self._pool = model, layout, pool
        self._items = np.random.default_rng(0).permutation(items)[:_REFERENCE_ITEMS]

    def applied(self, mask: Mask, ablation: Ablation, seed: int) -> AbstractContextManager[Any]:
        if ablation == "zero":
            return masked(self._model, mask)
        if ablation == "reinitialise":
            return reinitialised(self._model, mask, seed)
        generator = torch.Generator().manual_seed(seed) if ablation == "resample" else None
        stand_ins = {
            site: StandIn(site, ~mask[site.name], recorded, generator)
            for site, recorded in self._recorded.items()
        }
        return intercepted(self._model, stand_ins)

    @cached_property
    def _recorded(self) -> dict[Site, Recorded]:
        """For each site, its activations wherever they bear on a margin: so never at padding."""
        rows: dict[Site, dict[torch.Size, list[Tensor]]] = defaultdict(lambda: defaultdict(list))

        def record(site: Site, activations: Tensor) -> Tensor:
            values = _rows(site, activations.detach().clone())
            kept = rows[site][values.shape[1:]]

            def keep(gradient: Tensor) -> None:
                if sum(row.numel() for row in kept) < _NUMBERS_PER_SITE:
                    kept.append(values[_rows(site, gradient).flatten(1).any(dim=1)])

            tracked = activations.requires_grad_().clone()
            tracked.register_hook(keep)
            return tracked

        recorders = {site: partial(record, site) for site in self._layout.sites}
        backward = Backward(self._model)
        with frozen(self._model), torch.enable_grad(), intercepted(self._model, recorders):
            for start in range(0, len(self._items), _ITEMS_PER_PASS):
                backward(mean_margin(self._pool, self._items[start : start + _ITEMS_PER_PASS]))
        recorded = {}
        for site in self._layout.sites:
            recorded[site] = {
                shape: torch.cat(kept) for shape, kept in rows[site].items() if any(map(len, kept))
            }
            if not recorded[site]:
                raise LesionError(f"site {site.name!r} has no effect on the reference items")
        return recorded


class StandIn:
    """Replaces a site's removed units with their recorded mean or, given a generator, a sample."""

    def __init__(
        self, site: Site, removed: Tensor, recorded: Recorded, generator: torch.Generator | None
    ) -> None:
        self._site, self._recorded, self._generator = site, recorded, generator
        by_feature = torch.cat([rows.movedim(1, 0).flatten(1) for rows in recorded.values()], dim=1)
        spatial = [1] * (len(next(iter(recorded))) - 1)
        features = removed.repeat_interleave(len(by_feature) // len(removed))
        self._removed = features.view(-1, *spatial).to(by_feature.device)
        self._mean = by_feature.mean(dim=1).view(-1, *spatial)

    def __call__(self, activations: Tensor) -> Tensor:
        rows, values = _rows(self._site, activations), self._mean
        if self._generator is not None:
            if (donors := self._recorded.get(rows.shape[1:])) is None:
                raise LesionError(
                    f"resampling {self._site.name!r} needs inputs of the reference's size"
                )
            values = donors[torch.randint(len(donors), (len(rows),), generator=self._generator)]
        return torch.where(self._removed, values, rows).view(activations.shape)


def _rows(site: Site, activations: Tensor) -> Tensor:
    """One row for each token, or for each image."""
    return activations.reshape(-1, activations.shape[-1]) if site.side == "input" else activations
