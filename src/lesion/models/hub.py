"""Name a model by hub name or folder, and load it: safetensors only, and no remote code.

Torch and transformers take seconds to import, so that waits until a model is loaded.
"""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from lesion.errors import LesionError
from lesion.models.files import ModelHash, find_files
from lesion.value import Value

if TYPE_CHECKING:
    from torch import nn

_LAST_LOADED: dict[Any, tuple[nn.Module, Any]] = {}


class ModelSpec(Value):
    """A model that any process can load: a hub `name` with an optional `revision`, or a folder."""

    name: str
    revision: str | None = None

    def __init__(self, name: str | Path, revision: str | None = None) -> None:
        super().__init__(name=str(name), revision=revision)

    def __str__(self) -> str:
        return self.name if self.revision is None else f"{self.name}@{self.revision}"

    def load(self, device: str = "auto") -> tuple[nn.Module, Any]:
        """The model, and its tokenizer or image processor.

        An adapter is merged into its base model. A large half-precision model stays so, and gives
        its float32 numbers inside `frozen`. A process keeps the last model that it loaded, and
        every caller gets that one object, so don't change it.
        """
        from lesion.devices import choose_device, release_memory
        from lesion.models.load import load_files

        target = choose_device(device)
        with loading(self.name):
            files = find_files(self.name, self.revision)
            key = (self, target, files.stamps())
            if key not in _LAST_LOADED:
                if _LAST_LOADED:
                    _LAST_LOADED.clear()
                    release_memory()
                _LAST_LOADED[key] = load_files(files, self.name, target)
        return _LAST_LOADED[key]

    def weight_bytes(self) -> int:
        """The size of its weights' files, without loading the model."""
        with loading(self.name):
            return find_files(self.name, self.revision).weight_bytes()

    def content_hash(self) -> ModelHash:
        """Checksums of the weights, the tokenizer and the config, without loading the model."""
        with loading(self.name):
            return find_files(self.name, self.revision).content_hash()


def load_language_model(name: str, device: str = "auto") -> tuple[nn.Module, Any]:
    """A language model of the caller's own, in float32, and its tokenizer."""
    from lesion.devices import choose_device
    from lesion.models.load import load_files

    target = choose_device(device)
    with loading(name):
        return load_files(find_files(name, None), name, target, language_only=True)


@contextmanager
def loading(name: str) -> Iterator[None]:
    """Turn the many ways in which a model fails to load into one message."""
    if name.startswith(("/", ".", "~")) and not Path(name).expanduser().is_dir():
        raise LesionError(f"can't load the model {name!r}: no such folder")
    try:
        yield
    except LesionError:
        raise
    except Exception as error:
        kind = "from its folder" if Path(name).is_dir() else "as a folder or from the hub"
        cause = str(error).strip().replace(":\n", ": ").partition("\n")[0]
        raise LesionError(f"can't load the model {name!r} {kind}: {cause}") from error
