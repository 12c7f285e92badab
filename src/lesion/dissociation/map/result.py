"""What `skill_map` returns, and how a run folder holds it."""

from __future__ import annotations

from pathlib import Path
from typing import Any, Literal, Self

import pandas as pd
from matplotlib.figure import Figure
from pydantic import Field, InstanceOf

from lesion.dissociation import records
from lesion.dissociation.map.commands import dissociating
from lesion.dissociation.map.records import EstimateError, Group, Knockout, MapRelation
from lesion.dissociation.map.settings import MapSettings
from lesion.dissociation.result import mask_file, write_mask
from lesion.errors import LesionError, nearest
from lesion.masks.mask import Mask
from lesion.runs.folder import empty_folder, load_result, write_json
from lesion.runs.table import load_table, write_table
from lesion.value import Value

FORMAT = 1
UNIT_COLUMNS = ("task", "label", "site", "index", "rank", "effect")

_TABLES = ("cells", "units", "items")
_TEXT_COLUMNS = ("knockout", "task", "label", "site", "split", "group", "text")


class StoredMap(Value):
    """The content of `result.json`. `SkillMap` explains the fields."""

    format: int
    kind: Literal["map"]
    status: Literal["complete"]
    sentence: str
    cautions: list[str]
    skills: list[str]
    groups: list[list[str]]
    skipped: dict[str, str]
    above_chance: list[str]
    group_details: list[Group]
    knockouts: dict[str, Knockout]
    baselines: dict[str, records.Baseline]
    estimate_errors: dict[str, EstimateError]
    surface: float | None
    relations: list[MapRelation]
    sites: dict[str, int]
    settings: MapSettings
    model: records.ModelInfo
    provenance: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)


class SkillMap(StoredMap):
    """Which of many skills share their parts. Print it for a summary.

    Attributes
    ----------
    skills, skipped
        The tasks on the map, in the order of its rows, and why each of the others was set aside.
    groups, group_details
        Lists of skills whose knockouts damage each other; a skill that belongs nowhere is in none.
        For each, its `stability`, its shared `units` and whether it is `explained_by_surface`.
    damage
        A square table: the share of a column's margin that a row's knockout takes.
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
    settings, sites, model, provenance, files
        What was run, with a checksum of each file that was saved.
    summary
        The content of `result.json`, as dictionaries.

    Examples
    --------
    >>> found = SkillMap.load("runs/map")  # doctest: +SKIP
    >>> found.damage.loc["is-are", "was-were"] > 0.5  # doctest: +SKIP
    True
    """

    cells: InstanceOf[pd.DataFrame] = Field(exclude=True)
    units: InstanceOf[pd.DataFrame] = Field(exclude=True)
    items: InstanceOf[pd.DataFrame] = Field(exclude=True)
    masks: dict[str, InstanceOf[Mask]] = Field(exclude=True)

    @property
    def damage(self) -> pd.DataFrame:
        return self.square("damage")

    @property
    def summary(self) -> dict[str, Any]:
        return self.model_dump(mode="json")

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's matplotlib figures by name, drawn afresh each time for you to restyle."""
        from lesion.dissociation.map.page import page
        from lesion.report.draw import figures_of

        return dict(figures_of(page(self)))

    def square(self, column: str) -> pd.DataFrame:
        """A column of `cells`, with a row for each knockout and a column for each task."""
        values = self.cells[column].to_numpy().reshape(len(self.skills), len(self.skills))
        rows, columns = (pd.Index(self.skills, name=name) for name in ("knockout", "task"))
        return pd.DataFrame(values, rows, columns)

    def relation(self, one: str, other: str) -> records.RelationName:
        """How two tasks relate: "separate", "nested", "shared" or "unclear".

        A map looks for no knockouts that spare, so its "shared" includes what `dissociate` would
        call "overlapping". With a task that was set aside, it is "unclear".
        """
        self._require_pair(one, other)
        found = (r.relation for r in self.relations if {one, other} == set(r.tasks))
        return next(found, "unclear")

    def command(self, one: str, other: str) -> str:
        """What to type for a full `dissociate` of two tasks: in a shell, or else in Python."""
        self._require_pair(one, other)
        return dissociating([one, other], self.settings, self.provenance)

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open the map in `folder`, without its model."""
        folder = Path(folder).expanduser()
        stored = load_result(StoredMap, "map", folder)
        return cls(
            **dict(stored),
            **{name: load_table(folder / f"{name}.csv", text=_TEXT_COLUMNS) for name in _TABLES},
            masks={name: Mask.load(folder / mask_file(name)) for name in stored.skills},
        )

    def save(self, folder: str | Path) -> None:
        """Write the map and its report into `folder`, which must be new or empty."""
        self.written_to(empty_folder(folder))

    def written_to(self, folder: Path) -> Self:
        """Write over what `folder` holds. Returns the map with its files' checksums."""
        from lesion.dissociation.map.page import write_page

        files = {f"{n}.csv": write_table(folder / f"{n}.csv", getattr(self, n)) for n in _TABLES}
        for name, mask in self.masks.items():
            files |= write_mask(folder, mask, name)
        result = self.changed(files=files)
        write_json(folder / "result.json", result.summary)
        write_page(folder, result)
        return result

    def _require_pair(self, one: str, other: str) -> None:
        names = [*self.skills, *self.skipped]
        for name in (name for name in (one, other) if name not in names):
            raise LesionError(f"there is no task {name!r}; the nearest are {nearest(name, names)}")
        if one == other:
            raise LesionError(f"a pair needs two tasks, not {one!r} twice")

    def __repr__(self) -> str:
        from lesion.dissociation.map.wording import as_text

        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from lesion.dissociation.map.page import page
        from lesion.report.page import render

        return render(page(self), whole=False)
