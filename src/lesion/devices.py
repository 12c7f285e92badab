"""Name a device, and ask what it can do and how much memory it has."""

import gc
from collections.abc import Iterable

import torch
from torch import Tensor

from lesion.errors import LesionError

# Weights may take this share of a GPU's memory. The rest is for activations.
SHARE_FOR_WEIGHTS = 0.8
# On a CPU, activations may take this share of the weights, and at least this much. Larger batches
# would hardly be faster there.
SHARE_OF_WEIGHTS = 1 / 16
LEAST_BYTES = 2**27

_APPLE = "mps"


def choose_device(name: str = "auto") -> torch.device:
    """By default CUDA, else Apple's MPS, else the CPU."""
    gpus = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    mps = ["mps"] if torch.backends.mps.is_available() else []
    if name == "auto":
        return torch.device("cuda" if torch.cuda.is_available() else [*mps, "cpu"][0])
    available = ["cpu", *gpus, *mps]
    if {"cuda": "cuda:0", "mps:0": "mps"}.get(name, name) not in available:
        raise LesionError(f"there is no device {name!r} here; choose from {['auto', *available]}")
    return torch.device(name)


def has_float64(device: torch.device) -> bool:
    return device.type != _APPLE


def copies_in_order(device: torch.device) -> bool:
    """Whether a copy to it that doesn't block is safe: elsewhere it may be read, or its source
    freed, before it is done."""
    return device.type not in ("cpu", _APPLE)


def in_float64(tensor: Tensor) -> Tensor:
    """On the CPU, if its own device has no such type."""
    return (tensor if has_float64(tensor.device) else tensor.cpu()).double()


def added_at(totals: Tensor, places: Tensor, values: Tensor) -> Tensor:
    """`totals`, with each of the `values` added at its place, in the same order every time."""
    if totals.device.type == _APPLE:  # There the order is that in which threads happen to arrive.
        return added_at(totals.cpu(), places.cpu(), values.cpu()).to(totals.device)
    return totals.index_put((places,), values, accumulate=True)


def free_bytes(device: torch.device) -> int | None:
    """What a GPU has left for this process, torch's cache included. None for other devices."""
    if device.type == "cuda":
        cached = torch.cuda.memory_reserved(device) - torch.cuda.memory_allocated(device)
        return torch.cuda.mem_get_info(device)[0] + cached
    if device.type == "mps":
        return max(0, torch.mps.recommended_max_memory() - torch.mps.current_allocated_memory())
    return None


def room_on(devices: Iterable[torch.device]) -> int | None:
    """Half of what the fullest GPU has free, or None without one.

    It is rounded down to a power of two, so that the sizes of batches, and with them the rounding
    of their results, rarely follow what else is running.
    """
    free = [size for size in map(free_bytes, devices) if size is not None]
    return 1 << max(0, min(free).bit_length() - 2) if free else None


def usual_room(weights: int) -> int:
    """The bytes for activations on a CPU, beside so many of weights."""
    return max(LEAST_BYTES, round(SHARE_OF_WEIGHTS * weights))


def needs_several_gpus(weights: int) -> bool:
    """Whether so many bytes are too many for one of this machine's GPUs, and it has more."""
    count = torch.cuda.device_count()
    sizes = (torch.cuda.get_device_properties(index).total_memory for index in range(count))
    return count > 1 and weights > SHARE_FOR_WEIGHTS * min(sizes)


def is_out_of_memory(error: BaseException) -> bool:
    signs = ("out of memory", "can't allocate memory", "ALLOC_FAILED", "Invalid buffer size")
    named = isinstance(error, RuntimeError) and any(sign in str(error) for sign in signs)
    return named or isinstance(error, torch.OutOfMemoryError)


def release_memory() -> None:
    """Free what only cycles still hold, and hand a GPU's cache back to other processes."""
    gc.collect()
    if torch.cuda.is_initialized():
        torch.cuda.empty_cache()
    elif torch.backends.mps.is_available():
        torch.mps.empty_cache()
