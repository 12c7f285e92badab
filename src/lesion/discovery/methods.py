"""The ways to rank units. A gate is learned by the search loop; the others need no loop."""

from collections.abc import Callable
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lesion.discovery.gradient import gate_gradient
from lesion.discovery.objectives import Objective
from lesion.discovery.settings import Search
from lesion.masks.sites import Layout, named_tensors
from lesion.masks.state import device_of


class Gate(Protocol):
    def membership(self, scores: Tensor, progress: float) -> Tensor:
        """How far each unit belongs to the part, in one step of the search."""
        ...

    def settled(self, scores: Tensor) -> Tensor:
        """The same when the search has ended, with no noise."""
        ...


class ContinuousSparsification:
    """A sigmoid that hardens as the search goes on (Savarese, Silva and Maire, 2020)."""

    def __init__(self, settings: Search, generator: torch.Generator) -> None:
        self._sharpness = settings.sharpness

    def membership(self, scores: Tensor, progress: float) -> Tensor:
        first, last = self._sharpness
        return (first * (last / first) ** progress * scores).sigmoid_()

    def settled(self, scores: Tensor) -> Tensor:
        return self.membership(scores, 1)


class HardConcrete:
    """A noisy sigmoid, stretched and clipped to reach 0 and 1 (Louizos, Welling and Kingma, 2018).

    Its location is the score times the first sharpness, so both gates start alike.
    """

    TEMPERATURE, STRETCH = 2 / 3, 0.1

    def __init__(self, settings: Search, generator: torch.Generator) -> None:
        self._scale, self._generator = settings.sharpness[0], generator

    def membership(self, scores: Tensor, progress: float) -> Tensor:
        noise = torch.rand(scores.shape, generator=self._generator, device=scores.device).logit(
            1e-6
        )
        return self._stretched((self._scale * scores + noise) / self.TEMPERATURE)

    def settled(self, scores: Tensor) -> Tensor:
        return self._stretched(self._scale * scores)

    def _stretched(self, logits: Tensor) -> Tensor:
        return (logits.sigmoid() * (1 + 2 * self.STRETCH) - self.STRETCH).clamp(0, 1)


class Magnitude:
    """The norm of a unit's weights. It never sees the tasks, which makes it a baseline."""

    def scores(
        self, model: nn.Module, layout: Layout, objective: Objective, rng: np.random.Generator
    ) -> Tensor:
        tensors, norms = named_tensors(model), []
        for site in layout.sites:
            cut = site.cuts[0]
            weights = tensors[cut.tensor].float()
            by_unit = weights if cut.axis is None else weights.movedim(cut.axis, 0)
            norms.append(by_unit.reshape(site.size, -1).norm(dim=1))
        return torch.cat(norms)


class Attribution:
    """To first order: what removing a unit costs the target, less the most it moves another."""

    PASSES, ITEMS_PER_PASS = 4, 48

    def scores(
        self, model: nn.Module, layout: Layout, objective: Objective, rng: np.random.Generator
    ) -> Tensor:
        all_on = torch.ones(layout.size, device=device_of(model))
        draws = [objective.draw_skills(self.ITEMS_PER_PASS, rng) for _ in range(self.PASSES)]
        target, *others = (
            gate_gradient(model, layout, all_on, terms) for terms in zip(*draws, strict=True)
        )
        return target - torch.stack(others).abs().amax(dim=0) if others else target


GATES: dict[str, Callable[[Search, torch.Generator], Gate]] = {
    "continuous": ContinuousSparsification,
    "hard-concrete": HardConcrete,
}
DIRECT: dict[str, type[Magnitude | Attribution]] = {
    "magnitude": Magnitude,
    "attribution": Attribution,
}
