"""What a task tells of each call of the model, to whoever records or patches that call."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from dataclasses import dataclass, field
from typing import Any, TypeVar

from torch import Tensor

Watched = TypeVar("Watched")


@dataclass(frozen=True)
class Pass:
    """One call of the model. It has so many `places`: the tokens of texts, or whole inputs.

    Attributes
    ----------
    texts
        For a language model, the places of each text's tokens.
    donors, lanes
        For routed texts, at each place: the recorded place that stands in, and whose gates apply.
    known
        For routed texts, the places among some openings of the tokens that the call leaves out.
    items
        For a classifier, the item at each place.
    source, rows
        For tensors, what they were taken from, and the row of it at each place.
    encoder
        For an encoder-decoder, what its encoder reads. The other fields are then the decoder's.
    """

    places: int
    texts: Mapping[Any, Sequence[int]] = field(default_factory=dict)
    donors: Tensor | None = None
    lanes: Tensor | None = None
    known: tuple[int, ...] = ()
    items: tuple[int, ...] = ()
    source: object = None
    rows: tuple[int, ...] = ()
    encoder: "Pass | None" = None


# A task makes each call of the model inside the block that its watcher gives. That block may
# give further arguments for a language model.
Watcher = Callable[[Pass], AbstractContextManager[Any]]


def unwatched(_: Pass) -> AbstractContextManager[None]:
    return nullcontext()


def watched(task: Watched, watcher: Watcher) -> Watched:
    """A copy of a `Classify` or an `OddOneOut` that shows all its passes to `watcher`."""
    seen: Any = copy(task)
    seen.watcher = watcher
    return seen
