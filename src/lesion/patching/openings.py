"""The tokens that an item and its twin begin with. No swap changes them, so they run only once."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

from lesion.scoring.batching import Tokens
from lesion.scoring.margins import run_through
from lesion.scoring.passes import cache_argument
from lesion.scoring.watch import Pass
from lesion.units.state import sent


class Openings:
    """A causal model's keys and values for the `texts` of some rows, and each one's `places`."""

    def __init__(self, model: nn.Module, texts: Mapping[int, Tokens]) -> None:
        self._argument = cache_argument(model)
        self._passes: list[list[Tensor]] = []
        self._by_text: dict[Tokens, Sequence[int]] = {(): ()}
        run_through(model, filter(None, texts.values()), self._watch)
        self.places = {row: tuple(self._by_text[text]) for row, text in texts.items()}
        # Each layer's keys and then its values, by place, head and feature.
        self._tables = [torch.cat(pieces) for pieces in zip(*self._passes, strict=True)]
        self._passes.clear()
        self.bytes = sum(table.nbytes for table in self._tables)

    def before(self, call: Pass) -> dict[str, Any]:
        """The model's arguments for the tokens that `call` leaves out."""
        if not call.known:
            return {}
        tables = [t[sent(call.known, t.device)].transpose(0, 1)[None] for t in self._tables]
        return self._with_cache(tables)

    @contextmanager
    def _watch(self, call: Pass) -> Iterator[dict[str, Any]]:
        yield (options := self._with_cache([]))
        first = sum(len(tables[0]) for tables in self._passes)
        self._by_text |= {text: [first + at for at in own] for text, own in call.texts.items()}
        tables = (t for own in options[self._argument].layers for t in (own.keys, own.values))
        self._passes.append([table.transpose(1, 2).flatten(0, 1) for table in tables])

    def _with_cache(self, tables: Sequence[Tensor]) -> dict[str, Any]:
        from transformers import DynamicCache  # A classifier's run doesn't import it.

        cache = DynamicCache()
        for layer, (keys, values) in enumerate(zip(tables[::2], tables[1::2], strict=True)):
            cache.update(keys, values, layer)
        return {self._argument: cache, "use_cache": True}
