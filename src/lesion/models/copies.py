"""Copies and fingerprints of a model."""

import copy
import hashlib
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import nn

from lesion.masks.sites import named_tensors


def in_float32(model: nn.Module) -> nn.Module:
    """The model itself, or a float32 copy if any of it has lower precision."""
    low = (torch.float16, torch.bfloat16)
    return (
        copy.deepcopy(model).float() if any(p.dtype in low for p in model.parameters()) else model
    )


@torch.no_grad()
def untrained_twin(model: nn.Module, seed: int) -> nn.Module:
    """A copy that has learned nothing: the entries of each tensor are shuffled.

    Unlike a fresh initialisation this works for any module, and keeps each layer's scale.
    """
    twin = copy.deepcopy(model)
    generator = torch.Generator().manual_seed(seed)
    for parameter in twin.parameters():
        order = torch.randperm(parameter.numel(), generator=generator).to(parameter.device)
        parameter.copy_(parameter.flatten()[order].view(parameter.shape))
    return twin


def fingerprint(model: nn.Module) -> str:
    digest = hashlib.sha256()
    for name, tensor in named_tensors(model).items():
        digest.update(f"{name}{tuple(tensor.shape)}".encode())
        digest.update(tensor.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().data)
    return digest.hexdigest()


@contextmanager
def seeded(seed: int) -> Iterator[None]:
    """For building a network: torch's global generator is seeded, and restored afterwards."""
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(seed)
        yield
