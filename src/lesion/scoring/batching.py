"""Arrange token sequences for a forward pass."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, TypeVar

import numpy as np
import torch
from torch import Tensor

from lesion.scoring.tree_mask import tree_mask
from lesion.scoring.watch import Pass

Tokens = tuple[int, ...]
Row = TypeVar("Row")
# A token with its route, if it has one; and that step after the node before it.
_Step = tuple[int, ...]
_Node = tuple[int, _Step]
# The lane of a known token, whose step has its known place in that of a donor.
_KNOWN = -1


class Routed(NamedTuple):
    """Tokens on their way through a patch. Each has the recorded place whose values stand in
    there, and the lane whose gates apply. The first may be `known`, at these places among some
    openings. A tree leaves those out, so they can't be read."""

    tokens: Tokens
    donors: tuple[int, ...]
    lanes: tuple[int, ...]
    known: tuple[int, ...] = ()


class Exchange(NamedTuple):
    """What an encoder reads, and what its decoder reads."""

    source: Tokens | Routed
    target: Tokens | Routed


Inputs = Tokens | Exchange | Routed


def tokens_of(text: Tokens | Routed) -> Tokens:
    return text.tokens if isinstance(text, Routed) else text


class Budget(NamedTuple):
    """How much goes into one pass.

    `padding` is about what one more pass costs, so padding beyond it is worth a pass to avoid.
    A `tree` is kept smaller, since attention over a packed row costs the square of its length.
    """

    tokens: int
    padding: int
    tree: int


def budget_for(device: torch.device) -> Budget:
    return Budget(1024, 64, 512) if device.type == "cpu" else Budget(4096, 1024, 2048)


@dataclass(frozen=True)
class Batch:
    """The arguments of one call of the model, and that call as it is `described` to a watcher."""

    ids: Tensor
    options: dict[str, Tensor]
    described: Pass

    @property
    def places(self) -> Mapping[Any, Sequence[int]]:
        """Where each sequence's positions lie in the flattened output."""
        return self.described.texts


def by_length(
    rows: Iterable[Row], lengths: Callable[[Row], tuple[int, ...]], budget: Budget
) -> Iterator[list[Row]]:
    """Groups of rows of similar length. A row may have several parts, each padded on its own."""
    group: list[Row] = []
    widths: Sequence[int] = ()
    real = 0
    for row in sorted(rows, key=lengths):
        own = lengths(row)
        widths = list(map(max, own, widths or own))
        size = (len(group) + 1) * sum(widths)
        if group and (size > budget.tokens or size - real - sum(own) > budget.padding):
            yield group
            group, widths, real = [], own, 0
        group.append(row)
        real += sum(own)
    if group:
        yield group


def padded(texts: Iterable[Any], budget: Budget) -> Iterator[Batch]:
    for rows in by_length(texts, lambda text: (len(tokens_of(text)),), budget):
        yield _padded_batch(rows, rows)


def padded_exchanges(exchanges: Iterable[Exchange], budget: Budget) -> Iterator[Batch]:
    for rows in by_length(exchanges, lambda both: tuple(map(len, map(tokens_of, both))), budget):
        sources, targets = zip(*rows, strict=True)
        encoder, decoder = _padded_batch(sources, sources), _padded_batch(targets, rows)
        options = encoder.options | {"decoder_input_ids": decoder.ids}
        yield Batch(encoder.ids, options, replace(decoder.described, encoder=encoder.described))


def _padded_batch(texts: Sequence[Any], keys: Sequence[Inputs]) -> Batch:
    """A row for each text, whose places are found under its key."""
    tokens = list(map(tokens_of, texts))
    (ids, real), donors, lanes = _filled(tokens), None, None
    if isinstance(texts[0], Routed):
        _, *routes, _ = zip(*texts, strict=True)
        donors, lanes = (_filled(column)[0].flatten() for column in routes)
    places = dict(zip(keys, _places(tokens), strict=True))
    return Batch(ids, {"attention_mask": real}, Pass(ids.numel(), places, donors, lanes))


def _filled(rows: Sequence[Tokens]) -> tuple[Tensor, Tensor]:
    """The ids, and which are real. Padding goes on the right, where it moves no real token."""
    width = max(map(len, rows))
    ids = torch.tensor([row + row[-1:] * (width - len(row)) for row in rows])
    return ids, (torch.arange(width) < torch.tensor([len(row) for row in rows])[:, None]).long()


def _places(rows: Sequence[Tokens]) -> list[range]:
    width = max(map(len, rows))
    return [range(at * width, at * width + len(row)) for at, row in enumerate(rows)]


def as_trees(
    texts: Iterable[Any], dtype: torch.dtype, budget: Budget, context: int
) -> Iterator[Batch]:
    """For a causal model: one row without padding, in which a shared prefix stands once.

    Each token keeps its own position, and attends only to the tokens before it in its sequence.
    Routed texts share a prefix only as far as they are routed alike.
    """
    nodes: dict[_Node, int] = {}
    places: dict[Any, list[int]] = {}
    previous: list[_Step] = []
    for steps, text in sorted((_steps(text), text) for text in texts):
        new = len(steps) - common_length(steps, previous)
        # A long prompt is allowed a larger tree, so that its options can still share it.
        if places and len(nodes) + new > min(max(budget.tree, 3 * len(steps) // 2), context):
            yield _tree_batch(nodes, places, dtype)
            nodes, places = {}, {}
        path = [-1]
        for step in steps:
            path.append(nodes.setdefault((path[-1], step), len(nodes)))
        places[text], previous = path[1:], steps
    if places:
        yield _tree_batch(nodes, places, dtype)


def _steps(text: Tokens | Routed) -> list[_Step]:
    if not isinstance(text, Routed):
        return list(zip(text))
    known = [(token, at, _KNOWN) for token, at in zip(text.tokens, text.known, strict=False)]
    return [*known, *list(zip(text.tokens, text.donors, text.lanes, strict=True))[len(known) :]]


def _tree_batch(nodes: dict[_Node, int], places: dict[Any, list[int]], dtype: torch.dtype) -> Batch:
    visible = np.eye(len(nodes), dtype=bool)
    for (parent, _), node in nodes.items():
        if parent >= 0:
            visible[node] |= visible[parent]
    steps = np.array([step for _, step in nodes])
    is_known = steps[:, -1] == _KNOWN
    known, new = np.flatnonzero(is_known), np.flatnonzero(~is_known)
    if len(known):  # They come first, as a model's cache does, and have no place in the output.
        visible = visible[np.ix_(new, [*known, *new])]
        number = np.where(is_known, len(nodes), np.cumsum(~is_known) - 1).tolist()
        places = {text: [number[node] for node in path] for text, path in places.items()}
    seen = torch.from_numpy(visible)
    options = {
        "attention_mask": tree_mask(seen, dtype),
        "position_ids": seen.sum(dim=1)[None] - 1,
    }
    ids, *routes = torch.from_numpy(steps[new]).T.contiguous()
    donors, lanes = routes or (None, None)
    left_out = tuple(place for _, place, _ in steps[known].tolist())
    return Batch(ids[None], options, Pass(len(ids), places, donors, lanes, left_out))


def common_length(one: Sequence[Any], other: Sequence[Any]) -> int:
    """How many entries the two begin with alike."""
    differences = (index for index, (a, b) in enumerate(zip(one, other, strict=False)) if a != b)
    return next(differences, min(len(one), len(other)))
