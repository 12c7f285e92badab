"""What a knockout costs on data that belongs to neither task."""

from collections.abc import Sequence
from typing import Protocol, TypedDict, runtime_checkable

import numpy as np
import torch
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.progress import track
from lesion.stats.intervals import Interval, of_mean
from lesion.units.apply import masked
from lesion.units.mask import Mask
from lesion.units.select import random_like
from lesion.units.state import frozen

_MIN_ITEMS = 10
_ITEMS_PER_PASS = 32
_RANDOM_DRAWS = 4


@runtime_checkable
class General(Protocol):
    """Items with a loss each, such as `Text`, or `Classify` for labelled images."""

    def __len__(self) -> int: ...

    def losses(self, model: nn.Module, rows: Sequence[int]) -> Tensor: ...


class LossChange(TypedDict):
    intact: float
    change: Interval
    random: float


def collateral(model: nn.Module, mask: Mask, general: General, seed: int = 0) -> LossChange:
    """What `mask` costs `model` on `general`: a `Text`, or a `Classify`, of 10 items or more.

    The result has the `intact` mean loss; its `change` under the mask, with a 95% interval over the
    items; and the mean change under `random` masks of the same size in each layer, drawn by `seed`.

    >>> from lesion import Classify
    >>> model = nn.Sequential(nn.Linear(2, 3), nn.ReLU(), nn.Linear(3, 2))
    >>> collateral(model, Mask.full(model), Classify(torch.randn(10, 2), [0, 1] * 5))["random"]
    0.0
    """
    costs = Costs(model, general)
    return {"intact": costs.intact, "change": costs.of(mask), "random": costs.at_random(mask, seed)}


class Costs:
    """What masks cost a model on some data, whose mean loss is `intact` without any."""

    def __init__(self, model: nn.Module, general: General) -> None:
        self._model, self._general, self._before = model, general, intact_losses(model, general)
        self.intact = float(self._before.mean())

    def of(self, mask: Mask) -> Interval:
        return of_mean(self._changes(mask, range(len(self._general))))

    def at_random(self, mask: Mask, seed: int = 0) -> float:
        """The items take turns at the draws, so that all cost one pass."""
        turns = (range(draw, len(self._general), _RANDOM_DRAWS) for draw in range(_RANDOM_DRAWS))
        changes = [self._changes(random_like(mask, seed + rows.start), rows) for rows in turns]
        return float(np.concatenate(changes).mean())

    def _changes(self, mask: Mask, rows: range) -> np.ndarray:
        with frozen(self._model), masked(self._model, mask):
            return _losses(self._model, self._general, rows) - self._before[rows]


def intact_losses(model: nn.Module, general: General) -> np.ndarray:
    """It refuses data on which no change could be measured."""
    if not isinstance(general, General) or len(general) < _MIN_ITEMS:
        raise LesionError(
            f"general data must be a Text or a Classify of {_MIN_ITEMS} items or more"
        )
    with frozen(model):
        losses = _losses(model, general, range(len(general)))
    for row in np.flatnonzero(~np.isfinite(losses)):
        raise LesionError(f"general data, item {row + 1}: the model gives a loss of {losses[row]}")
    return losses


@torch.no_grad()
def _losses(model: nn.Module, general: General, rows: range) -> np.ndarray:
    label = "general loss" if len(rows) > _ITEMS_PER_PASS else None
    starts = track(range(0, len(rows), _ITEMS_PER_PASS), label)
    passes = [general.losses(model, rows[start : start + _ITEMS_PER_PASS]) for start in starts]
    return torch.cat(passes).cpu().double().numpy()
