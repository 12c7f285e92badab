"""The one search loop."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lesion.discovery.gradient import gate_gradient
from lesion.discovery.memory import Backward
from lesion.discovery.methods import DIRECT, GATES, Gate
from lesion.discovery.objectives import Objective
from lesion.discovery.optimiser import DampedAdam
from lesion.discovery.settings import Search
from lesion.errors import LesionError
from lesion.masks.sites import Layout
from lesion.masks.state import device_of, frozen
from lesion.progress import track


@dataclass(frozen=True)
class Found:
    """A score for each unit. If gates were learned, a score above 0 means in the part."""

    scores: Tensor
    # The gates' last soft values; None for a method without gates.
    membership: Tensor | None = None
    # False if no score got even halfway from its start to the threshold.
    moved: bool = True


def search(
    model: nn.Module,
    layout: Layout,
    objective: Objective,
    settings: Search,
    seed: int,
    label: str | None = None,
) -> Found:
    """Score each unit by how far it belongs to the part. The model is left as it was."""
    rng = np.random.default_rng(seed)
    with frozen(model), torch.enable_grad():
        if settings.method in DIRECT:
            found = Found(DIRECT[settings.method]().scores(model, layout, objective, rng))
        else:
            generator = torch.Generator(device_of(model)).manual_seed(seed)
            gate = GATES[settings.method](settings, generator)
            scores = _learn(model, layout, objective, gate, settings, rng, label)
            furthest = (scores - settings.initial_score).abs_().max()
            moved = bool(furthest > abs(settings.initial_score) / 2)
            found = Found(scores, gate.settled(scores), moved)
    if not found.scores.isfinite().all():
        raise LesionError("the search diverged: the model gave a gradient that is not finite")
    return found


def _learn(
    model: nn.Module,
    layout: Layout,
    objective: Objective,
    gate: Gate,
    settings: Search,
    rng: np.random.Generator,
    label: str | None,
) -> Tensor:
    """No step makes the host wait for the device."""
    # Always float32: in bfloat16 a small step leaves a score of 3.0 where it was.
    start = settings.initial_score
    scores = torch.full((layout.size,), start, dtype=torch.float32, device=device_of(model))
    optimiser = DampedAdam(scores.requires_grad_(), settings.learning_rate, settings.damping)
    backward = Backward(model)

    for step in track(range(settings.steps), label):
        membership = gate.membership(scores, step / max(1, settings.steps - 1))
        gates = objective.gates(membership)
        terms = objective.draw(settings.batch_size, rng)
        gradient = gate_gradient(model, layout, gates, terms, backward)
        penalty = objective.penalty(membership)
        upstream = [gradient, torch.ones_like(penalty)]
        optimiser.step(*torch.autograd.grad([gates, penalty], scores, upstream))
        del (
            membership,
            gates,
            gradient,
            upstream,
            penalty,
        )  # Or they would stay through the next step.
    return scores.detach()
