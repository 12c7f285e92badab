"""Save an optimisation now and then, so that a killed run goes on from there."""

import hashlib
import json
import time
import warnings
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import TypeVar

import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from lesion.atomic import write_atomically
from lesion.errors import LesionWarning

History = TypeVar("History")

SECONDS_BETWEEN_SAVES = 60.0


@dataclass
class Checkpoint:
    """The state of a loop: its optimiser's, named groups of tensors, and a history.

    The tensors are the loop's own, which it changes in place. The history is a value or a
    dataclass with whatever else it needs, such as the step. Without a path nothing is saved.
    """

    path: Path | None
    optimiser: torch.optim.Optimizer | None
    tensors: Mapping[str, Mapping[str, Tensor]]
    _saved_at: float = field(default_factory=time.monotonic, init=False)

    def restore(self, fresh: History) -> History:
        """Put back what was saved and return its history, or `fresh` if there is nothing."""
        if self.path is None or not self.path.exists():
            return fresh
        try:
            stored, history = _read(self.path)
        except (SafetensorError, ValueError, KeyError):
            message = f"{self.path} is damaged, so its trial starts over"
            warnings.warn(message, LesionWarning, stacklevel=1)
            return fresh
        moments: dict[int, dict[str, Tensor]] = {}
        for key, tensor in stored.items():
            group, _, name = key.partition("/")
            if group in self.tensors:
                self.tensors[group][name].detach().copy_(tensor)
            else:
                moments.setdefault(int(group), {})[name] = tensor
        if self.optimiser is not None:
            self.optimiser.load_state_dict({**self.optimiser.state_dict(), "state": moments})
        return TypeAdapter(type(fresh)).validate_python(json.loads(history))

    def save_if_due(self, history: object) -> None:
        if self.path is None or time.monotonic() - self._saved_at < SECONDS_BETWEEN_SAVES:
            return
        moments = {} if self.optimiser is None else self.optimiser.state_dict()["state"]
        groups = {**self.tensors, **moments}
        tensors = {
            f"{group}/{name}": tensor.detach().to("cpu", copy=True).contiguous()
            for group, held in groups.items()
            for name, tensor in held.items()
        }
        text = json.dumps(TypeAdapter(type(history)).dump_python(history))
        metadata = {"history": text, "sha256": _checksum(tensors, text)}
        write_atomically(self.path, save(tensors, metadata))
        self._saved_at = time.monotonic()


def saved_history(path: Path, kind: type[History]) -> History | None:
    """The history in a checkpoint, if there is one that can be read."""
    try:
        return TypeAdapter(kind).validate_python(json.loads(_read(path)[1]))
    except (FileNotFoundError, SafetensorError, ValueError, KeyError):
        return None


def _read(path: Path) -> tuple[dict[str, Tensor], str]:
    with safe_open(path, "pt") as file:
        metadata, keys = file.metadata() or {}, file.keys()
        tensors = {key: file.get_tensor(key).clone() for key in keys}
    if metadata.get("sha256") != _checksum(tensors, metadata["history"]):
        raise ValueError("wrong checksum")
    return tensors, metadata["history"]


def _checksum(tensors: dict[str, Tensor], history: str) -> str:
    return hashlib.sha256(save(tensors, {"history": history})).hexdigest()
