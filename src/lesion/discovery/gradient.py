"""The gradient of a loss with respect to the gates."""

from collections.abc import Iterable

import torch
from torch import Tensor, nn

from lesion.discovery.objectives import Loss
from lesion.masks.gating import gated
from lesion.masks.sites import Layout


def gate_gradient(model: nn.Module, layout: Layout, gates: Tensor, terms: Iterable[Loss]) -> Tensor:
    """The gradient of the sum of `terms`. Only one term's activations are held at a time."""
    leaf = gates.detach().requires_grad_()
    for term in terms:
        with gated(model, layout, leaf):
            loss = term(model)
            if loss.requires_grad:  # A task may use none of the sites.
                loss.backward()
    return torch.zeros_like(leaf) if leaf.grad is None else leaf.grad
