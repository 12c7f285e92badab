"""What a map is asked to do, and the checks that it passes before the long work."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Self

import numpy as np
from torch import nn

from lesion.discovery.ablations import ablations_for
from lesion.dissociation import prepare
from lesion.dissociation.folds import MIN_GROUPS, Folds
from lesion.dissociation.preference import answers_lie_one_way
from lesion.dissociation.setup import Loaded, Setup, pool_of, set_up
from lesion.dissociation.source import Source
from lesion.errors import LesionError
from lesion.masks.locate import NamedSites, Patterns
from lesion.masks.state import frozen
from lesion.progress import track
from lesion.results.settings import MAX_SKILLS, MapSettings
from lesion.runs.compute import Compute
from lesion.runs.workers import home_device
from lesion.tasks.protocol import Task

_ITEMS_FOR_CHECKS = 3
# Raise it whenever equal trials would give other results, so that no run resumes across that.
MAP_ALGORITHM = 1


@dataclass(frozen=True)
class Checked:
    """`setup` has the tasks that weren't `skipped`, and `sample` a few of their intact margins."""

    setup: Setup
    settings: MapSettings
    skipped: dict[str, str]
    one_way: set[str]
    sample: np.ndarray
    notes: list[str]

    @property
    def identity(self) -> dict[str, object]:
        """The tasks are no part of it, so they can be added to a finished map."""
        return {
            "kind": f"map {MAP_ALGORITHM}",
            **self.setup.model_dump(include={"algorithm", "weights"}),
            "settings": self.settings.model_dump(mode="json"),
        }


@dataclass(frozen=True)
class MapJob:
    """The arguments of `skill_map`. Only a `source` lets other processes help."""

    model: nn.Module
    tasks: Mapping[str, Task]
    settings: MapSettings
    include: Patterns | None = None
    sites: NamedSites | None = None
    source: Source | None = None

    @classmethod
    def named(
        cls,
        source: Source,
        settings: MapSettings,
        compute: Compute,
        include: Patterns | None = None,
        sites: NamedSites | None = None,
    ) -> Self:
        """Load what the command line names."""
        model, tasks = source.load(str(home_device(compute)))
        return cls(model, tasks, settings, include, sites, source.anchored())

    @contextmanager
    def checked(self, progress: bool = True) -> Iterator[Checked]:
        """Everything that can go wrong before the long work does so here."""
        model, settings = self.model, self.settings
        prepare.require_task_names(self.tasks, MAX_SKILLS)
        if settings.items < MIN_GROUPS:
            raise LesionError(f"a map needs {MIN_GROUPS} items a task or more, and better 200")
        skipped, one_way = self._screened("checking tasks" if progress else None)
        pool = pool_of(model, {n: task for n, task in self.tasks.items() if n not in skipped})
        prepare.require_writable(pool)
        folds = Folds.of(pool, settings.seed)
        with frozen(model):
            layout, notes = prepare.sites_to_search(
                model, pool, folds, settings.unit, self.include, self.sites, _ITEMS_FOR_CHECKS
            )
            # Without a checksum of the items, only their margins can show that they have changed.
            hashed = [pool.contents[item] is not None for item in np.flatnonzero(pool.row == 0)]
            shown = [
                folds.sample(_ITEMS_FOR_CHECKS if known else settings.items, tasks=[task])
                for task, known in enumerate(hashed)
            ]
            sample = pool.score(model, np.concatenate(shown))
        if settings.ablation not in ablations_for(layout):
            settings = settings.changed(ablation="zero")
        source = self.source and self.source.changed(left_out=tuple(skipped))
        with set_up(Loaded(model, layout, pool, folds), settings.seed, source) as setup:
            yield Checked(setup, settings, skipped, one_way, sample, notes)

    def _screened(self, label: str | None) -> tuple[dict[str, str], set[str]]:
        """Why some tasks can't be put to the model at all, and whose answers lie one way."""
        skipped, one_way = {}, set()
        for name in track(sorted(self.tasks), label):
            try:
                alone = pool_of(self.model, {name: self.tasks[name]})
                Folds.of(alone, self.settings.seed)
            except LesionError as error:
                skipped[name] = str(error)
                continue
            if answers_lie_one_way(alone, 0):
                one_way.add(name)
        if len(skipped) == len(self.tasks):
            raise LesionError(f"no task can be used. The first: {next(iter(skipped.values()))}")
        return skipped, one_way
