"""Backward passes that hold a bounded amount of activations."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lesion.devices import is_out_of_memory, room_on
from lesion.errors import LesionError
from lesion.patching.kept import KEPT
from lesion.units.state import devices_of, diverted, room_for

# After a pass that used so little of the budget, the counting is not worth its time.
_NO_DANGER = 1 / 256

Loss = Callable[[nn.Module], Tensor]


@dataclass(frozen=True)
class Mean:
    """A loss that is a mean over `items`, and so can be taken a few at a time."""

    over: Callable[[np.ndarray, nn.Module], Tensor]
    items: np.ndarray

    def __call__(self, model: nn.Module) -> Tensor:
        return self.over(self.items, model)


def require_gradients() -> None:
    if torch.is_inference_mode_enabled():
        raise LesionError("this needs gradients, so call it outside `torch.inference_mode()`")


class _OverBudget(Exception):
    pass


class Backward:
    """When a `Mean` goes over the budget, it and all later ones are taken in smaller batches.

    What earlier cells have kept counts against the budget, and makes way first. If one item is
    still too much, the model's blocks are checkpointed. On a GPU the budget follows the free
    memory, and running out of it counts as going over.
    """

    def __init__(self, model: nn.Module) -> None:
        require_gradients()
        self._model, self._budget = model, room_for(model)
        self._on_gpu = room_on(devices_of(model)) is not None
        self._counting = True
        self.batch_size: int | None = None
        self.checkpointing = False

    def __call__(
        self, term: Loss, within: Callable[[], AbstractContextManager[Any]] = nullcontext
    ) -> None:
        """Each forward pass and its backward pass run in a fresh `within()`."""
        if not isinstance(term, Mean):
            with within():
                _backward(term(self._model))
            return
        left, backward = term.items, _all_or_nothing if self._on_gpu else _backward
        while len(left):
            batch, kept = left[: self.batch_size], KEPT.bytes
            try:
                with within(), _checkpointed(self._model) if self.checkpointing else nullcontext():
                    backward(self._forward(term, batch) * (len(batch) / len(term.items)))
            except (_OverBudget, RuntimeError) as error:
                if isinstance(error, RuntimeError) and not (
                    self._on_gpu and is_out_of_memory(error)
                ):
                    raise
                if kept:
                    KEPT.clear()
                    continue
                if len(batch) == 1 and self.checkpointing:
                    raise LesionError(
                        "the GPU has too little free memory for the gradient of even one item. "
                        "Free some, use shorter items, or give --device cpu"
                    ) from error
                self.batch_size = max(1, len(batch) // 2)
                if len(batch) == 1:
                    self.checkpointing, self._counting = True, False
            else:
                left = left[len(batch) :]

    def _forward(self, term: Mean, batch: np.ndarray) -> Tensor:
        if self._counting:
            try:
                with self._counted():
                    return term.over(batch, self._model)
            except RuntimeError as error:  # `torch.func` refuses to run under the counting.
                if "saved tensor hooks" not in str(error):
                    raise
                self._counting = False
        return term.over(batch, self._model)

    @contextmanager
    def _counted(self) -> Iterator[None]:
        seen = {weight.untyped_storage().data_ptr() for weight in self._model.parameters()}
        held, left = 0, self._budget - KEPT.bytes

        def pack(tensor: Tensor) -> tuple[Tensor, int]:
            nonlocal held
            if tensor.layout == torch.strided:
                storage = tensor.untyped_storage()
                held += storage.nbytes() * (storage.data_ptr() not in seen)
                seen.add(storage.data_ptr())
            if held > left:
                raise _OverBudget
            return tensor.detach(), tensor._version

        with torch.autograd.graph.saved_tensors_hooks(pack, _unpack):
            yield
        self._counting = held > _NO_DANGER * self._budget or self.batch_size is not None


def _backward(loss: Tensor) -> None:
    if loss.requires_grad:  # A task may use none of the sites.
        loss.backward()


def _all_or_nothing(loss: Tensor) -> None:
    """A backward pass that fails halfway has reached some leaves, and a retry would add to them."""
    leaves, seen, nodes = [], set(), [loss.grad_fn]
    while nodes:
        if (node := nodes.pop()) is not None and node not in seen:
            seen.add(node)
            leaves += [node.variable] if hasattr(node, "variable") else []
            nodes += [earlier for earlier, _ in node.next_functions]
    before = [None if leaf.grad is None else leaf.grad.clone() for leaf in leaves]
    try:
        _backward(loss)
    except RuntimeError:
        for leaf, gradient in zip(leaves, before, strict=True):
            leaf.grad = gradient
        raise


def _unpack(packed: tuple[Tensor, int]) -> Tensor:
    tensor, version = packed
    if tensor._version != version:  # Autograd makes this check itself only without hooks.
        raise RuntimeError("the model changed in place a tensor that its gradient needs")
    return tensor


@contextmanager
def _checkpointed(model: nn.Module) -> Iterator[None]:
    """The blocks are the children of the list or sequence that has the most parameters."""
    lists = [m for m in model.modules() if isinstance(m, (nn.ModuleList, nn.Sequential))]
    largest = max(lists, key=lambda m: sum(map(torch.numel, m.parameters())), default=None)
    with ExitStack() as undo:
        config: Any = getattr(model, "config", None)
        if getattr(config, "use_cache", False):  # A second run would add to the cache again.
            undo.callback(setattr, config, "use_cache", True)
            config.use_cache = False
        for block in largest.children() if largest else ():
            if any(True for _ in block.parameters()):
                undo.enter_context(diverted(block, partial(_recomputed, block, block.forward)))
        yield


def _recomputed(block: nn.Module, forward: Any, /, *args: Any, **kwargs: Any) -> Any:
    # A patch's hooks and a diverted `forward` may last for one pass, and the second run is later.
    parts = [part for part in block.modules() if part is not block]
    tables = [table for p in parts for table in (p._forward_pre_hooks, p._forward_hooks)]
    hooks = [table.copy() for table in tables]
    diversions = [(part, part.forward) for part in parts if "forward" in vars(part)]

    def as_at_first(*inputs: Any) -> Any:
        with ExitStack() as undo:
            undo.callback(_exchanged, tables, _exchanged(tables, hooks))
            for diversion in diversions:
                undo.enter_context(diverted(*diversion))
            return forward(*inputs, **kwargs)

    return checkpoint(as_at_first, *args, use_reentrant=False)


def _exchanged(tables: list[Any], contents: list[Any]) -> list[Any]:
    """Fill each table with other contents. Returns those that it had."""
    earlier = [table.copy() for table in tables]
    for table, content in zip(tables, contents, strict=True):
        table.clear()
        table.update(content)
    return earlier
