"""The one search loop."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor, nn

from lesion.discovery.gates import ContinuousSparsification
from lesion.discovery.objectives import Loss, Objective
from lesion.discovery.optimiser import DampedAdam
from lesion.discovery.settings import Search
from lesion.errors import LesionError
from lesion.masks.gating import gated
from lesion.masks.sites import Layout
from lesion.masks.state import device_of, frozen
from lesion.progress import track


@dataclass(frozen=True)
class Found:
    """For each unit: its score (above 0 means in the part) and its last soft membership."""

    scores: Tensor
    membership: Tensor
    # False if no score got even halfway from its start to the threshold.
    moved: bool


def search(
    model: nn.Module,
    layout: Layout,
    objective: Objective,
    settings: Search,
    seed: int,
    label: str | None = None,
) -> Found:
    """Learn a score for each unit. The model is left as it was."""
    rng = np.random.default_rng(seed)
    gate = ContinuousSparsification(layout.size, settings, device_of(model))
    optimiser = DampedAdam(gate.scores, settings.learning_rate, settings.damping)

    with frozen(model), torch.enable_grad():
        for step in track(range(settings.steps), label):
            membership = gate.membership(step / max(1, settings.steps - 1))
            gates = objective.gates(membership)
            gradient = gate_gradient(model, layout, gates, objective.draw(settings.batch_size, rng))
            optimiser.step((gates * gradient).sum() + objective.penalty(membership))

    scores = gate.scores.detach()
    if not scores.isfinite().all():
        raise LesionError("the search diverged: the model gave a gradient that is not finite")
    moved = (scores - settings.initial_score).abs().max() > abs(settings.initial_score) / 2
    return Found(scores, gate.membership(1.0).detach(), bool(moved))


def gate_gradient(model: nn.Module, layout: Layout, gates: Tensor, terms: Iterable[Loss]) -> Tensor:
    """The gradient of the sum of `terms`. Only one term's activations are held at a time."""
    leaf = gates.detach().requires_grad_()
    for term in terms:
        with gated(model, layout, leaf):
            loss = term(model)
            if loss.requires_grad:  # A task may use none of the sites.
                loss.backward()
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
