"""What would be scored as something else than was meant: each is mended, left out or refused."""

import re
import unicodedata
import warnings
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import compress
from typing import Any

from lesion.errors import LesionError, LesionWarning
from lesion.items.columns import Columns
from lesion.items.joins import BLANK, UNSPACED, joined, placed
from lesion.items.layouts import spellings
from lesion.items.options import ItemOptions
from lesion.items.record import Record
from lesion.items.rows import Item, Labelled

# How another script comes out when its own code page is taken for Windows-1252: an alphabet as
# accented letters alone, and Chinese, Japanese or Korean as signs and letters mixed.
_SIGN = re.escape(bytes(range(128, 256)).decode("cp1252", "ignore").replace("\xa0", ""))
_GARBLED_WORD = re.compile(rf"\b[\xc0-\xff]{{4,}}\b|[{_SIGN}]{{5}}[À-ÖØ-öø-ÿ]")
_TWO_WORDS = re.compile(rf"\w \w|{UNSPACED.pattern}{{4}}")


def mended(rows: Sequence[Any], options: ItemOptions) -> list[Any]:
    """The rows of one task. With an empty join, their text stays exactly as it was typed."""
    if options.join != "":
        typed, rows = rows, list(map(_without_lookalikes, rows))
        warn_at(
            [row.where for row, before in zip(rows, typed, strict=True) if row != before],
            "a no-break space is read as a space, and an accent in decomposed form as composed",
        )
    else:
        for row in rows:
            _refuse_garbled(row.where, " ".join(row.texts))
    if isinstance(rows[0], Labelled):
        return list(rows)
    if options.join is None and not options.chat:
        rows = _with_own_spaces(rows)
    return _without_ties(rows, options.join)


def as_it_looks(where: str, text: str) -> str:
    """Without the characters that look like others, or like nothing, but give other tokens."""
    _refuse_garbled(where, text)
    if "\x00" in text or "\x1b" in text:
        raise LesionError(
            f"{where}: a NUL or a terminal's colour code, which can't be seen but gives tokens. "
            "Delete it"
        )
    return unicodedata.normalize("NFC", text).replace("\xa0", " ")


def refuse_lost_prompt(records: Sequence[Record], items: Sequence[Item], columns: Columns) -> None:
    """Scoring the answers without their prompt, or after it twice, would go unnoticed."""
    if columns.naming.settles("prompt"):
        return
    if any(item.prompt for item in items):
        answers = ((item.prompt, answer.strip()) for item in items for answer in item.answers)
        if columns.find("prompt") == "prefix" and all(a.startswith(p) for p, a in answers):
            raise records[0].error(
                "the answers already begin with the 'prefix'. To score them as whole texts, give "
                "--columns prompt="
            )
        return
    goods, ignored = [item.good for item in items], spellings(*columns.naming.ignored)
    for column in (column for column in columns.left_out() if column not in ignored):
        if _may_be_the_prompt([record.optional(column).strip() for record in records], goods):
            raise records[0].error(
                f"there is no 'prompt' column, and {column!r} holds text that would be left out. "
                f"If it is the prompt, give --columns prompt={column}. If the answers are whole "
                "texts, give --columns prompt="
            )


def warn_at(places: Sequence[str], problem: str) -> None:
    """One warning for all the items that have this problem."""
    if places:
        message = f"{places[0]}: {problem} ({len(places)} such in all)"
        warnings.warn(message, LesionWarning, stacklevel=3)


def _may_be_the_prompt(cells: Sequence[str], goods: Sequence[str]) -> bool:
    """The more the answers look like whole sentences, the more the cells must look like prompts."""

    def mostly(holds: Callable[[str], object], texts: Sequence[str]) -> bool:
        return 2 * sum(bool(holds(text)) for text in texts) > len(texts)

    if not mostly(_TWO_WORDS.search, goods):
        return True
    if all(cell in good for cell, good in zip(cells, goods, strict=True)):
        return False
    phrases, varied = mostly(_TWO_WORDS.search, cells), 2 * len(set(cells)) > len(cells)
    return (
        phrases or varied if mostly(lambda good: good[0].islower(), goods) else phrases and varied
    )


def _refuse_garbled(where: str, text: str) -> None:
    if not text.isascii() and (word := _GARBLED_WORD.search(text)):
        raise LesionError(
            f"{where}: {word[0][:40]!r} looks like a word of another script, garbled. "
            "Open the file in its own encoding, and save it as UTF-8"
        )


def _without_lookalikes(row: Item | Labelled) -> Item | Labelled:
    usual = partial(as_it_looks, row.where)
    if isinstance(row, Labelled):
        texts = tuple(map(usual, row.texts))
        return replace(row, texts=texts, label=usual(row.label), group=usual(row.group))
    text = " ".join((*row.texts, row.twin or "", *dict(row.part_errors).values()))
    if usual(text) == text:
        return row
    return replace(
        row,
        prompts=tuple(map(usual, row.prompts)),
        answers=tuple(map(usual, row.answers)),
        group=usual(row.group),
        twin=row.twin and usual(row.twin),
        part_errors=tuple((part, usual(answer)) for part, answer in row.part_errors),
        halves=tuple(map(usual, row.halves)),
    )


def _with_own_spaces(items: Sequence[Item]) -> Sequence[Item]:
    """Where a task's answers bring their own spaces, no space in it is stray or missing."""

    def is_open(item: Item) -> bool:
        ends = (prompt[-1:].strip() for prompt in item.prompts)
        return item.join != "" and all(ends) and not BLANK.search(item.prompt)

    def is_spaced(item: Item) -> bool:
        return is_open(item) and all(answer == f" {answer.strip()}" for answer in item.answers)

    if 2 * sum(map(is_spaced, items)) < len(items):
        return items
    for item in filter(is_open, items):
        added = (
            joined(item.prompts[0], answer, None)[1] == f" {answer}" for answer in item.answers
        )
        if all(added):
            raise LesionError(
                f"{item.where}: other rows' answers begin with a space, and this one's don't. "
                'Give --join "" if they end the last word, or --join " " if they are new words'
            )
    return [replace(item, join="") if is_spaced(item) else item for item in items]


def _without_ties(items: Sequence[Item], join: str | None) -> list[Item]:
    """Public benchmarks have a few items in which a wrong option is the right one again."""

    def ties(item: Item) -> bool:
        options = list(zip(item.prompts, item.answers, strict=True))
        if len({(prompt.strip(), answer.strip()) for prompt, answer in options}) == len(options):
            return False
        texts = [placed(*option, item.join_under(join)).text for option in options]
        return bool(set(texts[: item.rights]) & set(texts[item.rights :]))

    tied = list(map(ties, items))
    kept = [item for item, tie in zip(items, tied, strict=True) if not tie]
    if not kept:
        raise LesionError(
            f"{items[0].where}: in every item, a right and a wrong answer are the same"
        )
    warn_at(
        [item.where for item in compress(items, tied)],
        "left out, since a right and a wrong answer are the same",
    )
    return kept
