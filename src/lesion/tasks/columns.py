"""Our names for a table's columns, and how the table's own are mapped to them."""

import re
from collections.abc import Iterable, Mapping, Sequence

from lesion.errors import LesionError, nearest
from lesion.tasks.record import MISSING, Record, column_name

# A further wrong answer, and an option in a column of its own: "bad2"; "option1", "choice_b", "c".
BAD = re.compile(r"bad_?(\d*)")
PART = re.compile(r"bad_(?!prompt$|\d*$)(.+)")
TWINS = ("twin", "corrupt", "corrupted", "corrupt_prompt", "corrupted_prompt")
OPTION = re.compile(r"(?:option|choice)_?(\d+|[a-z])|([a-z])")
ANSWERS = ("answer_text", "answer_letter", "answer_index", "answer_number", "answer")

_OURS = (
    *("prompt", "good", "bad", "good_prompt", "bad_prompt", "continuation"),
    *("question", "sentence", "options", "choices", *ANSWERS),
    *("text", "text_pair", "label", "group", "task", "twin", "wording"),
)
_MOST_SHOWN = 30


class MissingColumns(LesionError):
    """Its own class, so that a command with `--columns` can add how to use that."""


def missing_columns(where: object, needed: Sequence[str], found: Iterable[str]) -> MissingColumns:
    shown = list(found)[:_MOST_SHOWN]
    return MissingColumns(f"{where}: needs the columns {list(needed)}, but has {shown}")


def nearest_header(headers: Iterable[Sequence[str]], found: Iterable[str]) -> Sequence[str]:
    """The one that most of `found` belong to, or the first. One name in common may be chance."""
    names = set(map(column_name, found))
    return max(headers, key=lambda header: max(1, len(names.intersection(header))))


def require_ours(names: Sequence[str]) -> None:
    for name in names:
        if name not in _OURS and not any(form.fullmatch(name) for form in (BAD, PART, OPTION)):
            raise LesionError(
                f"--columns: {name!r} is not one of our columns, which stand before the = sign; "
                f"the nearest are {nearest(name, _OURS)}"
            )
        if names.count(name) > 1:
            raise LesionError(f"--columns: {name!r} is given twice")


def renamed(records: list[Record], columns: Mapping[str, str]) -> list[Record]:
    """`columns` gives their name for each of ours. An empty one has a column of ours ignored."""
    if not columns:
        return records
    sources = {ours: column_name(theirs) for ours, theirs in columns.items() if theirs}
    for name in sources.values():
        if records and all(record.nested(name) is MISSING for record in records):
            raise missing_columns(records[0].where, [name], field_names(records[0].cells))

    def one(record: Record) -> Record:
        taken = {ours: record.nested(theirs) for ours, theirs in sources.items()}
        rest = record.cells.keys() - columns.keys() - set(sources.values())
        cells = {name: cell for name, cell in record.cells.items() if name in rest} | taken
        present = {name: cell for name, cell in cells.items() if cell is not MISSING}
        return Record(record.where, present, record.typed)

    return list(map(one, records))


def names_in(records: Iterable[Record]) -> list[str]:
    """Rows of JSON needn't all have the same fields."""
    return list(dict.fromkeys(name for record in records for name in record.cells))


def field_names(cells: Mapping[str, object]) -> list[str]:
    """As `--columns` would name them, nested ones included."""
    names = []
    for name, cell in cells.items():
        inner = field_names(cell) if isinstance(cell, Mapping) else []
        names += [f"{name}.{field}" for field in inner] or [name]
    return names
