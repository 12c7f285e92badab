"""What a trial works on. Its key holds checksums; each process loads the real things just once."""

import uuid
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn

from lesion.discovery.balance import Balance
from lesion.discovery.frozen_layers import cache_frozen_layers
from lesion.discovery.reference import REFERENCE_ITEMS, Reference
from lesion.discovery.subject import Subject
from lesion.dissociation.damage import Yardstick
from lesion.dissociation.folds import Folds
from lesion.dissociation.source import Source
from lesion.errors import LesionError
from lesion.masks.sites import Layout
from lesion.masks.state import frozen
from lesion.models.copies import fingerprint
from lesion.results.settings import ALGORITHM
from lesion.runs.folder import digest
from lesion.tasks.pool import Pool
from lesion.tasks.protocol import Task
from lesion.tasks.replay import LayerCache
from lesion.value import Value

_LOADED: dict[str, "Loaded"] = {}
# What a worker keeps of the setups that it has loaded for itself.
_KEPT_BY_A_WORKER = 4


def pool_of(model: nn.Module, tasks: Mapping[str, Task]) -> Pool:
    """In the order of their names, so that the order in which they came changes nothing."""
    with frozen(model):
        return Pool(model, {name: tasks[name] for name in sorted(tasks)})


@dataclass(frozen=True)
class Loaded:
    """The real things."""

    model: nn.Module
    layout: Layout
    pool: Pool
    folds: Folds

    @contextmanager
    def subject(
        self, means: Mapping[str, Tensor] | None = None, barred: Tensor | None = None
    ) -> Iterator[Subject]:
        with frozen(self.model), self._frozen_layers.replaying():
            yield Subject(self.model, self.layout, self.pool, self.balance, means, barred)

    def yardstick(self, intact: np.ndarray) -> Yardstick:
        return Yardstick(self.pool, self.folds, self.balance, intact)

    @cached_property
    def balance(self) -> Balance:
        return Balance.of(self.pool)

    @cached_property
    def reference(self) -> Reference:
        """On as many items of each task. It uses no answers, so all folds can share it."""
        items = self.folds.sample(max(1, REFERENCE_ITEMS // len(self.pool.names)))
        return Reference(self.model, self.layout, self.pool, items)

    @cached_property
    def _frozen_layers(self) -> LayerCache:
        return cache_frozen_layers(self.model, self.layout, self.pool)


class Setup(Value):
    """Checksums of the `weights`, the `sites` and each task's items, and the seed of the folds."""

    algorithm: int = ALGORITHM
    weights: str
    sites: str
    tasks: tuple[tuple[str, str], ...]
    seed: int

    # How a worker gets the real things: from its parent by `token`, or else from `source`.
    token: str = Field(exclude=True)
    source: Source | None = Field(exclude=True)
    layout: Any = Field(exclude=True)

    def load(self, device: torch.device) -> Loaded:
        if self.token not in _LOADED:
            assert self.source is not None
            for token in list(_LOADED)[:-_KEPT_BY_A_WORKER]:
                del _LOADED[token]
            model, tasks = self.source.load(str(device))
            pool = pool_of(model, tasks)
            if (fingerprint(model), _sums(_checksums(pool))) != (self.weights, _sums(self.tasks)):
                raise LesionError("a worker sees other weights or items than the run started with")
            _LOADED[self.token] = Loaded(model, self.layout, pool, Folds.of(pool, self.seed))
        return _LOADED[self.token]


@contextmanager
def set_up(loaded: Loaded, seed: int, source: Source | None) -> Iterator[Setup]:
    """Within the block, trials in this process, and in its forks, find `loaded` at hand."""
    setup = Setup(
        weights=fingerprint(loaded.model),
        sites=digest([(site.name, site.shape) for site in loaded.layout.sites]),
        tasks=_checksums(loaded.pool),
        seed=seed,
        token=uuid.uuid4().hex,
        source=source,
        layout=loaded.layout,
    )
    _LOADED[setup.token] = loaded
    try:
        yield setup
    finally:
        del _LOADED[setup.token]


def _sums(checksums: tuple[tuple[str, str], ...]) -> list[str]:
    """Without the names: items for a transfer go by the task that they are for."""
    return [checksum for _, checksum in checksums]


def _checksums(pool: Pool) -> tuple[tuple[str, str], ...]:
    rows = list(zip(pool.groups, pool.texts, pool.answers, pool.contents, pool.chance, strict=True))
    return tuple(
        (name, digest([rows[item] for item in np.flatnonzero(pool.task == task)]))
        for task, name in enumerate(pool.names)
    )
