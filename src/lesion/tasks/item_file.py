"""From a file or a table in memory to the items of each task in it, of whichever kind."""

import os
import random
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from lesion.errors import LesionError
from lesion.tasks.choice_file import CHOICE_HEADERS, to_choices
from lesion.tasks.columns import (
    BAD,
    MissingColumns,
    field_names,
    missing_columns,
    names_in,
    nearest_header,
    renamed,
)
from lesion.tasks.items import Item, Labelled, warn_at, warn_of_lookalikes
from lesion.tasks.options import ItemOptions
from lesion.tasks.pair_file import (
    ANSWER_ONLY_HEADER,
    PAIR_HEADERS,
    TWO_PROMPTS_HEADER,
    to_answers,
    to_pairs,
    to_two_prompts,
    with_extras,
)
from lesion.tasks.record import Record, column_name
from lesion.tasks.table import read_records, records_of

Source = str | os.PathLike[str] | Iterable[Mapping[str, Any]]
Row = TypeVar("Row")


class Kind(NamedTuple):
    """A table is of this kind if it has all the columns of one of the `headers`."""

    headers: Sequence[Sequence[str]]
    to_items: Callable[[Sequence[Record]], list[Any]]


def _to_labelled(records: Sequence[Record]) -> list[Labelled]:
    columns = ["text", "text_pair"] if "text_pair" in names_in(records) else ["text"]
    return [
        Labelled(
            tuple(record.required(column).strip() for column in columns),
            record.required("label").strip(),
            record.text("group"),
            record.where,
        )
        for record in records
    ]


PAIRS = Kind(PAIR_HEADERS, to_pairs)
TWO_PROMPTS = Kind([TWO_PROMPTS_HEADER], to_two_prompts)
CHOICES = Kind(CHOICE_HEADERS, to_choices)
LABELLED = Kind([("text", "label")], _to_labelled)
ANSWER_ONLY = Kind([ANSWER_ONLY_HEADER], to_answers)
EVERY_KIND = (PAIRS, TWO_PROMPTS, CHOICES, LABELLED)

_HOW_TO_NAME = (
    "Say which is which with --columns good=COLUMN,bad=COLUMN and perhaps prompt=COLUMN (in "
    "Python, `columns=`). Choices take prompt, options and answer; two prompts take good_prompt, "
    "bad_prompt and continuation; a classifier takes text and label"
)


def read_items(
    source: Source, options: ItemOptions, kinds: Sequence[Kind] = EVERY_KIND
) -> dict[str, list[Any]]:
    """Each task's items: all `Item`s or all `Labelled`. Of two `kinds` that fit, the first wins."""
    columns, kinds = options.renaming, [*kinds, ANSWER_ONLY]
    try:
        name, records = _records(source, columns, kinds)
        records = renamed(records, columns)
        if not records:
            return {name: []}
        kind = _kind_of(records, columns, kinds)
    except MissingColumns as error:
        raise LesionError(f"{error}. {_HOW_TO_NAME}") from error
    items = kind.to_items(records)
    if kind is not LABELLED:
        items = list(map(with_extras, items, records))
    warn_of_lookalikes(items)
    if kind is PAIRS and not options.columns:
        _warn_of_no_prompt(records)

    tasks: dict[str, list[Any]] = defaultdict(list)
    for record, item in zip(records, items, strict=True):
        tasks[record.required("task").strip() if options.names_tasks else name].append(item)
    return {task: sample(own, options.items) for task, own in tasks.items()}


def read_pairs(path: Path) -> list[Item]:
    return read_items(path, ItemOptions(), [PAIRS])[path.stem]


def sample(rows: list[Row], most: int | None) -> list[Row]:
    """Not the first rows, since files are often sorted. A larger sample holds each smaller one."""
    if most is None:
        return rows
    rng = random.Random(0)
    order = sorted(range(len(rows)), key=lambda _: rng.random())
    return [rows[at] for at in sorted(order[:most])]


def _records(
    source: Source, columns: Mapping[str, str], kinds: Sequence[Kind]
) -> tuple[str, list[Record]]:
    if not isinstance(source, str | os.PathLike):
        return "items", records_of(source)
    theirs = [column_name(name) for name in columns.values() if name]
    headers = [theirs] if theirs else [header for kind in kinds for header in kind.headers]
    return Path(source).stem, read_records(Path(source), headers)


def _kind_of(records: list[Record], columns: Mapping[str, str], kinds: Sequence[Kind]) -> Kind:
    """Of the kinds that fit, the one that most of the columns named by the user belong to."""
    names = set(names_in(records))
    fitting = [
        (kind is not ANSWER_ONLY, len(columns.keys() & set(header)), kind)
        for kind in kinds
        for header in kind.headers
        if names.issuperset(header)
    ]
    if not fitting:
        needed = nearest_header((header for kind in kinds for header in kind.headers), names)
        raise missing_columns(records[0].where, needed, field_names(records[0].cells))
    return max(fitting, key=lambda fit: fit[:2])[2]


def _warn_of_no_prompt(records: list[Record]) -> None:
    names = names_in(records)
    unused = [n for n in names if n not in ("good", "group", "task", "") and not BAD.fullmatch(n)]
    if "good" in names and "prompt" not in names and unused:
        warn_at(
            [record.where for record in records],
            f"there is no 'prompt' column, so 'good' and 'bad' are scored as whole texts and "
            f"{sorted(unused)} ignored. If one is the prompt, give --columns prompt=COLUMN",
        )
