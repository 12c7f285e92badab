"""Compute in float32 with weights that stay stored in half precision.

Half-precision arithmetic moves a margin by as much as a knockout does, and a float32 copy of the
model would triple its memory. So each matrix is widened only for the operation that reads it.
Vectors are small, and get real copies: kernels for norms, such as Liger's, read their memory.
"""

import copy
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.utils._pytree import tree_map_only

from lesion.errors import LesionError
from lesion.products import in_pieces

HALF = (torch.float16, torch.bfloat16)

_aten = torch.ops.aten
_LOOKUPS = (_aten.embedding.default, _aten.index.Tensor, _aten.index_select.default)
_PRODUCTS = (_aten.mm.default, _aten.addmm.default)


@contextmanager
def widened(model: nn.Module) -> Iterator[None]:
    """The model behaves as `model.float()` would, and is as it was afterwards."""
    stand_ins: dict[int, Tensor] = {}
    with ExitStack() as undo:
        for module in model.modules():
            tables: list[dict[str, Any]] = [module._parameters, module._buffers]
            for slots in tables:
                for name, tensor in list(slots.items()):
                    if tensor is not None and _holds_halves(tensor):
                        slots[name] = stand_ins.setdefault(id(tensor), _stand_in(tensor))
                        undo.callback(_put_back, module, slots, name, tensor)
        try:
            yield
        except RuntimeError as error:
            if not is_empty_weight(error):
                raise
            raise LesionError(
                f"a layer of this half-precision {type(model).__name__} has a kernel of its own, "
                "which can't compute in float32 from such weights. Pass `model.float()`, or load "
                "the model without that kernel's package"
            ) from error


def is_empty_weight(error: BaseException) -> bool:
    """Whether code outside torch's operators tried to read a widened weight's memory."""
    return isinstance(error, RuntimeError) and "Cannot access data pointer" in str(error)


def stored(tensor: Tensor) -> Tensor:
    """The values in the type that the model keeps them in."""
    if isinstance(tensor, Widened):
        return tensor.half_precision
    return tensor.to(getattr(tensor, "widened_from", tensor.dtype))


def _holds_halves(tensor: Tensor) -> bool:
    """Not so bitsandbytes' weights, which may pack their four bits into such a type."""
    return tensor.dtype in HALF and not hasattr(tensor, "quant_state")


def _stand_in(tensor: Tensor) -> Tensor:
    with torch.inference_mode(tensor.is_inference()):
        wide: Any = Widened(tensor.detach()) if tensor.ndim > 1 else tensor.detach().float()
        if isinstance(tensor, nn.Parameter):
            wide = nn.Parameter(wide, requires_grad=False)
    wide.widened_from = tensor.dtype
    return wide


def _put_back(module: nn.Module, slots: dict[str, Any], name: str, tensor: Tensor) -> None:
    now = slots.get(name)
    if now is not None and stored(now) is not now:  # Or the model has replaced a cache of its own.
        setattr(module, name, tensor)


class Widened(Tensor):
    """Looks like float32 to the model, and to autograd, which therefore saves no copy of it."""

    half_precision: Tensor

    __torch_function__ = torch._C._disabled_torch_function_impl  # type: ignore[assignment]

    def __new__(cls, half: Tensor) -> Self:
        with torch.inference_mode(half.is_inference()):
            wide = Tensor._make_wrapper_subclass(
                cls,
                half.shape,
                half.stride(),
                half.storage_offset(),
                dtype=torch.float32,
                device=half.device,
            )
        wide.half_precision = half
        # It has no memory of its own, so a kernel that took its address would read nothing.
        torch._C._set_throw_on_mutable_data_ptr(wide)
        return wide

    @classmethod
    def __torch_dispatch__(cls, op: Any, _: Any, args: Any = (), kwargs: Any = None) -> Any:  # type: ignore[override]
        first, kwargs = args[0], kwargs or {}
        if isinstance(first, cls) and op.is_view:
            views = op(first.half_precision, *args[1:], **kwargs)
            return tree_map_only(Tensor, lambda v: cls(v) if v.dtype in HALF else v, views)
        if isinstance(first, cls) and op in _LOOKUPS:
            return op(first.half_precision, *args[1:], **kwargs).float()
        if isinstance(first, cls) and op is _aten.index_put_.default:
            op(first.half_precision, args[1], args[2].to(first.half_precision), *args[3:])
            return first
        if op in _PRODUCTS and not kwargs and isinstance(args[-1], cls):
            *bias, left = map(_in_float32, args[:-1])
            return in_pieces(left, args[-1].half_precision.T, *bias)
        args, kwargs = tree_map_only(Tensor, _in_float32, (args, kwargs))
        result = op(*args, **kwargs)
        if isinstance(first, cls) and result is args[0]:  # It worked in place.
            first.half_precision.copy_(result)
            return first
        return result

    def __deepcopy__(self, memo: dict[int, Any]) -> Tensor:
        half = copy.deepcopy(self.half_precision, memo)
        return _stand_in(nn.Parameter(half) if isinstance(self, nn.Parameter) else half)

    def untyped_storage(self) -> torch.UntypedStorage:
        return self.half_precision.untyped_storage()

    @property
    def nbytes(self) -> int:  # type: ignore[override]
        return self.half_precision.nbytes

    def numpy(self, *, force: bool = False) -> Any:
        return self.half_precision.float().numpy(force=force)

    def tolist(self) -> Any:
        return self.half_precision.tolist()


def _in_float32(tensor: Tensor) -> Tensor:
    half = tensor.half_precision if isinstance(tensor, Widened) else tensor
    if half.dtype not in HALF:
        return half
    # A weight that is broadcast over a batch is widened once, not once for each item.
    once = tuple(slice(None) if stride else slice(1) for stride in half.stride())
    return half[once].float().expand(half.shape) if 0 in half.stride() else half.float()
