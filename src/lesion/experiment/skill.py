"""A skill is one task, put to one model and dealt into folds. Trials find it by its `SkillKey`."""

import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import nn

from lesion.cache import keep_last
from lesion.draws import draws
from lesion.errors import LesionError
from lesion.experiment.procedure import PROCEDURE
from lesion.items.endings import by_ending
from lesion.items.files import ItemFile
from lesion.models.copies import fingerprint
from lesion.models.hub import ModelSpec
from lesion.results.settings import ALGORITHM
from lesion.runs.folder import digest
from lesion.scoring.balance import Balance
from lesion.scoring.choices import Choices
from lesion.scoring.pool import Pool
from lesion.scoring.protocol import Task
from lesion.scoring.tasks import make_task
from lesion.scoring.twins import TextTwins, Twins, is_plain, twins_of
from lesion.units.sites import Layout
from lesion.units.state import frozen
from lesion.value import Value

# Wordings are held out in at most so many classes, since each keeps its own effects.
_WORDING_CLASSES = 3

_AT_HAND: dict[str, "Skill"] = {}


class Dealing(Value):
    """How a task's items are dealt: into so many `folds`, from at most `most` of them."""

    folds: int
    seed: int
    most: int | None = None


class Skill(Pool):
    """The pool of one `task`.

    Attributes
    ----------
    group, fold, wording
        Numbers for each item. A group's fold depends on its name and the seed alone, so it is the
        same in every task, and no units are tested on a group that helped to find them.
    rows
        The items in use, in the random order in which they are looked at.
    """

    def __init__(self, model: nn.Module, name: str, task: Task, dealing: Dealing) -> None:
        with frozen(model):
            super().__init__(model, {name: task})
        self.model, self.name, self.dealing = model, name, dealing
        groups, self.group = np.unique(self._merged_groups(), return_inverse=True)
        folds = [int(digest([dealing.seed, own]), 16) % dealing.folds for own in groups.tolist()]
        self.fold = np.array(folds)[self.group]
        self.wording = np.unique(list(map(str, self.column("wordings"))), return_inverse=True)[1]
        self.rows = draws("order", dealing.seed).permutation(len(self))[: dealing.most]

    def require_groups(self) -> None:
        if (count := self.count_groups(self.rows)) < PROCEDURE.least_groups:
            raise LesionError(
                f"task {self.name!r} has too few items for an interval: {len(self.rows)} items in "
                f"{count} independent groups, and at least {PROCEDURE.least_groups} groups are "
                "needed (items that are equal, or share a group, a prompt or an input, count as "
                "one). Aim for 200 or more"
            )

    def count_groups(self, rows: np.ndarray) -> int:
        return len(np.unique(self.group[rows]))

    @property
    def wording_class(self) -> np.ndarray:
        return self.wording % _WORDING_CLASSES

    @cached_property
    def balance(self) -> Balance:
        return Balance.of(self)

    @cached_property
    def twins(self) -> Twins | None:
        return self.twins_also_for(())

    def twins_also_for(self, others: Iterable[int]) -> Twins | None:
        """For the items that cells can use, and for some `others`.

        A twin comes from the item's own fold, so that a search reads no test item.
        """
        blocks = list(zip(self.fold.tolist(), self.wording.tolist(), strict=True))
        rows = [*sorted(self.rows[: PROCEDURE.most_items].tolist()), *others]
        return twins_of(self.model, self.tasks[0], blocks, self.dealing.seed, rows)

    @cached_property
    def checksum(self) -> str:
        items = getattr(self.tasks[0], "items", ())
        given = [(item.twin, item.wording) for item in items if hasattr(item, "twin")]
        columns = self.groups, self.texts, self.answers, self.contents, self.chance.tolist()
        return digest([*columns, self.wording.tolist(), given])

    @cached_property
    def by_endings(self) -> "Endings | None":
        """None unless most of its items are whole sentences that end alike."""
        if not is_plain(task := self.tasks[0], Choices):
            return None
        halved = list(map(by_ending, task.items))
        usable = np.array([item is not None for item in halved])
        if 2 * usable[self.rows].sum() < len(self.rows):
            return None
        # The others keep their places, so that an item has the same number either way.
        items = [new or old for new, old in zip(halved, task.items, strict=True)]
        return Endings(self, task.with_items(items, join=""), usable)

    def against(self, part: str, name: str) -> "Skill":
        """The same items and twins, with only the answer in which that `part` is wrong."""
        task, twins = self.tasks[0], self.twins
        assert isinstance(task, Choices)
        openings = twins.openings if isinstance(twins, TextTwins) else [None] * len(task)
        items = [
            replace(
                item,
                prompts=item.prompts[:1] * (item.rights + 1),
                answers=(*item.answers[: item.rights], dict(item.part_errors)[part]),
                names=(*item.names[: item.rights], f"bad_{part}"),
                twin=twin,
            )
            for item, twin in zip(task.items, openings, strict=True)
        ]
        skill = Skill(self.model, name, task.with_items(items), self.dealing)
        if twins and skill.twins:  # Its items bring their twins, so it can't know who lent them.
            skill.twins.donors = twins.donors
        return skill

    def _merged_groups(self) -> list[str]:
        """Copies of an item take one copy's group, or they would pass for independent evidence."""
        pairs = list(zip(self.contents, self.groups, strict=True))
        first = dict(sorted(pairs, key=lambda pair: pair[1], reverse=True))
        return [first[content] if content else group for content, group in pairs]


class Endings(Skill):
    """Whole sentences, scored only on the ending that each two share. So many have none, and are
    `left_out`."""

    def __init__(self, whole: Skill, task: Choices, usable: np.ndarray) -> None:
        super().__init__(whole.model, whole.name, task, whole.dealing)
        self.rows = whole.rows[usable[whole.rows]]
        self.left_out = len(whole.rows) - len(self.rows)


class Origin(Value):
    """Where a worker finds a task: under `name` in a file, perhaps `against` one part's errors."""

    model: ModelSpec
    file: ItemFile
    name: str
    against: str | None = None


class SkillKey(Value):
    """What a trial holds in place of a skill: checksums of the `weights`, `sites` and `items`.

    The `name` counts too, since two tasks may read different outputs for the same items.
    """

    name: str
    algorithm: int = ALGORITHM
    weights: str
    sites: str
    items: str
    dealing: Dealing
    # How a process gets the skill: from its parent by `token`, or else from `origin`. Both give the
    # items as written, which it may then have to take `by_endings`.
    token: str = Field(exclude=True)
    origin: Origin | None = Field(exclude=True)
    by_endings: bool = Field(default=False, exclude=True)
    layout: Any = Field(exclude=True)

    def load(self, device: torch.device) -> Skill:
        skill = _AT_HAND.get(self.token)
        return self.scored(skill) if skill else _loaded_by_a_worker(self, str(device))

    def scored(self, written: Skill) -> Skill:
        """The skill that is meant, from the one that was `written`."""
        return (self.by_endings and written.by_endings) or written


@contextmanager
def at_hand(
    skill: Skill, layout: Layout, weights: str, origin: Origin | None
) -> Iterator[SkillKey]:
    """Within the block, trials in this process, and in its forks, find `skill` without loading."""
    key = SkillKey(
        name=skill.name,
        weights=weights,
        sites=sites_checksum(layout),
        items=skill.checksum,
        dealing=skill.dealing,
        token=uuid.uuid4().hex,
        origin=origin,
        layout=layout,
    )
    _AT_HAND[key.token] = skill
    try:
        yield key
    finally:
        del _AT_HAND[key.token]


def sites_checksum(layout: Layout) -> str:
    return digest([(site.name, site.shape) for site in layout.sites])


@keep_last
def _loaded_by_a_worker(key: SkillKey, device: str) -> Skill:
    origin = key.origin
    assert origin is not None
    model, processor = _checked_model(origin.model, key.weights, device)
    rows = origin.file.read(quiet=True)[origin.name]
    task = make_task(rows, origin.file.options, model, processor)
    skill = Skill(model, key.name, task, key.dealing)
    skill = key.scored(skill if origin.against is None else skill.against(origin.against, key.name))
    if skill.checksum != key.items:
        raise LesionError(f"a worker sees other items of {origin.name!r} than the run started with")
    return skill


@keep_last
def _checked_model(spec: ModelSpec, weights: str, device: str) -> tuple[nn.Module, Any]:
    model, processor = spec.load(device)
    if fingerprint(model) != weights:
        raise LesionError("a worker sees other weights than the run started with")
    return model, processor
