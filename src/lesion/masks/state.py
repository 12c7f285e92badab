"""Hold a model still while it is measured, and hand it back as it came."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn


def device_of(model: nn.Module) -> torch.device:
    return next((parameter.device for parameter in model.parameters()), torch.device("cpu"))


@contextmanager
def frozen(model: nn.Module) -> Iterator[None]:
    """Evaluation mode and no weight gradients; on CUDA, true float32 and repeatable kernels."""
    with ExitStack() as undo:
        for module in model.modules():
            undo.callback(setattr, module, "training", module.training)
        for parameter in model.parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
        model.requires_grad_(False)
        model.eval()
        if device_of(model).type == "cuda":
            undo.enter_context(_exact_cuda(model))
        yield


@contextmanager
def _exact_cuda(model: nn.Module) -> Iterator[None]:
    # cuDNN has no backward pass for a recurrent layer in evaluation mode.
    recurrent = any(isinstance(module, nn.RNNBase) for module in model.modules())
    was_deterministic = torch.are_deterministic_algorithms_enabled()
    only_warned = torch.is_deterministic_algorithms_warn_only_enabled()
    torch.use_deterministic_algorithms(True, warn_only=True)
    try:
        with torch.backends.cudnn.flags(
            enabled=not recurrent, deterministic=True, allow_tf32=False
        ):
            yield
    finally:
        torch.use_deterministic_algorithms(was_deterministic, warn_only=only_warned)


def sent(values: Any, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """`values` as a tensor on `device`, without making the host wait for a GPU's queue."""
    return torch.as_tensor(values).to(device, dtype, non_blocking=device.type != "cpu")


@contextmanager
def diverted(module: nn.Module, forward: Callable[..., Any]) -> Iterator[None]:
    """Have this one module run `forward` in place of its own. A hook can't skip a module's work."""
    held = vars(module)
    earlier = {"forward": held["forward"]} if "forward" in held else {}
    held["forward"] = forward
    try:
        yield
    finally:
        del held["forward"]
        held.update(earlier)
