"""Products with frozen weights, which are most of a pass's time on a CPU.

A large matrix is taken a piece at a time. That bounds the memory for widening it, and lets threads
share the work. The pieces are the same for any number of threads, and so is the result.

Torch gives float32 products to MKL, which on AMD's processors reaches under half the speed of
oneDNN, torch's other library for them. The two differ by rounding only.
"""

import os
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

# With fewer weights, a call costs more than it saves.
LEAST_WEIGHTS = 2**16
# The weights in a piece. A GPU needs more to be kept busy.
PIECE, _GPU_PIECE = 2**20, 2**24
# oneDNN and torch each keep the code for 1,024 shapes, which is 600 MB, and our passes have ever
# new lengths. Both read their setting at their first use. Convolutions need the larger caches, so
# importing this sets nothing.
_SMALL_CACHES = {"ONEDNN_PRIMITIVE_CACHE_CAPACITY": "64", "LRU_CACHE_CAPACITY": "64"}

_MAP: ContextVar[Callable[..., Iterable[Tensor]]] = ContextVar("map over pieces", default=map)
_SCRATCH = threading.local()


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """As `torch.nn.functional.linear`."""
    frozen = [weight] if bias is None else [weight, bias]
    if _suits_cpu(inputs, *frozen) and not any(tensor.requires_grad for tensor in frozen):
        return _FrozenLinear.apply(inputs, weight, bias)
    return nn.functional.linear(inputs, weight, bias)


def in_pieces(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """The same without gradients, in the type of the `inputs` whatever that of the `weight`."""
    rows = max(1, (PIECE if weight.is_cpu else _GPU_PIECE) // weight.shape[1])
    of_piece = partial(_product, inputs.detach().contiguous())
    if len(weight) <= rows:
        product = of_piece(weight)
    else:
        each = _MAP.get() if weight.is_cpu else map
        product = torch.cat(list(each(of_piece, weight.split(rows))), dim=-1)
    return product if bias is None else product.add_(bias)


@contextmanager
def repeatable_on(threads: int = 1) -> Iterator[None]:
    """Torch's own threads change the order of sums, so it gets one. The others share pieces."""
    earlier = torch.get_num_threads()
    torch.set_num_threads(1)
    with ThreadPoolExecutor(threads, initializer=torch.set_num_threads, initargs=(1,)) as pool:
        token = _MAP.set(pool.map if threads > 1 else map)
        try:
            yield
        finally:
            _MAP.reset(token)
            torch.set_num_threads(earlier)


def _product(inputs: Tensor, piece: Tensor) -> Tensor:
    if piece.dtype != inputs.dtype or not (piece.is_contiguous() or piece.T.is_contiguous()):
        piece = _in_scratch(piece)
    backends = torch.backends  # Builds without MKL have a BLAS that suits their processor.
    has_onednn = backends.mkl.is_available() and backends.mkldnn.is_available()
    if not (has_onednn and backends.mkldnn.enabled and _suits_cpu(inputs, piece)):
        return nn.functional.linear(inputs, piece)
    for setting, value in _SMALL_CACHES.items():
        os.environ.setdefault(setting, value)
    product = torch.ops.mkldnn._linear_pointwise(inputs, piece, None, "none", [], "")
    return product.detach()  # Or it counts as a view, which a model may not change in place.


def _in_scratch(piece: Tensor) -> Tensor:
    """In float32, until the next call. Fresh memory for each is slow, and fragments the heap."""
    spaces = vars(_SCRATCH)
    if len(spaces.get(name := str(piece.device), ())) < piece.numel():
        with torch.inference_mode(False):
            spaces[name] = piece.new_empty(max(PIECE, piece.numel()), dtype=torch.float32)
    space = spaces[name][: piece.numel()]
    by_rows = piece.stride(0) > piece.stride(1)
    return (space.view(piece.shape) if by_rows else space.view(piece.T.shape).T).copy_(piece)


def _suits_cpu(inputs: Tensor, weight: Tensor, *others: Tensor) -> bool:
    return (
        not (torch.compiler.is_compiling() or torch.is_autocast_enabled("cpu"))
        and weight.numel() >= LEAST_WEIGHTS
        and inputs.ndim > 1
        and inputs.numel() > 0
        and all(map(_is_plain, (inputs, weight, *others)))
    )


def _is_plain(tensor: Tensor) -> bool:
    dense = type(tensor) in (Tensor, nn.Parameter) and tensor.layout == torch.strided
    return dense and tensor.is_cpu and tensor.dtype == torch.float32 and not tensor.is_nested


class _FrozenLinear(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, inputs: Tensor, weight: Tensor, bias: Tensor | None) -> Tensor:
        context.weight = weight
        return in_pieces(inputs, weight, bias)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None, None]:
        return linear(gradient, context.weight.T), None, None
