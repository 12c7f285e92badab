"""Read a user's table (delimited text, a workbook or JSON Lines) as records of text."""

import csv
import io
import json
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from lesion.errors import LesionError

MAX_BYTES = 256 * 2**20

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_LINES = (".jsonl", ".ndjson", ".json")
_SEPARATORS = ",\t;|"
_MAX_ROWS_ABOVE_HEADER = 100

_Rows = Iterable[tuple[int, list[Any]]]


@dataclass(frozen=True)
class Record:
    """One row under lower-case column names, and where it stands, as in "verbs.csv, line 3"."""

    where: str
    cells: dict[str, Any]

    def text(self, column: str) -> str:
        """The cell without surrounding space; empty if it is missing."""
        value = self.cells.get(column)
        if isinstance(value, float) and value.is_integer():
            value = int(value)  # A workbook stores every number as a float.
        if value is not None and type(value) not in (str, int, float):
            raise LesionError(
                f"{self.where}: column {column!r} holds the {type(value).__name__} {value}, whose "
                "spelling is unknown; store it as text"
            )
        return "" if value is None else str(value).strip()


def by_column(names: Iterable[Any], values: Iterable[Any]) -> dict[str, Any]:
    return dict(zip(map(_column_name, names), values, strict=False))


def read_records(path: Path, headers: Sequence[Sequence[str]]) -> list[Record]:
    """The rows under the first row that holds all the column names of one of `headers`."""
    if path.suffix.lower() in _WORKBOOKS:
        records = _workbook_records(path, headers)
    elif path.suffix.lower() in _JSON_LINES:
        records = list(_json_records(path))
    else:
        records = _delimited_records(path, headers)
    if not records:
        raise LesionError(f"{path}: the file has no items")
    return records


def _require_readable(path: Path) -> None:
    if not path.is_file():
        raise LesionError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise LesionError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")


def read_text(path: Path) -> str:
    _require_readable(path)
    match = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    ).best()
    if match is None:
        raise LesionError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(match)


def _json_records(path: Path) -> Iterator[Record]:
    for number, line in enumerate(io.StringIO(read_text(path), newline=None), start=1):
        if not line.strip():
            continue
        where = f"{path}, line {number}"
        try:
            fields = json.loads(line, parse_float=str)
        except json.JSONDecodeError as error:
            raise LesionError(f"{where}: expected one JSON object a line ({error.msg})") from error
        if not isinstance(fields, dict):
            raise LesionError(f"{where}: expected one JSON object a line")
        yield Record(where, by_column(fields, fields.values()))


def _workbook_records(path: Path, headers: Sequence[Sequence[str]]) -> list[Record]:
    _require_readable(path)
    try:
        with CalamineWorkbook.from_path(path) as book:
            sheets = {
                name: list(enumerate(book.get_sheet_by_name(name).to_python(False), start=1))
                for name in book.sheet_names
            }
    except CalamineError as error:
        raise LesionError(f"{path}: damaged, or not a workbook ({error})") from error
    with_items = [name for name, rows in sheets.items() if _has_header(rows, headers)]
    if len(with_items) > 1:
        raise LesionError(f"{path}: the sheets {with_items} all hold items; save each on its own")
    if not with_items:
        raise _no_header(path, headers, next(iter(sheets.values())))
    return list(_under_header(f"{path}, row", sheets[with_items[0]], headers))


def _delimited_records(path: Path, headers: Sequence[Sequence[str]]) -> list[Record]:
    text = read_text(path)
    # The header decides the separator: a sniffer would be misled by the commas in sentences.
    lines = list(enumerate(io.StringIO(text, newline=None), start=1))[: _MAX_ROWS_ABOVE_HEADER + 1]
    tops = {
        separator: [(n, line.replace('"', "").split(separator)) for n, line in lines]
        for separator in _SEPARATORS
    }
    separator = next((s for s, top in tops.items() if _has_header(top, headers)), None)
    if separator is None:
        raise _no_header(path, headers, (row for top in tops.values() for row in top))
    try:
        rows = list(_split_rows(path, text, separator, csv.QUOTE_MINIMAL))
    except LesionError:
        if separator != "\t":
            raise
        # Tab-separated files are often typed with quotation marks that are part of the text.
        rows = list(_split_rows(path, text, separator, csv.QUOTE_NONE))
    return list(_under_header(f"{path}, line", rows, headers))


def _split_rows(path: Path, text: str, separator: str, quoting: Any) -> _Rows:
    lines = (line.rstrip(" \n") + "\n" for line in io.StringIO(text, newline=None))
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, strict=True, skipinitialspace=True
    )
    start = 1
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise LesionError(
            f"{path}, line {start}: {error}. A cell with quotation marks must be quoted as a "
            "whole, with its own marks doubled"
        ) from error


def _under_header(place: str, rows: _Rows, headers: Sequence[Sequence[str]]) -> Iterator[Record]:
    columns: list[str] = []
    for number, cells in rows:
        where = f"{place} {number}"
        names = [_column_name(cell) for cell in cells]
        while names and not names[-1]:
            names.pop()
        if not columns:
            columns = names if _is_header(cells, headers) else []
            for name in (name for name in columns if name and columns.count(name) > 1):
                raise LesionError(f"{where}: two columns are named {name!r}")
        elif len(names) > len(columns):
            raise LesionError(
                f"{where}: {len(names)} cells under {len(columns)} columns; "
                "a cell that holds the separator must be in double quotes"
            )
        elif names and len(cells) < len(columns):
            raise LesionError(
                f"{where}: {len(cells)} cells under {len(columns)} columns, "
                f"with nothing for {columns[len(cells)]!r}"
            )
        elif names and names != columns:  # Files that were joined repeat their header.
            yield Record(where, by_column(columns, cells))


def _column_name(cell: Any) -> str:
    return str(cell).strip().lower()


def _is_header(cells: list[Any], headers: Sequence[Sequence[str]]) -> bool:
    names = set(map(_column_name, cells))
    return any(names.issuperset(header) for header in headers)


def _has_header(rows: _Rows, headers: Sequence[Sequence[str]]) -> bool:
    return any(_is_header(cells, headers) for _, cells in rows)


def _no_header(path: Path, headers: Sequence[Sequence[str]], rows: _Rows) -> LesionError:
    filled = [[str(cell).strip()[:40] for cell in row if str(cell).strip()] for _, row in rows]
    found = next((row for row in filled if len(row) > 1), None) or next(filter(None, filled), None)
    if found is None:
        return LesionError(f"{path}: the file is empty")
    return LesionError(f"{path}: needs the columns {list(headers[0])}, but has {found[:10]}")
