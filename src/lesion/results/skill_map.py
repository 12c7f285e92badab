"""What `skill_map` returns."""

import warnings
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field, InstanceOf, SkipValidation

from lesion.errors import LesionWarning
from lesion.results.lazy import Lazy, Mask, open_mask
from lesion.results.map_records import EstimateError, Group, Knockout, MapRelation
from lesion.results.records import RelationName
from lesion.results.settings import MapSettings
from lesion.results.stored import Stored, reporting, require_tasks
from lesion.runs.folder import mask_file

FORMAT = 2
_ESTIMATED = "this relation was only estimated from gradients; `relations` says which were measured"
UNIT_COLUMNS = ("task", "label", "site", "index", "rank", "effect")


class SkillMap(Stored):
    """Which of many skills share their parts. Print it for a summary.

    Attributes
    ----------
    skills, skipped
        The tasks on the map, in the order of its rows, and why each of the others was set aside.
    groups, group_details
        Lists of skills whose knockouts harm each other; a skill that belongs nowhere is in none.
        For each, its `stability`, its shared `units` and whether it is `explained_by_surface`.
    damage
        A square table of each column's loss of margin under each row's knockout.
    cells
        A row for each cell, with its interval, whether it is a `link`, and the number of `items`
        that it was measured on: 0 if it was only estimated.
    relations
        How each pair of skills relates. `relation` looks one up.
    sentence, cautions
        The finding in words, and what weakens it.
    masks, knockouts, units
        Each skill's knockout: as a `Mask`, in figures, and as a table with a row for each unit.
    baselines, above_chance, items
        The intact model's accuracy on each task, the tasks that it can do, and its margins.
    estimate_errors
        How far "small" and "large" estimates were off, where they were measured too.
    surface
        The share of the map's variance that shared words and answers explain, if that can be told.
    rankings
        For each skill, its units' flat indices with the best first.
    settings, rules, sites, model, provenance, files
        What was run and how it was judged, with a checksum of each file that was saved.

    Examples
    --------
    >>> from lesion import skill_map
    >>> from lesion.studies.calibration.grouped import grouped_network
    >>> model, tasks, _ = grouped_network([1, 1], "one rule", items=60)
    >>> skill_map(model, tasks, progress=False).damage.shape
    (2, 2)
    """

    TABLES = ("cells", "units", "items")

    format: int = FORMAT
    kind: Literal["map"] = "map"
    skills: list[str]
    groups: list[list[str]]
    skipped: dict[str, str]
    above_chance: list[str]
    group_details: list[Group]
    knockouts: dict[str, Knockout]
    estimate_errors: dict[str, EstimateError]
    surface: float | None
    relations: list[MapRelation]
    settings: MapSettings

    cells: InstanceOf[pd.DataFrame] = Field(exclude=True)
    masks: SkipValidation[Mapping[str, Mask]] = Field(exclude=True)

    @property
    def damage(self) -> pd.DataFrame:
        return self.square("damage")

    def square(self, column: str) -> pd.DataFrame:
        """A column of `cells`, with a row for each knockout and a column for each task."""
        values = self.cells[column].to_numpy().reshape(len(self.skills), len(self.skills))
        rows, columns = (pd.Index(self.skills, name=name) for name in ("knockout", "task"))
        return pd.DataFrame(values, rows, columns)

    def relation(self, one: str, other: str) -> RelationName:
        """How two tasks relate: "separate", "nested", "overlapping", "shared" or "unclear".

        With a task that was set aside, it is "unclear". It warns if the relation is an estimate.
        """
        require_tasks([*self.skills, *self.skipped], one, other)
        for found in (r for r in self.relations if {one, other} == set(r.tasks)):
            if not found.measured and found.relation != "unclear":
                warnings.warn(_ESTIMATED, LesionWarning, stacklevel=2)
            return found.relation
        return "unclear"

    def command(self, one: str, other: str) -> str:
        """What to type for a full `dissociate` of two tasks: in a shell, or else in Python."""
        require_tasks([*self.skills, *self.skipped], one, other)
        return reporting().dissociating(self, [one, other])

    @classmethod
    def _masks_in(cls, folder: Path, content: Mapping[str, Any]) -> dict[str, Any]:
        saved = {name: (folder / mask_file(name)).read_bytes() for name in content["skills"]}
        return {"masks": Lazy(saved, open_mask)}

    def _mask_files(self) -> Iterator[tuple[str, Mask]]:
        return ((mask_file(name), mask) for name, mask in self.masks.items())
