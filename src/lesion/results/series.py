"""Maps of several checkpoints or models: when each skill appears, and when two come apart."""

from __future__ import annotations

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Literal, Self

from pydantic import Field, InstanceOf

from lesion.errors import LesionError
from lesion.results.skill_map import SkillMap
from lesion.results.stored import Shown
from lesion.runs.folder import (
    as_json,
    checkpoint_folder,
    publish,
)
from lesion.value import Value


class Change(Value):
    """Two `tasks` that were linked at the checkpoint `before` and separate at `after`, or the
    other way round. At any checkpoint between, their relation was unclear. Unless it is
    `measured`, one of the two relations was only estimated."""

    tasks: list[str]
    change: Literal["apart", "together"]
    before: str
    after: str
    measured: bool


class MapSeries(Shown):
    """Several maps of the same tasks, in the order of their `checkpoints`.

    Attributes
    ----------
    maps
        The `SkillMap` of each checkpoint.
    skills
        The tasks that are on any of the maps, in the order of the shared axes.
    appears
        For each task, the first checkpoint at which the model is clearly above chance, or None.
        At the first of all, it may have been there long before.
    changes
        The pairs of `tasks` that came "apart" or "together", `before` and `after` which checkpoint.

    Examples
    --------
    >>> from lesion import skill_map
    >>> from lesion.studies.calibration.grouped import grouped_network
    >>> model, tasks, _ = grouped_network([1, 1], "one rule", items=60)
    >>> found = skill_map(model, tasks, progress=False)
    >>> MapSeries.of({"early": found, "late": found}).appears["skill 0"]
    'early'
    """

    format: int = 1
    kind: Literal["series of maps"] = "series of maps"
    checkpoints: list[str]
    skills: list[str]
    appears: dict[str, str | None]
    changes: list[Change]
    maps: dict[str, InstanceOf[SkillMap]] = Field(exclude=True)

    @classmethod
    def of(cls, maps: Mapping[str, SkillMap]) -> Self:
        """From maps by their checkpoints' names, the earliest first."""
        latest_first = list(maps.values())[::-1]
        skills = dict.fromkeys(name for found in latest_first for name in found.skills)
        tasks = skills | dict.fromkeys(name for found in latest_first for name in found.skipped)
        return cls(
            checkpoints=list(maps),
            skills=list(skills),
            appears={
                name: next((at for at, found in maps.items() if name in found.above_chance), None)
                for name in tasks
            },
            changes=list(_changes(maps)),
            maps=dict(maps),
        )

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open the maps in `folder`, without their models."""
        folder = Path(folder).expanduser()
        content = cls._content(folder)
        if not isinstance(names := content.get("checkpoints"), list):
            raise LesionError(f"{folder / 'result.json'} is damaged")
        return cls.of({name: SkillMap.load(checkpoint_folder(folder, name)) for name in names})

    def write(self, folder: Path) -> Self:
        """Write the overview. Each map has a folder of its own."""
        publish(folder, {"result.json": as_json(self.model_dump(mode="json"))})
        return self

    @property
    def sentence(self) -> str:
        first, times = self.checkpoints[0], list(self.appears.values())
        later = len(times) - times.count(first) - times.count(None)
        apart = sum(change.change == "apart" for change in self.changes)
        estimated = sum(not change.measured for change in self.changes)
        return (
            f"At {first}, {_counted(times.count(first), 'skill', 'exist')} already. After it, "
            f"{_counted(later, 'skill', 'appear')}, {_counted(apart, 'pair', 'come')} apart and "
            f"{_counted(len(self.changes) - apart, 'pair', 'come')} together."
            + f" Of those changes, {estimated:,} rest{'s' * (estimated == 1)} on estimates."
            * bool(estimated)
        )


def _counted(count: int, noun: str, verb: str) -> str:
    return f"{count:,} {noun}s {verb}" if count > 1 else f"{('no', 'one')[count]} {noun} {verb}s"


def _changes(maps: Mapping[str, SkillMap]) -> Iterator[Change]:
    last: dict[frozenset[str], tuple[str, bool, bool]] = {}
    for at, found in maps.items():
        for relation in (r for r in found.relations if r.relation != "unclear"):
            pair, apart = frozenset(relation.tasks), relation.relation == "separate"
            before, was_apart, measured = last.get(pair, (at, apart, True))
            if apart != was_apart:
                change: Literal["apart", "together"] = "apart" if apart else "together"
                yield Change(
                    tasks=relation.tasks,
                    change=change,
                    before=before,
                    after=at,
                    measured=measured and relation.measured,
                )
            last[pair] = (at, apart, relation.measured)
