"""Gates: a learnable degree, for each unit, of belonging to the part that is searched for."""

import torch
from torch import Tensor

from lesion.discovery.settings import Search


class ContinuousSparsification:
    """A sigmoid that hardens as the search goes on (Savarese, Silva and Maire, 2020)."""

    def __init__(self, units: int, settings: Search, device: torch.device) -> None:
        # Always float32: in bfloat16 a small step leaves a score of 3.0 where it was.
        self.scores = torch.full(
            (units,), settings.initial_score, dtype=torch.float32, device=device, requires_grad=True
        )
        self._sharpness = settings.sharpness

    def membership(self, progress: float) -> Tensor:
        first, last = self._sharpness
        return torch.sigmoid(first * (last / first) ** progress * self.scores)
