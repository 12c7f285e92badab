"""What `dissociate` and `compose` say by default, in the few figures that studies keep."""

import time
import warnings
from collections.abc import Mapping
from itertools import combinations
from typing import Literal

import torch
from torch import nn

from lesion.composition.entry import compose
from lesion.errors import LesionWarning
from lesion.experiment.checks import AtChance
from lesion.models.pinned import PinnedModel
from lesion.results.records import Part, RelationName
from lesion.studies.stimuli.skills import skill_items
from lesion.tasks.pairs import Pairs
from lesion.tasks.pool import score
from lesion.tasks.protocol import Task
from lesion.value import Value
from lesion.verdict.entry import dissociate

AT_CHANCE = "at chance"

# A ranking costs about as much as scoring its task's items this many times.
_PASSES_PER_RANKING = 12


class Pair(Value):
    """How two `tasks` were said to relate. Each list has an entry for the knockout of either."""

    tasks: tuple[str, str]
    relation: RelationName | Literal["at chance"]
    dependent: str | None = None
    sizes: tuple[float, ...] = ()
    own_loss: tuple[float, ...] = ()
    crossing: tuple[float, ...] = ()
    likeness: float | None = None


class Parts(Value):
    """Each part of a composite, and the composite's loss without the used ones `together`.

    If the model can't do the composite or a part, there is a `refusal` in their place.
    """

    parts: dict[str, Part] = {}  # noqa: RUF012
    together: float | None = None
    refusal: str | None = None


def pairs_of(model: nn.Module, tasks: Mapping[str, Task], seed: int) -> list[Pair]:
    """Every pair of `tasks`, from one run. A task at chance is left out of it."""
    able = dict(tasks)
    while len(able) > 1:
        try:
            with warnings.catch_warnings(action="ignore", category=LesionWarning):
                result = dissociate(model, able, seed=seed, progress=False)
            break
        except AtChance as refusal:
            del able[refusal.task]

    def pair(one: str, other: str) -> Pair:
        if one not in able or other not in able:
            return Pair(tasks=(one, other), relation="at chance")
        found = next(r for r in result.relations if set(r.tasks) == {one, other})
        first, second = (result.tasks[name].blind for name in (one, other))
        assert first is not None
        assert second is not None
        return Pair(
            tasks=(one, other),
            relation=found.relation,
            dependent=found.dependent,
            sizes=tuple(sum(own.sizes) / len(own.sizes) for own in (first, second)),
            own_loss=(first.margin_loss[one]["mean"], second.margin_loss[other]["mean"]),
            crossing=(first.crossing[other]["mean"], second.crossing[one]["mean"]),
            likeness=first.likeness[other],
        )

    return [pair(*names) for names in combinations(tasks, 2)]


def parts_of(model: nn.Module, composite: Task, parts: Mapping[str, Task], seed: int) -> Parts:
    try:
        with warnings.catch_warnings(action="ignore", category=LesionWarning):
            found = compose(model, composite, parts=parts, seed=seed, progress=False)
    except AtChance as refusal:
        return Parts(refusal=str(refusal))
    return Parts(parts=found.parts, together=found.explained and found.explained.together["mean"])


def seconds_for(model: PinnedModel, device: torch.device, tasks: int, items: int) -> float:
    """For a dry run: the rough time of one run on so many tasks of short prompts."""
    network, tokenizer = model.load(device)
    task, started = Pairs(skill_items("country", 0, 8, 0), tokenizer), time.monotonic()
    score(network, task)
    each = (time.monotonic() - started) / len(task)
    return each * items * tasks * (_PASSES_PER_RANKING + tasks)
