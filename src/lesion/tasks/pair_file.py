"""Rows whose columns say which text is right: in our names, or in BLiMP's."""

from collections.abc import Sequence
from dataclasses import replace

from lesion.tasks.columns import BAD, PART, TWINS, missing_columns, names_in
from lesion.tasks.items import Item, default_group, warn_at
from lesion.tasks.record import Record, plain

_OURS = ("good", "bad")
_BLIMP_ONE_PREFIX = ("one_prefix_prefix", "one_prefix_word_good", "one_prefix_word_bad")
_BLIMP_SENTENCES = ("sentence_good", "sentence_bad")
_TWO_PROMPTS = ("good_prompt", "bad_prompt")

PAIR_HEADERS = (_OURS, _BLIMP_SENTENCES)
ANSWER_ONLY_HEADER = ("prompt", "good")
TWO_PROMPTS_HEADER = (*_TWO_PROMPTS, "continuation")


def to_pairs(records: Sequence[Record]) -> list[Item]:
    items = [to_pair(record) for record in records]
    if "prompt" in names_in(records):
        warn_at(
            [record.where for record in records if "prompt" not in record.cells],
            "other rows have a 'prompt' and this one has none, so it is scored as whole texts",
        )
    return items


def to_pair(record: Record) -> Item:
    prompt = "prompt"
    names: Sequence[str]
    if "good" in record.cells or "sentence_good" not in record.cells:
        needed = _OURS
        more = (name for name in record.cells if name != "bad" and BAD.fullmatch(name))
        names = [*needed, *filter(record.text, more)]
    elif all(record.text(column) for column in _BLIMP_ONE_PREFIX):
        prompt, names = _BLIMP_ONE_PREFIX[0], (needed := _BLIMP_ONE_PREFIX[1:])
    else:
        names = needed = _BLIMP_SENTENCES
    if not record.cells.keys() >= set(needed):
        raise missing_columns(record.where, needed, record.cells)
    prompts, answers = (record.verbatim(prompt),) * len(names), tuple(map(record.required, names))
    group = record.text("group") or default_group(prompts, answers)
    return Item(prompts, answers, tuple(names), group, record.where)


def to_two_prompts(records: Sequence[Record]) -> list[Item]:
    """One continuation, which should be likelier after the good prompt than after the bad one."""
    items = []
    for record in records:
        good, bad, continuation = map(record.required, TWO_PROMPTS_HEADER)
        group = record.text("group") or default_group([good, bad], [])
        names = ("continuation",) * 2
        items.append(Item((good, bad), (continuation,) * 2, names, group, record.where))
    return items


def to_answers(records: Sequence[Record]) -> list[Item]:
    """Rows without `bad`: the answers with one part wrong, if any, are the wrong ones."""
    items = []
    for record in records:
        cell = plain(record.cells.get("good"))
        listed = cell if isinstance(cell, list) and cell else [record.required("good")]
        rights = tuple(dict.fromkeys(record.spelled(each, "good") for each in listed))
        wrong = {answer: f"bad_{part}" for part, answer in _part_errors(record)}
        names = ("good",) * len(rights) + tuple(wrong.values())
        prompts = (record.required("prompt"),) * len(names)
        group = record.text("group") or default_group(prompts, rights)
        items.append(Item(prompts, (*rights, *wrong), names, group, record.where, len(rights)))
    return items


def with_extras(item: Item, record: Record) -> Item:
    twin = next(filter(None, (_optional(record, column) for column in TWINS)), None)
    wording = _optional(record, "wording").strip() or None
    return replace(item, twin=twin, wording=wording, part_errors=_part_errors(record))


def _part_errors(record: Record) -> tuple[tuple[str, str], ...]:
    columns = (c for c in record.cells if PART.fullmatch(c) and _optional(record, c))
    return tuple((record.spelling(c)[len("bad_") :], record.verbatim(c)) for c in columns)


def _optional(record: Record, column: str) -> str:
    """A column of this name may be the user's own, and hold anything."""
    is_text = type(plain(record.cells.get(column))) in (str, int, float)
    return record.verbatim(column) if is_text and record.text(column) else ""
