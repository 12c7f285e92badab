"""Items as plain data, and the slips in their text that are worth a warning."""

import re
import unicodedata
import warnings
from collections.abc import Sequence
from dataclasses import dataclass

from lesion.errors import LesionWarning

# Thai, Lao, Tibetan, Burmese, Khmer, Chinese and Japanese.
_UNSPACED = re.compile("[\u0e00-\u109f\u1780-\u17ff\u3001-\u30ff\u3400-\u9fff\uff01-\uff9f]")
_NUMBER_END = re.compile(r"\d[.,]?$")
_ATTACHED = re.compile(r"[,;:!?]|\.(?!\w)|(n?['\u2019](s|t|d|m|ll|re|ve))\b")


@dataclass(frozen=True, slots=True)
class Item:
    """Options, the right one first. Each is a prompt and its answer, exactly as they were typed.

    `names` says what to call each option in a message, and `where` the item. The first `rights`
    options are right, and there may be no others. `twin` is the prompt that stands in for this
    one, and `wording` names its template. `part_errors` has, for some parts of a composite skill,
    the answer in which only that part is wrong.
    """

    prompts: tuple[str, ...]
    answers: tuple[str, ...]
    names: tuple[str, ...]
    group: str
    where: str
    rights: int = 1
    twin: str | None = None
    wording: str | None = None
    part_errors: tuple[tuple[str, str], ...] = ()

    @property
    def prompt(self) -> str:
        return self.prompts[0].strip()

    @property
    def good(self) -> str:
        return self.answers[0].strip()

    @property
    def bad(self) -> str:
        return self.answers[1].strip()

    @property
    def texts(self) -> tuple[str, ...]:
        return self.prompts + self.answers


@dataclass(frozen=True, slots=True)
class Labelled:
    """A text, two texts or an image's path, with its class as a name or an index."""

    texts: tuple[str, ...]
    label: str
    group: str
    where: str


def default_group(prompts: Sequence[str], answers: Sequence[str]) -> str:
    """The prompts, else the texts, in an order that doesn't tell which is right."""
    parts = {prompt.strip() for prompt in prompts} - {""} or map(str.strip, answers)
    return " / ".join(sorted(parts))


def warn_at(places: Sequence[str], problem: str) -> None:
    """One warning for all the items that have this problem."""
    if places:
        message = f"{places[0]}: {problem} ({len(places)} such in all)"
        warnings.warn(message, LesionWarning, stacklevel=3)


def warn_of_lookalikes(items: Sequence[Item] | Sequence[Labelled]) -> None:
    texts = [(item.where, " ".join(item.texts)) for item in items]
    warn_at(
        [where for where, text in texts if "\xa0" in text],
        "a no-break space, which looks like a space but gives other tokens",
    )
    warn_at(
        [where for where, text in texts if not unicodedata.is_normalized("NFC", text)],
        "accents in decomposed form, which look like the usual ones but may give other tokens",
    )


def warn_of_default_space(items: Sequence[Item]) -> None:
    warn_at(
        [item.where for item in items if any(map(_splits, item.prompts, item.answers))],
        "a space is put between prompt and answer, which here splits a number, a word or unspaced "
        'text. Give --join "" for none, or --join " " to keep it',
    )


def _splits(prompt: str, answer: str) -> bool:
    end, start = prompt.rstrip(" \t")[-2:], answer.lstrip(" \t")
    if not end.strip() or end.endswith("\n") or start.startswith("\n"):
        return False
    in_number = _NUMBER_END.search(end) and start[:1].isdigit()
    return bool(in_number or _UNSPACED.match(end[-1]) or _ATTACHED.match(start))
