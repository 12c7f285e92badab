"""Read a user's table (delimited text, a workbook, JSON, Parquet, or in memory) as records."""

import csv
import io
import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import charset_normalizer
from python_calamine import CalamineError, CalamineWorkbook

from lesion.errors import LesionError
from lesion.tasks.columns import missing_columns, nearest_header
from lesion.tasks.record import Record, by_column, column_name

MAX_BYTES = 256 * 2**20

_WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON = (".jsonl", ".ndjson", ".json")
_PARQUET = (".parquet", ".pq")
_SEPARATORS = ",\t;|"
_MAX_ROWS_ABOVE_HEADER = 100
# How a word in a Russian or Greek code page comes out in Windows-1252.
_ANOTHER_ALPHABET = re.compile("[\xc0-\xff]{4}")
_SPACE_AFTER_LAST_QUOTE = re.compile(r'(?<=") +$')

TABLE_SUFFIXES = (".csv", ".tsv", *_WORKBOOKS, *_JSON, *_PARQUET)

_Rows = Iterable[tuple[int, list[Any]]]


def read_records(path: Path, headers: Sequence[Sequence[str]]) -> list[Record]:
    """The rows under the first row that holds all the column names of one of `headers`."""
    if path.suffix.lower() in _WORKBOOKS:
        records = _workbook_records(path, headers)
    elif path.suffix.lower() in _JSON:
        records = _json_records(path)
    elif path.suffix.lower() in _PARQUET:
        records = _parquet_records(path)
    else:
        records = _delimited_records(path, headers)
    if not records:
        raise LesionError(f"{path}: the file has no items")
    return records


def records_of(table: Any, place: str = "item") -> list[Record]:
    """The rows of a pandas table, of a Hugging Face `Dataset`, or of any iterable of mappings."""
    if hasattr(table, "iloc"):
        _require_distinct("the table", list(map(column_name, table.columns)))
        table = table.to_dict("records")
    elif isinstance(table, Mapping) or not isinstance(table, Iterable):
        raise LesionError(
            f"expected rows, not a {type(table).__name__}; of a DatasetDict, give one split"
        )
    return [_record(f"{place} {number}", row) for number, row in enumerate(table, start=1)]


def _record(where: str, row: Any) -> Record:
    if not isinstance(row, Mapping):
        raise LesionError(f"{where}: expected a mapping from column to cell, not {row!r:.80}")
    cells = by_column(row, row.values())
    if len(cells) < len(row):
        _require_distinct(where, list(map(column_name, row)))
    return Record(where, cells, tuple(row))


def _require_distinct(where: str, columns: list[str]) -> None:
    for name in (name for name in columns if name and columns.count(name) > 1):
        raise LesionError(f"{where}: two columns are named {name!r}")


def _require_readable(path: Path) -> None:
    if path.is_dir():
        raise LesionError(f"{path} is a folder, where a file is needed")
    if not path.is_file():
        raise LesionError(f"{path}: no such file")
    if path.stat().st_size > MAX_BYTES:
        raise LesionError(f"{path}: larger than the limit of {MAX_BYTES >> 20} MiB")


def read_text(path: Path) -> str:
    _require_readable(path)
    matches = charset_normalizer.from_path(
        path, cp_isolation=["utf_8", "utf_16", "cp1252"], threshold=10, preemptive_behaviour=False
    )
    # Not the likeliest match: Russian in UTF-8 can look likelier as Windows-1252.
    match = min(matches, key=lambda one: "utf_8" not in one.could_be_from_charset, default=None)
    if match is None or (match.encoding == "cp1252" and _ANOTHER_ALPHABET.search(str(match))):
        raise LesionError(f"{path}: not text in UTF-8, UTF-16 or Windows-1252; save it as UTF-8")
    return str(match)


def _json_records(path: Path) -> list[Record]:
    """One object a line, or one array of objects."""
    text = read_text(path)
    if text.lstrip().startswith("["):
        return records_of(_parsed(text, path, 1), f"{path}, item")
    lines = enumerate(io.StringIO(text, newline=None), start=1)
    return [
        _record(f"{path}, line {number}", _parsed(line.rstrip(), path, number))
        for number, line in lines
        if line.strip()
    ]


def _parsed(text: str, path: Path, first_line: int) -> Any:
    try:
        return json.loads(text, parse_float=str)
    except json.JSONDecodeError as error:
        raise LesionError(
            f"{path}, line {first_line + error.lineno - 1}: expected one JSON object a line, or "
            f"one array of them ({error.msg})"
        ) from error


def _parquet_records(path: Path) -> list[Record]:
    import pyarrow.parquet  # Slow to import.

    _require_readable(path)
    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            groups = map(file.metadata.row_group, range(file.num_row_groups))
            if sum(group.total_byte_size for group in groups) > MAX_BYTES:
                raise LesionError(f"{path}: unpacks to over the limit of {MAX_BYTES >> 20} MiB")
            return records_of(file.read().to_pylist(), f"{path}, row")
    except (pyarrow.ArrowException, OSError) as error:
        raise LesionError(f"{path}: damaged, or not a Parquet file ({error})") from error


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
    lines = (_SPACE_AFTER_LAST_QUOTE.sub("", line) for line in io.StringIO(text, newline=None))
    reader = csv.reader(
        lines, delimiter=separator, quoting=quoting, strict=True, skipinitialspace=True
    )
    start, limit = 1, csv.field_size_limit(MAX_BYTES)
    try:
        for cells in reader:
            yield start, cells
            start = reader.line_num + 1
    except csv.Error as error:
        raise LesionError(
            f"{path}, line {start}: {error}. A cell with quotation marks must be quoted as a "
            "whole, with its own marks doubled"
        ) from error
    finally:
        csv.field_size_limit(limit)


def _under_header(place: str, rows: _Rows, headers: Sequence[Sequence[str]]) -> Iterator[Record]:
    columns: list[str] = []
    typed: tuple[Any, ...] = ()
    for number, cells in rows:
        where = f"{place} {number}"
        names = [column_name(cell) for cell in cells]
        while names and not names[-1]:
            names.pop()
        if not columns:
            columns, typed = names if _is_header(cells, headers) else [], tuple(cells)
            _require_distinct(where, columns)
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
            yield Record(where, by_column(columns, cells), typed)


def _is_header(cells: list[Any], headers: Sequence[Sequence[str]]) -> bool:
    names = set(map(column_name, cells))
    return any(names.issuperset(header) for header in headers)


def _has_header(rows: _Rows, headers: Sequence[Sequence[str]]) -> bool:
    return any(_is_header(cells, headers) for _, cells in rows)


def _no_header(path: Path, headers: Sequence[Sequence[str]], rows: _Rows) -> LesionError:
    filled = [[str(cell).strip()[:40] for cell in row if str(cell).strip()] for _, row in rows]
    found = next((row for row in filled if len(row) > 1), None) or next(filter(None, filled), None)
    if found is None:
        return LesionError(f"{path}: the file is empty")
    return missing_columns(path, nearest_header(headers, found), found)
