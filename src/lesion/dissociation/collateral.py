"""What a knockout costs on data that belongs to neither task."""

from collections.abc import Sequence
from typing import Protocol, runtime_checkable

import numpy as np
import torch
from scipy import stats
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.masks.apply import masked
from lesion.masks.mask import Mask
from lesion.masks.select import random_like
from lesion.masks.state import frozen
from lesion.progress import track
from lesion.runs.folder import Json

_MIN_ITEMS = 10
_ITEMS_PER_PASS = 32
_RANDOM_DRAWS = 3


@runtime_checkable
class General(Protocol):
    """Items with a loss each, such as `Text`, or `Classify` for labelled images."""

    def __len__(self) -> int: ...

    def losses(self, model: nn.Module, rows: Sequence[int]) -> Tensor: ...


def collateral(model: nn.Module, mask: Mask, general: General, seed: int = 0) -> Json:
    """The `intact` mean loss on `general`; its `change` under `mask`, with a 95% interval over the
    items; and the mean change under `random` masks of the same size in each layer."""
    require_general(model, general)

    def losses(applied: Mask) -> np.ndarray:
        starts = track(range(0, len(general), _ITEMS_PER_PASS), "general loss")
        with frozen(model), masked(model, applied), torch.no_grad():
            passes = [
                general.losses(model, range(len(general))[s : s + _ITEMS_PER_PASS]) for s in starts
            ]
        return torch.cat(passes).double().cpu().numpy()

    intact = losses(mask | ~mask)
    change = losses(mask) - intact
    half_width = stats.t.ppf(0.975, len(change) - 1) * stats.sem(change)
    at_random = [losses(random_like(mask, seed + draw)) - intact for draw in range(_RANDOM_DRAWS)]
    return {
        "intact": float(intact.mean()),
        "change": {
            key: float(change.mean() + side * half_width)
            for key, side in (("mean", 0), ("low", -1), ("high", 1))
        },
        "random": float(np.mean(at_random)),
    }


def require_general(model: nn.Module, general: General) -> None:
    if not isinstance(general, General) or len(general) < _MIN_ITEMS:
        raise LesionError(
            f"general data must be a Text or a Classify of {_MIN_ITEMS} items or more"
        )
    with frozen(model), torch.no_grad():
        general.losses(model, [0])
