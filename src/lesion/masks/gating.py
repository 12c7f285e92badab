"""Scale a model's units by real numbers, with gradients. A search works through this."""

from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from torch import Tensor, nn

from lesion.masks.sites import Layout, named_tensors


@contextmanager
def gated(model: nn.Module, layout: Layout, gates: Tensor) -> Iterator[None]:
    """Multiply each unit by its entry of the flat tensor `gates`.

    Call `backward` inside the block: gradient checkpointing runs the model again then.
    """
    tensors = named_tensors(model)
    scaled = {}
    with ExitStack() as undo:
        for site, values in layout.split(gates).items():
            for module in map(model.get_submodule, site.modules):
                if site.side == "input":
                    hook = module.register_forward_pre_hook(partial(_scale_input, values))
                else:
                    hook = module.register_forward_hook(partial(_scale_channels, values))
                undo.callback(hook.remove)
            if site.side == "weight":
                for cut in site.cuts:
                    weight = tensors[cut.tensor]
                    scaled[cut.tensor] = weight * cut.spread(values).to(weight)
        undo.enter_context(substituted(model, scaled))
        yield


@contextmanager
def substituted(model: nn.Module, stand_ins: Mapping[str, Tensor]) -> Iterator[None]:
    """Let tensors stand in for the named parameters, wherever those are used."""
    by_identity = {id(model.get_parameter(name)): tensor for name, tensor in stand_ins.items()}
    with ExitStack() as undo:
        for module in model.modules() if stand_ins else ():
            if isinstance(module, nn.RNNBase):  # It keeps a list of its weights on the side.
                undo.callback(module._init_flat_weights)
            slots: dict[str, Any] = module._parameters
            for name, parameter in list(slots.items()):
                if id(parameter) in by_identity:
                    undo.callback(slots.__setitem__, name, parameter)
                    slots[name] = by_identity[id(parameter)]
        yield


def _scale_input(gates: Tensor, _: nn.Module, inputs: tuple[Any, ...]) -> tuple[Any, ...]:
    hidden, *rest = inputs
    by_unit = hidden.unflatten(-1, (len(gates), -1))
    return (by_unit * gates.to(hidden)[:, None]).flatten(-2), *rest


def _scale_channels(gates: Tensor, _: nn.Module, _inputs: Any, output: Tensor) -> Tensor:
    return output * gates.to(output).view(-1, *[1] * (output.ndim - 2))
