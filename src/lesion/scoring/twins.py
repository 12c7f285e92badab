"""Give each item a twin: an input like its own, on which its answer is no longer the right one."""

import warnings
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from dataclasses import replace
from functools import cache, lru_cache, partial
from operator import ne
from typing import Any, Protocol, TypeGuard, TypeVar

import numpy as np
from torch import Tensor, nn

from lesion.errors import LesionError, LesionWarning
from lesion.items.rows import Item
from lesion.scoring.batching import Tokens, common_length
from lesion.scoring.choices import Choices
from lesion.scoring.classify import Classify
from lesion.scoring.language import Term
from lesion.scoring.margins import Comparisons, Read, margins_of
from lesion.scoring.passes import traits_of
from lesion.scoring.rope import RopeSwitches
from lesion.scoring.routes import Routes
from lesion.scoring.vocabulary import tokenised
from lesion.scoring.watch import Watcher, unwatched, watched

# The fold and the wording of each item.
Blocks = Sequence[tuple[int, int]]
Plain = TypeVar("Plain", Choices, Classify)

# A twin is the best of so many, so that pairing takes time in proportion to the items.
_CANDIDATES = 64
_ITEMS_KEPT = 256


class Twins(Protocol):
    """`donors` has the row that lent each item its twin, or the item's own if none did."""

    donors: np.ndarray

    def has_twin(self, model: nn.Module, row: int) -> bool: ...

    def margins(
        self,
        model: nn.Module,
        rows: Sequence[int],
        on_twins: bool = False,
        watcher: Watcher = unwatched,
        routes: Routes | None = None,
        read: Read = margins_of,
    ) -> Tensor:
        """The margins of the items' answers, on their own inputs or `on_twins`.

        Only texts need `routes`, and only they give what `read` makes of them.
        """
        ...

    def on_both(self, model: nn.Module, rows: Sequence[int]) -> Tensor:
        """Two rows, from one pass: the margins on the items' own inputs, and on their twins."""
        ...


def twins_of(
    model: nn.Module, task: Any, blocks: Blocks, seed: int, rows: Iterable[int] | None = None
) -> Twins | None:
    """Items are paired within their `blocks`. Among texts, only any given `rows` seek a partner.

    None for a task with a metric of its own, which only it can apply to another input.
    """
    rng = np.random.default_rng(seed)
    if is_plain(task, Classify):
        return ClassTwins(task, blocks, rng)
    return TextTwins(model, task, blocks, rng, rows) if is_plain(task, Choices) else None


def is_plain(task: Any, kind: type[Plain]) -> TypeGuard[Plain]:
    """Whether it is a task of that `kind`, with no metric of its own."""
    return isinstance(task, kind) and getattr(task.margins, "__func__", None) is kind.margins


class ClassTwins:
    """A twin is an input of another class, and of the same length."""

    def __init__(self, task: Classify, blocks: Blocks, rng: np.random.Generator) -> None:
        self._task, labels = task, task.labels.numpy()
        self.donors = np.arange(len(task))
        for rows in _members([(b, task.length_of(row)) for row, b in enumerate(blocks)]).values():
            for label in np.unique(labels[rows]):
                own = np.compress(labels[rows] == label, rows)
                others = np.compress(labels[rows] != label, rows)
                if len(others):
                    self.donors[own] = np.resize(rng.permutation(others), len(own))

    def has_twin(self, model: nn.Module, row: int) -> bool:
        return self.donors[row] != row

    def margins(
        self,
        model: nn.Module,
        rows: Sequence[int],
        on_twins: bool = False,
        watcher: Watcher = unwatched,
        routes: Routes | None = None,
        read: Read = margins_of,
    ) -> Tensor:
        inputs = self.donors[rows].tolist() if on_twins else rows
        return watched(self._task, watcher).margins_on(model, rows, inputs)

    def on_both(self, model: nn.Module, rows: Sequence[int]) -> Tensor:
        inputs = [*rows, *self.donors[rows].tolist()]
        return self._task.margins_on(model, [*rows, *rows], inputs).view(2, -1)


class TextTwins:
    """A twin is the item with another prompt: its `twin`, or that of an item with another answer.

    In whole sentences, the words that all options begin with count as the prompt. In `twins`, an
    item that has none stands as it is.
    """

    def __init__(
        self,
        model: nn.Module,
        task: Choices,
        blocks: Blocks,
        rng: np.random.Generator,
        rows: Iterable[int] | None = None,
    ) -> None:
        items = task.items
        openings = list(map(_opening, items))
        tokens = tokenised(task.tokenizer, openings)
        partners = _partners([tokens[text] for text in openings], task.answers, blocks, rng, rows)
        brings_one = [bool(item.twin) or item.has_two_prompts for item in items]
        self.donors = np.where(brings_one, np.arange(len(items)), partners)
        self.openings = [i.twin or openings[at] for i, at in zip(items, partners, strict=True)]
        self.task, self.twins = task, task.with_items(list(map(_twin, items, self.openings)))
        if any(refused := _refused(model, self.twins)):
            sides = zip(items, self.twins.items, refused, strict=True)
            self.twins = task.with_items([own if bad else twin for own, twin, bad in sides])
        # Not a method: that cycle would keep the model alive until a full garbage collection.
        self._sides = lru_cache(_ITEMS_KEPT)(partial(_both_sides, self.task, self.twins))

    def has_twin(self, model: nn.Module, row: int) -> bool:
        """Not without a partner, nor if the model can't score the answers alike after the twin."""
        own, other = self._sides(model, row)
        return own != other and _sides_of(own) == _sides_of(other)

    def margins(
        self,
        model: nn.Module,
        rows: Sequence[int],
        on_twins: bool = False,
        watcher: Watcher = unwatched,
        routes: Routes | None = None,
        read: Read = margins_of,
    ) -> Tensor:
        items = [self.comparisons(model, row, on_twins, routes) for row in rows]
        return read(model, items, watcher)

    def on_both(self, model: nn.Module, rows: Sequence[int]) -> Tensor:
        sides = (self.comparisons(model, row, on_twin) for on_twin in (False, True) for row in rows)
        return margins_of(model, sides).view(2, -1)

    def shared_opening(self, model: nn.Module, row: int) -> Tokens:
        """What all texts of an item and of its twin begin with, before any token is read.

        Nothing unless they are packed into trees, and a pass on that alone gives the same values.
        """
        if not (packs := traits_of(model).packs):
            return ()
        terms: list[Any] = [t for side in self._sides(model, row) for own in side for t in own]
        texts = {term.inputs for term in terms}
        first_read, longest = min(term.position for term in terms), max(map(len, texts))
        opening = min(texts)[: min(first_read, common_length(min(texts), max(texts)))]
        alike = RopeSwitches.of(model).alike(len(opening), longest)
        return opening if alike and longest < packs else ()

    def comparisons(
        self, model: nn.Module, row: int, on_twin: bool = False, routes: Routes | None = None
    ) -> Comparisons:
        if routes is None or routes.recorded is None:
            own = self._sides(model, row)[1] if on_twin else self.task.comparisons(model, row)
            other = own
        else:
            own, other = self._sides(model, row)[:: -1 if on_twin else 1]
        if routes is None:
            return own
        routed = cache(partial(routes.routed, row, causal=traits_of(model).kind == "causal"))

        def through(term: Term, donor: Term) -> Term:
            shift = donor.position - term.position
            return term._replace(inputs=routed(term.inputs, donor.inputs, shift))

        return [list(map(through, *sums)) for sums in zip(own, other, strict=True)]


def _refused(model: nn.Module, task: Choices) -> list[bool]:
    """Whether the model can't score each item. One such item fails them all, so this halves."""
    try:
        with warnings.catch_warnings(action="ignore", category=LesionWarning):  # The items warned.
            task.encoded(model, 0)
    except LesionError:
        if len(task) == 1:
            return [True]
        halves = task.items[: len(task) // 2], task.items[len(task) // 2 :]
        return [bad for half in halves for bad in _refused(model, task.with_items(half))]
    return [False] * len(task)


def _both_sides(
    task: Choices, twins: Choices, model: nn.Module, row: int
) -> tuple[Comparisons, Comparisons]:
    own = task.comparisons(model, row)
    with warnings.catch_warnings(action="ignore", category=LesionWarning):  # The items warned.
        return own, twins.comparisons(model, row)


def _sides_of(item: Comparisons) -> list[list[bool]]:
    """Which terms are the right answer's. A token that spans the join changes their number."""
    return [[term.weight > 0 for term in terms] for terms in item]


def _partners(
    prompts: Sequence[Tokens],
    answers: Sequence[Any],
    blocks: Sequence[Hashable],
    rng: np.random.Generator,
    rows: Iterable[int] | None,
) -> list[int]:
    """The nearest in length with another answer, and if possible with this item's wrong one."""
    alike = _members(list(zip(blocks, map(len, prompts), strict=True)))
    by_answer, by_block = _members(list(zip(blocks, answers, strict=True))), _members(blocks)

    def partner(row: int) -> int:
        own, (right, wrong) = prompts[row], answers[row] or (None, None)

        def distance(other: int) -> tuple[int, float]:
            # Among other answers, the likest prompt would mostly keep the very cue that decides.
            flips = answers[other] == (wrong, right)
            unlike = sum(map(ne, own, prompts[other])) if flips else np.inf
            return abs(len(prompts[other]) - len(own)), unlike

        block = blocks[row]
        pools = by_answer.get((block, (wrong, right)), []), alike[block, len(own)], by_block[block]
        candidates = (
            other
            for pool in pools
            for other in rng.choice(pool, min(len(pool), _CANDIDATES), replace=False).tolist()
            if prompts[other] and prompts[other] != own and (answers[other] or (0,))[0] != right
        )
        return min(candidates, key=distance, default=row) if own else row

    every = range(len(prompts))
    found = {row: partner(row) for row in dict.fromkeys(every if rows is None else rows)}
    return [found.get(row, row) for row in every]


def _opening(item: Item) -> str:
    if item.prompt:
        return item.prompts[0]
    first, *others = (answer.strip().split(" ") for answer in item.answers)
    shared = min((common_length(first[:-1], words[:-1]) for words in others), default=0)
    return " ".join(first[:shared])


def _twin(item: Item, opening: str) -> Item:
    if item.has_two_prompts:  # One continuation after two prompts, which change places.
        return replace(item, prompts=item.prompts[::-1])
    if opening == (own := _opening(item)):
        return item
    if item.prompt:
        return replace(item, prompts=(opening,) * len(item.prompts))
    rests = (answer.strip().removeprefix(own).lstrip(" ") for answer in item.answers)
    return replace(item, answers=tuple(f"{opening} {rest}".lstrip(" ") for rest in rests))


def _members(keys: Sequence[Hashable]) -> dict[Hashable, list[int]]:
    members = defaultdict(list)
    for row, key in enumerate(keys):
        members[key].append(row)
    return members
