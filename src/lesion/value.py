"""Settings and trials: immutable, checked, and named by what they hold."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)


def added(default: Any, **limits: Any) -> Any:
    """A field that came later. At its default it is not stored, so older runs still resume."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)
