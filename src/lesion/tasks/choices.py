"""Tasks for a language model: which of several texts does it find likeliest?"""

from __future__ import annotations

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from torch import Tensor, nn

from lesion.errors import LesionError
from lesion.masks.state import sent
from lesion.tasks.batching import common_length
from lesion.tasks.contents import digest_of
from lesion.tasks.item_file import CHOICES, PAIRS, TWO_PROMPTS, Source, read_items
from lesion.tasks.items import Item
from lesion.tasks.language import Term, summed
from lesion.tasks.options import ItemOptions
from lesion.tasks.passes import Traits, traits_of
from lesion.tasks.prompts import joined
from lesion.tasks.scorers import Encoded, Scorer, scorer_for
from lesion.tasks.shortcuts import Shortcuts
from lesion.tasks.vocabulary import readable

Comparisons = list[list[Term]]


def margins_together(model: nn.Module, entries: Sequence[tuple[Choices, int]]) -> Tensor:
    """Rows of several tasks in one pass: a few short items alone leave a processor half idle."""
    return margins_of(model, [task.comparisons(model, row) for task, row in entries])


def margins_of(model: nn.Module, items: Sequence[Comparisons]) -> Tensor:
    """Each item's margin: the least of its sums."""
    differences = summed(model, (terms for item in items for terms in item))
    if len(differences) == len(items):
        return differences
    # A row for each item; one with fewer sums than the others repeats its last.
    counts = np.array([len(item) for item in items])[:, None]
    table = counts.cumsum(axis=0) - counts + np.minimum(np.arange(counts.max()), counts - 1)
    return differences[sent(table, differences.device)].amin(dim=1)


class Choices:
    """Questions with options. The margin is the right option's log probability after the prompt,
    minus that of the likeliest wrong one. Chance is one over the number of options.

    `items` is a list of mappings, a pandas table or a Hugging Face `Dataset`. A row has a `prompt`,
    a list of `options`, and the `answer`: an option's text, its letter, or its index from 0. Rows
    of one `group` stay in one split. The model may be causal, masked or an encoder-decoder.

    The keywords are `chat`, `system`, `join`, `start`, `normalise`, `columns` and `items`, as
    `lesion.tasks.options.ItemOptions` describes them.

    >>> row = {"prompt": "Grass is", "options": ["red", "green", "blue", "pink"], "answer": "B"}
    >>> task = Choices([row], tokenizer=None)
    >>> task.texts, task.chance
    (['Grass is [green / red / blue / pink]'], 0.25)
    """

    items_per_pass = 512  # The scorer cuts these into batches of similar length.
    _kinds = (CHOICES, PAIRS, TWO_PROMPTS)

    def __init__(self, items: Source | Sequence[Item], tokenizer: Any, **options: Any) -> None:
        self._options, self._tokenizer = ItemOptions.of(**options), tokenizer
        self._items = self._as_items(items)
        self._by_traits: dict[Traits, tuple[Scorer, list[list[Encoded]]]] = {}
        self.groups = [item.group for item in self._items]
        self.wordings = [item.wording for item in self._items]
        self.answers = list(map(_answer, self._items))
        self.texts = [_text(item, self._options.join) for item in self._items]
        self.chances = [1 / len(item.answers) for item in self._items]
        self.chance = sum(self.chances) / len(self._items) if self._items else 0.5

    @classmethod
    def read(cls, path: str | Path, tokenizer: Any, **options: Any) -> Self:
        """Read a CSV, TSV, xlsx, JSON Lines or Parquet file."""
        return cls(path, tokenizer, **options)

    def __len__(self) -> int:
        return len(self._items)

    @cached_property
    def contents(self) -> list[str]:
        wording = repr(self._options.wording)
        found = []
        for item in self._items:
            right, *wrong = (
                joined(*option, self._options.join)
                for option in zip(item.prompts, item.answers, strict=True)
            )
            found.append(digest_of(wording, right, sorted(wrong)))
        return found

    @Shortcuts(replayable=True, together=margins_together)
    def margins(self, model: nn.Module, rows: Sequence[int]) -> Tensor:
        return margins_together(model, [(self, row) for row in rows])

    def comparisons(self, model: nn.Module, row: int) -> Comparisons:
        """For each wrong option, the terms that add up to the right one's lead over it."""
        scorer, (right, *rest) = self._encoded(model, row)
        return [scorer.difference(right, wrong) for wrong in rest]

    @property
    def items(self) -> list[Item]:
        return list(self._items)

    @property
    def tokenizer(self) -> Any:
        return self._tokenizer

    def with_items(self, items: Sequence[Item]) -> Choices:
        """Other items, put to the model in the same way."""
        return Choices(items, self._tokenizer, **self._options.wording)

    def show(self, model: nn.Module, row: int) -> str:
        """An item as `model` reads it, token by token, with the scored tokens in brackets."""
        lines = [self._items[row].where]
        for number, option in enumerate(self._encoded(model, row)[1]):
            tokens = [repr(text) for text in readable(self._tokenizer, option.tokens)]
            words = [f"[{text}]" if at in option.scored else text for at, text in enumerate(tokens)]
            if option.source:
                words[:0] = [*map(repr, readable(self._tokenizer, option.source)), "=>"]
            if option.goes_on is not None:
                words.append("[end of word]")
            lines.append(f"  {'wrong' if number else 'right'}  {' '.join(words)}")
        return "\n".join(lines)

    def _as_items(self, source: Any) -> list[Item]:
        if self._options.names_tasks:
            raise LesionError("a column of tasks gives several, so it goes with `read_tasks`")
        if isinstance(source, list | tuple) and all(isinstance(item, Item) for item in source):
            return list(source)
        (items,) = read_items(source, self._options, self._kinds).values()
        return items

    def _encoded(self, model: nn.Module, row: int) -> tuple[Scorer, list[Encoded]]:
        traits = traits_of(model)
        if traits not in self._by_traits:
            scorer = scorer_for(model, self._tokenizer, self._options)
            self._by_traits[traits] = scorer, scorer.encode(self._items)
        scorer, items = self._by_traits[traits]
        return scorer, items[row]


def _text(item: Item, join: str | None) -> str:
    def either(texts: Sequence[str]) -> str:
        return f"[{' / '.join(text.strip() for text in texts)}]"

    if len(set(item.prompts)) > 1:
        return "".join(joined(either(item.prompts), item.answers[0], join))
    return "".join(joined(item.prompts[0], either(item.answers), join))


def _answer(item: Item) -> tuple[str, str | None] | None:
    """The words in which the options differ. No liking for an answer helps between two prompts."""
    if len(set(item.prompts)) > 1:
        return None
    right, *wrong = options = [answer.lower().split() for answer in item.answers]
    start = min(common_length(right, words) for words in wrong)
    end = min(common_length(right[start:][::-1], words[start:][::-1]) for words in wrong)
    first, second, *more = (" ".join(words[start : len(words) - end]) for words in options)
    return first, None if more else second
