"""Run a few items with some of their units replaced: by a twin's values, by means, or by zero.

A unit's gate is 1 where it keeps its own value, and 0 where it takes its stand-in's. Twinned
texts also take a row of gates for each fold, so that all folds share a pass.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import count
from math import prod
from typing import Protocol

import numpy as np
import torch
from torch import Tensor, nn

from lesion.masks.gating import along_units, gated, intercepted
from lesion.masks.sites import Layout, Site
from lesion.masks.state import sent
from lesion.tasks.choices import margins_of
from lesion.tasks.replay import Pass, around_passes
from lesion.tasks.twins import Read, Twins

Change = Callable[[Site, Tensor], Tensor]
# What the running pass does at each site. A checkpointed block runs again with the value it saw.
_CHANGE: ContextVar[Change] = ContextVar("change", default=lambda _, activations: activations)


class Misaligned(Exception):
    """A site's activations don't lie token by token, as when an expert sees only some."""


class Batch(Protocol):
    """Some items, ready to be run under any number of gates."""

    @property
    def rows(self) -> np.ndarray: ...

    @property
    def floor(self) -> Tensor:
        """The margins once the skill is gone."""
        ...

    def without(self, gates: Tensor, read: Read = margins_of) -> Tensor:
        """The margins with the closed units taken out."""
        ...

    def only(self, gates: Tensor) -> Tensor:
        """The margins with only the closed units put back."""
        ...


@dataclass(frozen=True)
class Held:
    """Removed units are held at their `means`, or at zero."""

    model: nn.Module
    layout: Layout
    margins: Callable[[np.ndarray, Read], Tensor]
    means: Mapping[str, Tensor] | None
    rows: np.ndarray

    @property
    def floor(self) -> Tensor:
        return torch.zeros(len(self.rows))

    def without(self, gates: Tensor, read: Read = margins_of) -> Tensor:
        with gated(self.model, self.layout, gates, self.means):
            return self.margins(self.rows, read)

    def only(self, gates: Tensor) -> Tensor:
        return self.without(1 - gates)


@dataclass
class Recording:
    """Each site's activations in each pass, and the row at which each named place lies."""

    margins: Tensor = field(init=False)
    passes: list[dict[Site, Tensor]] = field(default_factory=list)
    rows: dict[Hashable, int] = field(default_factory=dict)
    bytes: int = 0
    _places: int = 0

    def note(self, named: Pass) -> Change:
        self.rows.update((name, self._places + place) for name, place in named.names)
        self._places += prod(named.shape)
        self.passes.append(seen := {})

        def keep(site: Site, activations: Tensor) -> Tensor:
            if site in seen:
                raise Misaligned(f"{site.name} runs twice in one pass")
            seen[site] = activations.clone()
            self.bytes += activations.nbytes
            return activations

        return keep

    def like(self, site: Site, activations: Tensor, named: Pass, number: int) -> Tensor:
        """What stands in for `activations` in the pass of this `number`."""
        if named.donors is None:
            values = self.passes[number].get(site, activations.new_zeros(0))
        elif len(rows := self._by_place[site]) == self._places:
            values = rows[sent(named.donors[:, 0], rows.device)]
        else:
            values = rows[:0]
        if values.numel() != activations.numel():
            raise Misaligned(f"{site.name} doesn't see every position of every item")
        return values.view(activations.shape)

    @cached_property
    def _by_place(self) -> dict[Site, Tensor]:
        joined: dict[Site, Tensor] = defaultdict(lambda: torch.zeros(0))
        for site in list(self.passes[0]):
            pieces = [seen.pop(site).flatten(0, -2) for seen in self.passes if site in seen]
            joined[site] = pieces[0] if len(pieces) == 1 else torch.cat(pieces)
        return joined


@dataclass(frozen=True)
class Twinned:
    """Removed units take their values on each item's twin. Use it inside `hooked`."""

    model: nn.Module
    layout: Layout
    twins: Twins
    rows: np.ndarray

    @property
    def floor(self) -> Tensor:
        return self.on_twins.margins

    def without(self, gates: Tensor, read: Read = margins_of) -> Tensor:
        with self.patched(gates, self.on_twins):
            return self.twins.margins(
                self.model, self.rows.tolist(), False, self.on_twins.rows, read
            )

    def without_at(self, gates: Tensor, position: int) -> Tensor:
        """As `without`, at one position of a text alone."""
        with self.patched(gates, self.on_twins, position):
            return self.twins.margins(self.model, self.rows.tolist(), False, self.on_twins.rows)

    def only(self, gates: Tensor) -> Tensor:
        with self.patched(gates, self.on_items):
            return self.twins.margins(self.model, self.rows.tolist(), True, self.on_items.rows)

    @cached_property
    def on_twins(self) -> Recording:
        return self._recorded(twin=True)

    @cached_property
    def on_items(self) -> Recording:
        return self._recorded(twin=False)

    @property
    def bytes(self) -> int:
        return sum(held.bytes for held in vars(self).values() if isinstance(held, Recording))

    def patched(
        self, gates: Tensor, donor: Recording, position: int | None = None
    ) -> AbstractContextManager[None]:
        pieces = gates.split([site.size for site in self.layout.sites], dim=-1)
        by_site, numbers = dict(zip(self.layout.sites, pieces, strict=True)), count()
        touched = {site for site, own in by_site.items() if own.requires_grad or (own < 1).any()}

        def patch(named: Pass, number: int, site: Site, activations: Tensor) -> Tensor:
            if site not in touched:
                return activations
            values = donor.like(site, activations, named, number)
            if position is not None:
                places = [place for name, place in named.names if name[1] != position]  # type: ignore[index]
                values.flatten(0, -2)[places] = activations.flatten(0, -2)[places]
            if gates.ndim == 1 or named.donors is None:
                return values.lerp(activations, along_units(site, by_site[site], activations))
            kept = by_site[site].repeat_interleave(site.features // site.size, dim=1).bool()
            by_place = kept.to(values.device)[sent(named.donors[:, 1], values.device)]
            return activations.where(by_place.view(values.shape), values)

        return _changing(self.model, lambda named: partial(patch, named, next(numbers)))

    @torch.no_grad()
    def _recorded(self, twin: bool) -> Recording:
        recording = Recording()
        with _changing(self.model, recording.note):
            recording.margins = self.twins.margins(self.model, self.rows.tolist(), twin)
        return recording


def hooked(model: nn.Module, sites: Sequence[Site]) -> AbstractContextManager[None]:
    """Let `Twinned` reach the sites. Call `backward` inside the block."""

    def change(site: Site, activations: Tensor) -> Tensor:
        return _CHANGE.get()(site, activations)

    return intercepted(model, {site: partial(change, site) for site in sites})


def _changing(model: nn.Module, change: Callable[[Pass], Change]) -> AbstractContextManager[None]:
    @contextmanager
    def during(named: Pass) -> Iterator[None]:
        token = _CHANGE.set(change(named))
        try:
            yield
        finally:
            _CHANGE.reset(token)

    return around_passes(model, during)
