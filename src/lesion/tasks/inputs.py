"""Rows of a user's inputs, handed to their model."""

from collections.abc import Mapping
from typing import Any

from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.masks.state import device_of

Inputs = Tensor | Mapping[str, Tensor]


def count_rows(inputs: Any) -> int:
    lengths = set(map(len, inputs.values() if isinstance(inputs, Mapping) else [inputs]))
    if len(lengths) != 1 or 0 in lengths:
        raise LesionError(f"the inputs must have one length above 0, not {sorted(lengths)}")
    return lengths.pop()


def call(model: nn.Module, inputs: Inputs, rows: Tensor | list[int] | slice) -> Any:
    """The model's output for `rows`. A mapping is passed as keywords."""
    dtype = next((p.dtype for p in model.parameters() if p.is_floating_point()), None)

    def moved(column: Tensor) -> Tensor:
        return (
            column[rows]
            .detach()
            .to(device_of(model), dtype if column.is_floating_point() else None)
        )

    if isinstance(inputs, Mapping):
        return model(**{key: moved(column) for key, column in inputs.items()})
    return model(moved(inputs))
