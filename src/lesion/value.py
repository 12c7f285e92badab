"""Settings and trials: immutable, checked, and named by what they hold."""

from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field

Count = Annotated[int, Field(ge=1)]


class Value(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def changed(self, **fields: Any) -> Self:
        return self.model_copy(update=fields)


def added(default: Any, **limits: Any) -> Any:
    """A field that came later. At its default it is not stored, so older runs still resume."""
    return Field(default=default, exclude_if=lambda value: value == default, **limits)
