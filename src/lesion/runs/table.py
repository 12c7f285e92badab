"""Tables as files. Their text comes back exactly, and no spreadsheet runs it as a formula."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import Any

import pandas as pd

from lesion.atomic import write_atomically
from lesion.errors import LesionError
from lesion.runs.folder import checksum, read_result, require_checksum

# A cell like this is written after an apostrophe. One that had some before gets another.
_FORMULA = re.compile(r"'*\s*[=+\-@]")
_TEXT_COLUMNS = "task group text layer knockout label site split wording".split()


def read_table(folder: str | Path) -> pd.DataFrame:
    """The results in the `folder` of a finished run, as a pandas table.

    A dissociation has a row for each item, as in `items.csv`; `gauge`, for each item and layer; a
    study or `prune-tokens`, for each measurement. docs/formats.md has the columns.

    >>> read_table("runs/demo").groupby("task")["intact"].mean()  # doctest: +SKIP
    """
    folder = Path(folder).expanduser()
    result = read_result(folder)
    if result["kind"] in ("study", "prune-tokens", "comparison"):
        return pd.DataFrame(result["table"])
    items = load_table(folder / "items.csv", result.get("files", {}).get("items.csv"))
    if "item" not in items:  # The first release stored no checksum.
        raise LesionError(f"{folder / 'items.csv'} has changed since the run wrote it")
    return items


def write_table(path: Path, table: pd.DataFrame) -> str:
    """Returns the file's checksum."""
    guarded = table.rename(columns=_guarded)
    for name in guarded.select_dtypes(exclude=["number", "bool"]):
        guarded[name] = guarded[name].astype(object).map(_guarded)
    # A cell is quoted if it holds a character of the line ending, so that needs both. The
    # byte-order mark lets spreadsheets know that it is UTF-8.
    write_atomically(path, "\ufeff" + guarded.to_csv(index=False, lineterminator="\r\n"))
    return checksum(path)


def load_table(
    path: Path, expected: str | None = None, text: Collection[str] = _TEXT_COLUMNS
) -> pd.DataFrame:
    """What `write_table` wrote. `expected` is its checksum, and `text` names the text columns."""
    try:
        if expected is not None:
            require_checksum(path, expected)
        numbers = set(pd.read_csv(path, nrows=0)) - set(text)
        table = pd.read_csv(
            path,
            dtype=dict.fromkeys(text, str),
            keep_default_na=False,
            na_values={name: [""] for name in numbers},
        )
    except ValueError as error:
        cause = error if isinstance(error, LesionError) else f"{path} is damaged"
        raise LesionError(f"{cause}. The run's own command writes it again") from error
    for name in table.select_dtypes(exclude=["number", "bool"]):
        table[name] = table[name].map(_unguarded)
    return table.rename(columns=_unguarded)


def _guarded(cell: Any) -> Any:
    return f"'{cell}" if isinstance(cell, str) and _FORMULA.match(cell) else cell


def _unguarded(cell: Any) -> Any:
    return cell.removeprefix("'") if isinstance(cell, str) and _FORMULA.match(cell) else cell
