"""The mask file: packed bits in safetensors, with the layout and a checksum as metadata."""

import hashlib
from pathlib import Path

import numpy as np
import torch
from pydantic import TypeAdapter
from safetensors import SafetensorError, safe_open
from safetensors.numpy import save
from torch import Tensor

from lesion.atomic import write_atomically
from lesion.errors import LesionError
from lesion.masks.sites import Layout

FORMAT = 1

_LAYOUT = TypeAdapter(Layout)


def write_mask(path: Path, layout: Layout, kept: Tensor) -> None:
    bits = np.packbits(kept.numpy())
    described = _LAYOUT.dump_json(layout).decode()
    metadata = {"lesion_mask": str(FORMAT), "layout": described, "sha256": _digest(described, bits)}
    write_atomically(path, save({"kept": bits}, metadata))


def read_mask(path: Path) -> tuple[Layout, Tensor]:
    if not path.is_file():
        raise LesionError(f"{path}: no such mask file")
    try:
        with safe_open(path, "numpy") as file:
            metadata = file.metadata() or {}
            _require_known_format(path, metadata.get("lesion_mask"))
            bits = file.get_tensor("kept")
    except SafetensorError as error:
        raise LesionError(f"{path}: damaged, or not a mask file ({error})") from error
    if metadata.get("sha256") != _digest(metadata.get("layout", ""), bits):
        raise LesionError(f"{path}: the mask file is damaged (its checksum doesn't match)")
    layout = _LAYOUT.validate_json(metadata["layout"])
    return layout, torch.from_numpy(np.unpackbits(bits, count=layout.size)).bool()


def _require_known_format(path: Path, version: str | None) -> None:
    if version is None:
        raise LesionError(f"{path}: a safetensors file, but not a lesion mask")
    if version != str(FORMAT):
        raise LesionError(
            f"{path}: mask format {version}, but this version reads format {FORMAT}; upgrade lesion"
        )


def _digest(layout: str, bits: np.ndarray) -> str:
    return hashlib.sha256(layout.encode() + bits.tobytes()).hexdigest()
