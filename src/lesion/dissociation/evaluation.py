"""The scores that it takes to judge one task's knockouts, wherever those came from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from torch import Tensor

from lesion.discovery.ablations import Ablation, ablations_for
from lesion.dissociation.folds import ALL_SHARDS, Shards, other_than
from lesion.dissociation.knockout import Choice
from lesion.dissociation.scoring import Carried, Score
from lesion.dissociation.setup import Setup
from lesion.masks.mask import Mask
from lesion.masks.select import random_like
from lesion.results.settings import StandIn

RANDOM_DRAWS, ITEMS_PER_DRAW = 3, 64
ITEMS_PER_POINT = 48
TOP_UNITS = 3

_CURVE_SHARES = (1 / 9, 1 / 3)


@dataclass(frozen=True)
class Candidate:
    """A knockout, with its `units` best first, and the shards that it may be `tested` on.

    A mask that was given is its own `blind` knockout, and comes with no `choice`.
    """

    mask: Mask
    units: Tensor
    blind: Mask
    tested: Shards = ALL_SHARDS
    choice: Choice | None = None


@dataclass(frozen=True)
class Evaluation:
    """`trials` names the scores of one task's `candidates`, and `Reading` makes sense of them."""

    setup: Setup
    task: int
    candidates: Sequence[Candidate]
    ablation: StandIn
    means: Mapping[str, Tensor] | None
    keeping: bool

    @cached_property
    def best(self) -> int:
        """The replicate that did best on its own validation items. Its mask is the saved one."""
        return int(np.argmax([c.choice.merit if c.choice else 0 for c in self.candidates]))

    @property
    def saved(self) -> Candidate:
        return self.candidates[self.best]

    def trials(self) -> Iterator[Score]:
        """The longest first, so that no worker is left with one at the end."""
        yield from [self.seen, *self.ablated, *self.blind, *self.kept, *self.others.values()]
        yield from [*self.random, *self.random_blind, *self.alone.values()]
        yield from (score for pair in self.smaller.values() for score in pair)

    @cached_property
    def ablated(self) -> list[Score]:
        return [self._score(c.mask, c.tested) for c in self.candidates]

    @cached_property
    def blind(self) -> list[Score]:
        return [self._score(c.blind, c.tested) for c in self.candidates]

    @cached_property
    def kept(self) -> list[Score]:
        return [self._score(~c.mask, c.tested) for c in self.candidates if self.keeping]

    @cached_property
    def random(self) -> list[Score]:
        return self._at_random([c.mask for c in self.candidates])

    @cached_property
    def random_blind(self) -> list[Score]:
        return self._at_random([c.blind for c in self.candidates])

    @cached_property
    def seen(self) -> Score:
        """The saved mask on the items that its search saw."""
        return self._score(self.saved.mask, other_than(self.saved.tested))

    @cached_property
    def others(self) -> dict[Ablation, Score]:
        """The saved mask under each other ablation."""
        mask, tested = self.saved.mask, self.saved.tested
        every: dict[Ablation, Score] = {
            "zero": self._score(mask.with_means(None), tested),
            "mean": self._score(mask.with_means(self.means), tested),
            "resample": self._score(mask, tested, redraw="resample"),
            "reinitialise": self._score(mask, tested, redraw="reinitialise"),
        }
        return {name: every[name] for name in ablations_for(mask.layout) if name != self.ablation}

    @cached_property
    def smaller(self) -> dict[int, tuple[Score, Score]]:
        """By size: the saved mask's leading units, and a random mask like them."""
        sizes = sorted({int(share * len(self.saved.units)) for share in _CURVE_SHARES} - {0})
        masks = {size: self._part(self.saved.units[:size]) for size in sizes}
        return {
            size: (self._few(mask), self._few(random_like(mask, size)))
            for size, mask in masks.items()
        }

    @cached_property
    def alone(self) -> dict[int, Score]:
        """By unit: the target's items without that one of the leading units."""
        units = self.saved.units[:TOP_UNITS, None]
        return {int(unit): self._few(self._part(unit), task=self.task) for unit in units}

    def _at_random(self, masks: list[Mask]) -> list[Score]:
        draws = range(max(RANDOM_DRAWS, len(masks)))
        chosen = [(masks[d % len(masks)], self.candidates[d % len(masks)].tested) for d in draws]
        return [
            self._score(random_like(mask, self.setup.seed + draw), tested, each=ITEMS_PER_DRAW)
            for draw, (mask, tested) in enumerate(chosen)
        ]

    def _part(self, units: Tensor) -> Mask:
        return Mask.removing(self.saved.mask.layout, units, self.saved.mask.means)

    def _few(self, mask: Mask, **options: Any) -> Score:
        return self._score(mask, self.saved.tested, each=ITEMS_PER_POINT, **options)

    def _score(self, mask: Mask, shards: Shards, **options: Any) -> Score:
        return Score(setup=self.setup, removed=Carried.of(mask), shards=shards, **options)
