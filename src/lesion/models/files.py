"""Find a model's files, and tell from them whether it has changed. Nothing here imports torch."""

import functools
import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

from lesion.errors import LesionError
from lesion.models.download import downloaded
from lesion.value import Value

_WEIGHTS = ("*.safetensors",)
_CONFIG = ("config.json", "adapter_config.json")
_TOKENIZER = (
    *("tokenizer*", "vocab*", "merges.txt", "*.model", "*.spm", "*.codes", "chat_template.*"),
    *("special_tokens_map.json", "added_tokens.json", "*processor_config.json"),
    *("*_vocab.json", "*.tokenizer", "*.tiktoken", "tekken.json", "dict.txt", "normalizer.json"),
    *("byte_maps.json", "emoji.json", "word_*.json", "additional_chat_templates/*.jinja"),
)
_ALSO_WANTED = ("*.safetensors.index.json", "generation_config.json")

Stamp = tuple[Path, int, int, int, int]


class ModelHash(Value):
    """Checksums of a model's files. An image processor counts as its `tokenizer`."""

    weights: str
    tokenizer: str
    config: str

    def differences(self, other: "ModelHash") -> list[str]:
        """The parts that differ, such as ["weights"]."""
        return [part for part, checksum in self if checksum != getattr(other, part)]


class ModelFiles(NamedTuple):
    """The folder of a whole model, and that of a PEFT adapter to merge into it."""

    model: Path
    adapter: Path | None = None

    def content_hash(self) -> ModelHash:
        def checksum(patterns: Iterable[str]) -> str:
            listed = [(path.name, _checksum(*_stamp(path))) for path in self._matching(patterns)]
            return hashlib.sha256(repr(listed).encode()).hexdigest()[:16]

        return ModelHash(
            weights=checksum(_WEIGHTS), tokenizer=checksum(_TOKENIZER), config=checksum(_CONFIG)
        )

    def weight_bytes(self) -> int:
        return sum(path.stat().st_size for path in self._matching(_WEIGHTS))

    def stamps(self) -> tuple[Stamp, ...]:
        """What changes when any of the files is written again."""
        return tuple(map(_stamp, self._matching((*_WEIGHTS, *_CONFIG, *_TOKENIZER))))

    def _matching(self, patterns: Iterable[str]) -> Iterator[Path]:
        for folder in filter(None, self):
            paths = {path for pattern in patterns for path in folder.glob(pattern)}
            yield from sorted(path for path in paths if path.is_file())


def find_files(name: str, revision: str | None) -> ModelFiles:
    folder = _folder(name, revision)
    if not (described := folder / "adapter_config.json").is_file():
        return ModelFiles(folder)
    adapter = json.loads(described.read_bytes())
    if not (base := adapter.get("base_model_name_or_path")):
        raise LesionError(f"{described} has no `base_model_name_or_path`: name the model there")
    try:
        return ModelFiles(_folder(base, adapter.get("revision")), folder)
    except (OSError, ValueError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise LesionError(f"{name} is an adapter for {base!r}, which fails: {cause}") from error


def _folder(name: str, revision: str | None) -> Path:
    """The folder itself, or that of a hub model, which is downloaded if need be."""
    folder = Path(name).expanduser()
    if folder.is_dir():
        if revision is not None:
            raise LesionError(f"{name} is a folder, and only a model on the hub has revisions")
        return folder
    if name.startswith(("/", ".", "~")):
        raise LesionError(f"can't load the model {name!r}: no such folder")
    return downloaded(name, revision, (*_WEIGHTS, *_CONFIG, *_TOKENIZER, *_ALSO_WANTED))


def _stamp(path: Path) -> Stamp:
    """A copy may keep its source's `mtime`, and on Windows `ctime` is when the file was made."""
    status = path.stat()
    return path.resolve(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, status.st_ino


@functools.cache
def _checksum(path: Path, *_: int) -> str:
    # The hub's cache names a large file after its SHA-256, which saves reading it.
    if path.parent.name == "blobs" and re.fullmatch("[0-9a-f]{64}", path.name):
        return path.name
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
