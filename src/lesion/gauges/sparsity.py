"""How sparse a vector is, in the ways of Jin et al. (2026)."""

import torch
from torch import Tensor

from lesion.devices import in_float64

# Each gauge, and whether a higher value means sparser.
GAUGES = {
    "l1": False,
    "top_1_energy": True,
    "top_5_energy": True,
    "top_10_energy": True,
    "hoyer": True,
    "gini": True,
    "effective_rank": False,
    "effective_rank_abs": False,
    "active_share": False,
}


def sparsity_of(vectors: Tensor) -> dict[str, Tensor]:
    """Each gauge along the last axis. Shares of a zero vector are NaN.

    >>> float(sparsity_of(torch.tensor([0.0, -3.0, 0.0, 0.0]))["gini"])
    0.75
    """
    sizes = in_float64(vectors).abs().sort(dim=-1).values
    width, l1, energy = sizes.shape[-1], sizes.sum(dim=-1), sizes.square().sum(dim=-1)
    ranks = torch.arange(1, width + 1, device=sizes.device)
    threshold = sizes.mean(dim=-1) + sizes.std(dim=-1, correction=0)

    def top(percent: int) -> Tensor:
        return sizes[..., -max(1, percent * width // 100) :].square().sum(dim=-1) / energy

    def rank(weights: Tensor) -> Tensor:
        shares = weights / weights.sum(dim=-1, keepdim=True)
        return torch.special.entr(shares).sum(dim=-1).exp() / width

    return {
        "l1": l1,
        **{f"top_{percent}_energy": top(percent) for percent in (1, 5, 10)},
        "hoyer": (width**0.5 - l1 / energy.sqrt()) / (width**0.5 - 1),
        "gini": 2 * (ranks * sizes).sum(dim=-1) / (width * l1) - (width + 1) / width,
        "effective_rank": rank(sizes.square()),
        "effective_rank_abs": rank(sizes),
        "active_share": (sizes > threshold[..., None]).double().mean(dim=-1),
    }
