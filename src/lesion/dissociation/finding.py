"""The trials that find masks: means, then effects, then blind knockouts, then sparing ones."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import TypeVar

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from lesion.atomic import write_atomically
from lesion.discovery.blind import blind_knockout
from lesion.discovery.effects import Effects
from lesion.discovery.subject import Subject
from lesion.dissociation.damage import Yardstick, selectivity
from lesion.dissociation.folds import ALL_SHARDS, Shards, held_out, other_than
from lesion.dissociation.knockout import Choice, KnockoutSearch
from lesion.dissociation.setup import Setup
from lesion.masks.mask import Mask
from lesion.models.copies import untrained_twin
from lesion.results.settings import Settings, StandIn
from lesion.runs.folder import digest
from lesion.runs.trials import Trial, Workspace
from lesion.value import Value

R = TypeVar("R")

_BARRED = "@barred"


class Counted(Value):
    units: int


class Intact(Value):
    margins: list[float]


class Means(Trial[Counted]):
    """What stands in for removed units. It counts the units that no search may remove."""

    setup: Setup
    ablation: StandIn

    def run(self, workspace: Workspace) -> Counted:
        reference = self.setup.load(workspace.device).reference
        means = (reference.weighted_means() if self.ablation == "mean" else None) or {}
        tensors = {**means, _BARRED: reference.start_units()}
        content = save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()})
        write_atomically(workspace.folder(self) / "means.safetensors", content)
        return Counted(units=int(tensors[_BARRED].sum()))

    @contextmanager
    def subject(self, workspace: Workspace) -> Iterator[Subject]:
        means = load_file(workspace.folder(self) / "means.safetensors")
        barred = means.pop(_BARRED)
        with self.setup.load(workspace.device).subject(means or None, barred) as subject:
            yield subject

    def measures(self) -> list["Measure"]:
        return [Measure(means=self, task=task) for task in range(len(self.setup.tasks))]

    def yardstick(self, workspace: Workspace) -> Yardstick:
        intact = [workspace.result(measure).margins for measure in self.measures()]
        return self.setup.load(workspace.device).yardstick(np.concatenate(intact))


class Measure(Trial[Intact]):
    """Every unit's effect on one task, and the task's intact margins."""

    means: Means
    task: int

    @property
    def label(self) -> str:
        return f"effects on {self.means.setup.tasks[self.task][0]}"

    def run(self, workspace: Workspace) -> Intact:
        folds = self.means.setup.load(workspace.device).folds
        with self.means.subject(workspace) as subject:
            shards = [folds.items(self.task, [shard]) for shard in ALL_SHARDS]
            effects, intact = Effects.measure(subject, shards)
        effects.save(workspace.folder(self) / "effects.safetensors")
        return Intact(margins=intact[folds.items(self.task)].tolist())

    def effects(self, workspace: Workspace) -> Effects:
        return Effects.load(workspace.folder(self) / "effects.safetensors")


class Finds(Trial[R]):
    """A search for one task and replicate. It never sees the shards that are held out."""

    means: Means
    task: int
    replicate: int

    @property
    def label(self) -> str:
        return f"{type(self).__name__.lower()} search {self._name}@{self.replicate}"

    @property
    def seen(self) -> Shards:
        return other_than(held_out(self.replicate))

    def units(self, workspace: Workspace) -> Tensor:
        """What it found, best first."""
        return self._kept(workspace)["units"]

    def mask(self, workspace: Workspace) -> Mask:
        with self.means.subject(workspace) as subject:
            return subject.without(self.units(workspace))

    def _keep(self, workspace: Workspace, units: Tensor, **more: Tensor) -> Counted:
        content = save({name: own.clone() for name, own in {"units": units, **more}.items()})
        write_atomically(workspace.folder(self) / "units.safetensors", content)
        return Counted(units=len(units))

    def _kept(self, workspace: Workspace) -> dict[str, Tensor]:
        return load_file(workspace.folder(self) / "units.safetensors")

    @property
    def _name(self) -> str:
        return self.means.setup.tasks[self.task][0]

    @property
    def _seed(self) -> int:
        return int(digest([self.means.setup.seed, self._name, self.replicate])[:8], 16)


class Blind(Finds[Counted]):
    """Its `units` take the task's margin. The `whole` search goes on until the answers fail."""

    def run(self, workspace: Workspace) -> Counted:
        yardstick = self.means.yardstick(workspace)
        effects = Measure(means=self.means, task=self.task).effects(workspace)
        shares, errors = effects.shares(self.seen), effects.errors(self.seen)
        items = yardstick.folds.items(self.task, self.seen)
        with self.means.subject(workspace) as subject:
            found = blind_knockout(subject, items, yardstick.intact, shares, errors, self._seed)
        return self._keep(workspace, found.core, whole=found.whole)

    def whole(self, workspace: Workspace) -> Tensor:
        return self._kept(workspace)["whole"]


class Sparing(Finds[Choice]):
    """The knockout that the settings ask for. It builds on `Blind` with the same fields."""

    settings: Settings

    @property
    def blind(self) -> Blind:
        return Blind(means=self.means, task=self.task, replicate=self.replicate)

    def run(self, workspace: Workspace) -> Choice:
        yardstick = self.means.yardstick(workspace)
        with self.means.subject(workspace) as subject, workspace.checkpoint(self) as checkpoint:
            search = KnockoutSearch(
                subject, yardstick, self.settings, self.task, self.seen, self._seed, checkpoint
            )
            if self.settings.objective == "keep":
                units, choice = search.keep()
            else:
                effects = [m.effects(workspace) for m in self.means.measures()]
                units, choice = search.knockout(self.blind.whole(workspace), effects)
        self._keep(workspace, units)
        return choice


class Shuffled(Finds[Counted]):
    """A control: the best `size` units for telling apart two tasks that were dealt at random."""

    size: int

    def run(self, workspace: Workspace) -> Counted:
        rng, lead = np.random.default_rng(self._seed), torch.zeros(())
        for measure in self.means.measures():
            halves = np.array_split(rng.permutation(self.seen), 2)
            one, other = (measure.effects(workspace).shares(half.tolist()) for half in halves)
            lead = lead + one - other
        with self.means.subject(workspace) as subject:
            return self._keep(workspace, subject.allowed(lead).topk(self.size).indices)


class Carved(Value):
    selectivity: float


class Untrained(Finds[Carved]):
    """A control: how selective a skill the keep search can carve out of an untrained twin."""

    settings: Settings

    def run(self, workspace: Workspace) -> Carved:
        loaded, yardstick = self.means.setup.load(workspace.device), self.means.yardstick(workspace)
        twin = replace(loaded, model=untrained_twin(loaded.model, self.settings.seed))
        means = twin.reference.weighted_means() if self.means.ablation == "mean" else None
        with twin.subject(means) as subject, workspace.checkpoint(self) as checkpoint:
            units, _ = KnockoutSearch(
                subject, yardstick, self.settings, self.task, self.seen, self._seed, checkpoint
            ).keep()
            tested = yardstick.folds.sample(None, held_out(self.replicate))
            skills = 1 - yardstick.damages(subject.margins(~subject.without(units), tested))
        return Carved(selectivity=float(selectivity(skills, self.task)))
