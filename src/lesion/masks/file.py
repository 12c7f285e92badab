"""The mask file: packed bits in safetensors, with the layout and a checksum as metadata."""

import hashlib
import json
from pathlib import Path
from typing import Any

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
    bits, described = np.packbits(kept.numpy()), _LAYOUT.dump_python(layout, mode="json")
    header = {"format": FORMAT, "layout": described, "sha256": _digest(described, bits)}
    # One key, since safetensors writes several in no fixed order and equal masks would differ.
    write_atomically(path, save({"kept": bits}, {"lesion_mask": json.dumps(header)}))


def read_mask(path: Path) -> tuple[Layout, Tensor]:
    if not path.is_file():
        raise LesionError(f"{path}: no such mask file")
    try:
        with safe_open(path, "numpy") as file:
            header = _header(path, file.metadata() or {})
            bits = file.get_tensor("kept")
    except (SafetensorError, json.JSONDecodeError) as error:
        raise LesionError(f"{path}: damaged, or not a mask file ({error})") from error
    if header.get("sha256") != _digest(header.get("layout"), bits):
        raise LesionError(f"{path}: the mask file is damaged (its checksum doesn't match)")
    layout = _LAYOUT.validate_python(header["layout"])
    return layout, torch.from_numpy(np.unpackbits(bits, count=layout.size)).bool()


def _header(path: Path, metadata: dict[str, str]) -> dict[str, Any]:
    if "lesion_mask" not in metadata:
        raise LesionError(f"{path}: a safetensors file, but not a lesion mask")
    header = json.loads(metadata["lesion_mask"])
    if (version := header.get("format")) != FORMAT:
        raise LesionError(
            f"{path}: mask format {version}, but this version reads format {FORMAT}; upgrade lesion"
        )
    return header


def _digest(layout: Any, bits: np.ndarray) -> str:
    return hashlib.sha256(json.dumps(layout).encode() + bits.tobytes()).hexdigest()
