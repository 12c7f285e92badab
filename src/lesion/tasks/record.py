"""One row of a user's table."""

import math
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from lesion.errors import LesionError

MISSING = object()

_HALF_A_CHARACTER = re.compile("[\ud800-\udfff]")


@dataclass(frozen=True)
class Record:
    """One row under lower-case column names, and where it stands, as in "verbs.csv, line 3".

    `typed` holds the column names as the table spells them.
    """

    where: str
    cells: dict[str, Any]
    typed: tuple[Any, ...] = field(default=(), compare=False)

    def spelling(self, column: str) -> str:
        return next((str(n).strip() for n in self.typed if column_name(n) == column), column)

    def text(self, column: str) -> str:
        """The cell without surrounding space; empty if it is missing."""
        return self.verbatim(column).strip()

    def verbatim(self, column: str) -> str:
        return self.spelled(self.cells.get(column), column)

    def required(self, column: str) -> str:
        """The cell as it stands, which must hold more than space."""
        if column not in self.cells:
            raise LesionError(
                f"{self.where}: needs the columns of its neighbours, and lacks {column!r}"
            )
        if not self.text(column):
            raise LesionError(f"{self.where}: the column {column!r} is empty")
        return self.verbatim(column)

    def spelled(self, value: Any, column: str) -> str:
        """A cell of `column`, or an entry of one, as text."""
        value = plain(value)
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # A workbook stores every number as a float.
        if isinstance(value, bool) or not isinstance(value, str | int | float | None):
            raise LesionError(
                f"{self.where}: column {column!r} holds the {type(value).__name__} "
                f"{str(value)[:80]}, whose spelling is unknown; store it as text"
            )
        text = "" if value is None else str(value)
        if half := _HALF_A_CHARACTER.search(text):
            raise LesionError(
                f"{self.where}: column {column!r} holds {half[0]!a}, which is half a character"
            )
        return text

    def nested(self, name: str) -> Any:
        """The cell of this name, or a part of one, as in "choices.text" or "endings.0"."""
        if name in self.cells:
            return self.cells[name]
        value: Any = self.cells
        for step in name.split("."):
            value = plain(value)
            if isinstance(value, list | tuple):
                value = dict(enumerate(value))
            if not isinstance(value, Mapping):
                return MISSING
            value = by_column(value, value.values()).get(step, MISSING)
        return value


def plain(value: Any) -> Any:
    """Python's own value for one of numpy's or torch's, and None for pandas' empty cells."""
    if type(value) is str:
        return value
    value = value.tolist() if hasattr(value, "tolist") else value
    empty = isinstance(value, float) and math.isnan(value)
    return None if empty or type(value).__name__ in ("NAType", "NaTType") else value


def by_column(names: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(map(column_name, names), values, strict=False))


def column_name(cell: Any) -> str:
    return str(cell).strip().lower().replace(" ", "_")
