"""The items of a pair file, in our columns or in BLiMP's."""

import warnings
from dataclasses import dataclass
from pathlib import Path

from lesion.errors import LesionError, LesionWarning
from lesion.tasks.table import Record, read_records

_OURS = ("prompt", "good", "bad")
_BLIMP_ONE_PREFIX = ("one_prefix_prefix", "one_prefix_word_good", "one_prefix_word_bad")
_BLIMP_SENTENCES = ("prompt", "sentence_good", "sentence_bad")
PAIR_HEADERS = (_OURS[1:], _BLIMP_SENTENCES[1:])


@dataclass(frozen=True)
class Pair:
    prompt: str
    good: str
    bad: str
    group: str
    where: str

    def completed(self, continuation: str) -> str:
        return f"{self.prompt} {continuation}" if self.prompt else continuation


def read_pairs(path: Path) -> list[Pair]:
    records = read_records(path, PAIR_HEADERS)
    pairs = [to_pair(record) for record in records]
    columns = records[0].cells.keys()
    if (
        "good" in columns
        and "prompt" not in columns
        and (unused := columns - {*_OURS, "group", ""})
    ):
        message = (
            f"{path} has no 'prompt' column, so 'good' and 'bad' are scored as whole texts "
            f"and {sorted(unused)} ignored"
        )
        warnings.warn(message, LesionWarning, stacklevel=3)
    if pasted := [pair for pair in pairs if "\xa0" in pair.prompt + pair.good + pair.bad]:
        message = (
            f"{pasted[0].where}: a no-break space, which looks like a space but gives other tokens "
            f"({len(pasted)} such items in all)"
        )
        warnings.warn(message, LesionWarning, stacklevel=3)
    return pairs


def to_pair(record: Record) -> Pair:
    if "good" in record.cells or "sentence_good" not in record.cells:
        columns = _OURS
    elif all(record.text(column) for column in _BLIMP_ONE_PREFIX):
        columns = _BLIMP_ONE_PREFIX
    else:
        columns = _BLIMP_SENTENCES
    for column in columns[1:]:
        if column not in record.cells:
            raise LesionError(
                f"{record.where}: needs the columns {list(columns[1:])}, "
                f"but has {list(record.cells)}"
            )
        if not record.text(column):
            raise LesionError(f"{record.where}: the column {column!r} is empty")
    prompt, good, bad = map(record.text, columns)
    group = record.text("group") or prompt or " / ".join(sorted([good, bad]))
    return Pair(prompt, good, bad, group, record.where)
