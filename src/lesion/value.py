"""Settings, trials and results: immutable, checked, and equal when they hold the same."""

from functools import cache
from typing import Annotated, Any, Self

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lesion.errors import LesionError

Count = Annotated[int, Field(ge=1)]


class Value(BaseModel):
    """A field declared with `Field(exclude=True)` is carried along, but not stored or compared."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    def __init__(self, /, **fields: Any) -> None:
        try:
            super().__init__(**fields)
        except ValidationError as error:
            raise LesionError(explained(error)) from error

    # Or pydantic would call it for each nested value, and lose the path to the fault.
    __init__.__pydantic_base_init__ = True  # type: ignore[attr-defined]

    def changed(self, **fields: Any) -> Self:
        """A copy with other values for `fields`, checked like a new one."""
        given = {name: getattr(self, name) for name in self.model_fields_set}
        return type(self)(**given | fields)

    def _identity(self) -> object:
        return tuple(getattr(self, name) for name in _compared_fields(type(self)))

    def __eq__(self, other: Any) -> bool:
        return type(self) is type(other) and self._identity() == other._identity()

    def __hash__(self) -> int:
        return hash(self._identity())


def explained(error: ValidationError) -> str:
    """Each fault in one line, after the name of its field."""
    lines = []
    for fault in error.errors():
        name, cause = ".".join(map(str, fault["loc"])), fault.get("ctx", {}).get("error")
        named = name and not isinstance(cause, LesionError)
        lines.append(f"{name}: " * bool(named) + str(cause or fault["msg"]))
    return "; ".join(lines)


@cache
def _compared_fields(kind: type[Value]) -> list[str]:
    return [name for name, field in kind.model_fields.items() if not field.exclude]
