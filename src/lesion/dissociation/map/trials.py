"""A map's two kinds of trial. No key holds a third task, so adding one leaves the rest valid.

For the same reason each task has means of its own: whichever knockout a task is tested under, the
removed units are held at their means on that task.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Self

import numpy as np
from pydantic import Field
from safetensors.torch import load_file, save
from torch import Tensor

from lesion.atomic import write_atomically
from lesion.discovery.blind import lean_knockout
from lesion.discovery.effects import Effects
from lesion.discovery.reference import Reference
from lesion.discovery.subject import Subject
from lesion.dissociation.folds import SHARDS, other_than
from lesion.dissociation.prepare import why_at_chance
from lesion.dissociation.setup import Loaded, Setup
from lesion.results.settings import MapSettings
from lesion.runs.folder import digest
from lesion.runs.trials import Trial, Workspace
from lesion.value import Value

TESTED = tuple(range(0, SHARDS, 2))
SEARCHED = other_than(TESTED)
ITEMS_FOR_MEANS = 48


class Found(Value):
    """A task's `intact` margins, and why it is `at_chance` or else its knockout's `size`."""

    intact: list[float]
    at_chance: str | None = None
    size: int = 0


class Find(Trial[Found]):
    """Whether the model can do one task, and if so its means, its effects and its knockout."""

    model: str
    name: str
    checksum: str
    settings: MapSettings

    setup: Setup = Field(exclude=True)
    task: int = Field(exclude=True)

    @classmethod
    def each(cls, setup: Setup, settings: MapSettings) -> list[Self]:
        model = digest(setup.model_dump(exclude={"tasks"}))
        return [
            cls(model=model, name=name, checksum=items, settings=settings, setup=setup, task=task)
            for task, (name, items) in enumerate(setup.tasks)
        ]

    @property
    def label(self) -> str:
        return f"the search for {self.name}"

    def items(self, loaded: Loaded) -> np.ndarray:
        return loaded.folds.sample(self.settings.items, tasks=[self.task])

    def tested(self, loaded: Loaded) -> np.ndarray:
        """The items that no search sees, in the random order in which cells use them."""
        items = self.items(loaded)
        held_out = items[np.isin(loaded.folds.shard[items], TESTED)]
        return np.random.default_rng(self._seed).permutation(held_out)

    def run(self, workspace: Workspace) -> Found:
        loaded = self.setup.load(workspace.device)
        items, tested = self.items(loaded), self.tested(loaded)
        searched = np.setdiff1d(items, tested)
        with loaded.subject():
            intact = loaded.pool.score(loaded.model, tested)
            # If half of the items show the skill, the effects give the other margins for nothing.
            if why_at_chance(loaded.balance, loaded.folds, tested, intact):
                intact[searched] = loaded.pool.score(loaded.model, searched)[searched]
                if why := why_at_chance(loaded.balance, loaded.folds, items, intact):
                    return Found(intact=intact[items].tolist(), at_chance=why)

        few = np.random.default_rng(self._seed).permutation(searched)[:ITEMS_FOR_MEANS]
        reference = Reference(loaded.model, loaded.layout, loaded.pool, few)
        means = reference.means() if self.settings.ablation == "mean" else None
        with loaded.subject(means, reference.start_units()) as subject:
            shards = [items[loaded.folds.shard[items] == shard] for shard in SEARCHED]
            effects, margins = Effects.measure(subject, shards)
            intact[searched] = margins[searched]
            shares, errors = effects.shares(), effects.errors(range(len(shards)))
            units = lean_knockout(subject, searched, intact, shares, errors, self._seed)
        for name, tensors in {
            "means": means or {},
            "effects": {"shares": shares},
            "units": {"units": units},
        }.items():
            content = save({key: tensor.cpu().contiguous() for key, tensor in tensors.items()})
            write_atomically(self._file(workspace, name), content)
        return Found(intact=intact[items].tolist(), size=len(units))

    def units(self, workspace: Workspace) -> Tensor:
        """The knockout, best unit first."""
        return load_file(self._file(workspace, "units"))["units"]

    def shares(self, workspace: Workspace) -> Tensor:
        """The share of the task's margin that goes with each unit, to first order."""
        return load_file(self._file(workspace, "effects"))["shares"]

    @contextmanager
    def subject(self, workspace: Workspace) -> Iterator[Subject]:
        means = load_file(self._file(workspace, "means"))
        with self.setup.load(workspace.device).subject(means or None) as subject:
            yield subject

    def _file(self, workspace: Workspace, name: str) -> Path:
        return workspace.folder(self) / f"{name}.safetensors"

    @property
    def _seed(self) -> int:
        return int(digest([self.settings.seed, self.name])[:8], 16)


class Look(Trial[list[float]]):
    """The margins of a stretch of one task's tested items, under any task's knockout."""

    knockout: Find
    task: Find
    start: int
    stop: int | None

    @property
    def label(self) -> str:
        return f"the test of {self.task.name} without {self.knockout.name}"

    def run(self, workspace: Workspace) -> list[float]:
        items = self.task.tested(self.task.setup.load(workspace.device))[self.start : self.stop]
        with self.task.subject(workspace) as subject:
            mask = subject.without(self.knockout.units(workspace))
            return subject.margins(mask, items)[items].tolist()
