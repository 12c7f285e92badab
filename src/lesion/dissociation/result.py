"""What `dissociate` and `evaluate` return, and how a run folder holds it."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, Self

import pandas as pd
from pydantic import Field, InstanceOf

from lesion.dissociation import records
from lesion.dissociation.settings import Settings
from lesion.dissociation.units import TEXT_COLUMNS, unit_table
from lesion.errors import LesionError, nearest
from lesion.masks.mask import Mask
from lesion.runs.folder import checksum, empty_folder, file_stem, load_result, write_json
from lesion.runs.table import load_table, read_table, write_table
from lesion.value import Value

if TYPE_CHECKING:
    from matplotlib.figure import Figure

FORMAT = 2


class Stored(Value):
    """The content of `result.json`. `Result` explains the fields."""

    format: int
    kind: Literal["dissociation"]
    status: Literal["complete"]
    verdict: records.Verdict
    sentence: str
    reasons: list[str]
    cautions: list[str]
    relations: list[records.Relation] = Field(default_factory=list)
    baselines: dict[str, records.Baseline] = Field(default_factory=dict)
    tasks: dict[str, records.TaskResult]
    ablations: dict[str, records.UnderAblation]
    random_band: list[records.RandomBand]
    overlap: list[records.PairOverlap]
    sites: dict[str, int]
    settings: Settings
    masks_given: bool = False
    model: records.ModelInfo
    provenance: dict[str, Any]
    files: dict[str, str] = Field(default_factory=dict)

    @property
    def names(self) -> list[str]:
        """Every task, with a knockout or without."""
        return list(self.baselines or self.tasks)


class Result(Stored):
    """How the tasks of one run relate, with the evidence. Print it for a summary.

    Attributes
    ----------
    verdict
        "double" if every task can be knocked out while the others survive, "single" if only some
        can, "none" if all run on shared units, and otherwise "inconclusive".
    sentence, reasons, cautions
        The finding in words, what stands in the way of "double", and what weakens the finding.
    relations
        How each pair of tasks relates. `relation` looks one up.
    tasks
        For each task with a knockout: its `damage` and `margin_loss` to every task, its
        `selectivity`, its `controls`, and the `knockout` that was saved.
    baselines
        For each task, the intact model's accuracy.
    seed_masks
        For each task, the knockout of each replicate. `masks` has the saved one.
    units, items
        Tables with a row for each unit of a saved knockout, and for each item with its margins.
    ablations, random_band, overlap
        The verdict under each ablation, the damage of random masks, and the masks' overlap.
    settings, sites, masks_given, model, provenance, files
        What was run, with a checksum of each file that was saved.

    Examples
    --------
    >>> result = Result.load("runs/demo")  # doctest: +SKIP
    >>> result.tasks["subject-verb"].selectivity["low"] > 0.2  # doctest: +SKIP
    True
    """

    seed_masks: dict[str, list[InstanceOf[Mask]]] = Field(exclude=True)
    units: InstanceOf[pd.DataFrame] = Field(exclude=True)
    items: InstanceOf[pd.DataFrame] = Field(exclude=True)

    @property
    def masks(self) -> dict[str, Mask]:
        """For each task, the saved knockout: that of its best replicate."""
        return {name: self.seed_masks[name][t.knockout.best] for name, t in self.tasks.items()}

    @property
    def summary(self) -> dict[str, Any]:
        """The content of `result.json`, as dictionaries."""
        return self.model_dump(mode="json", exclude_unset=True)

    @property
    def figures(self) -> dict[str, Figure]:
        """The report's matplotlib figures by name, drawn afresh each time for you to restyle."""
        from lesion.dissociation.page import page
        from lesion.report.draw import figures_of

        return dict(figures_of(page(self)))

    def relation(self, one: str, other: str) -> records.RelationName:
        """How two tasks relate: "separate", "nested", "overlapping", "shared" or "unclear".

        A run of the first release measured no relations, so there all are "unclear".
        """
        for name in (name for name in (one, other) if name not in self.names):
            raise LesionError(
                f"there is no task {name!r}; the nearest are {nearest(name, self.names)}"
            )
        if one == other:
            raise LesionError(f"a relation needs two tasks, not {one!r} twice")
        found = (r.relation for r in self.relations if {one, other} == set(r.tasks))
        return next(found, "unclear")

    @classmethod
    def load(cls, folder: str | Path) -> Self:
        """Open the run in `folder`, without its model. Runs of every release open."""
        folder = Path(folder).expanduser()
        stored = load_result(Stored, "dissociation", folder)
        masks = {name: _load_masks(folder, name, task) for name, task in stored.tasks.items()}
        items = read_table(folder)
        if stored.format > 1:
            units = load_table(folder / "units.csv", text=TEXT_COLUMNS)
        elif len(items) != sum(sum(task.items.values()) for task in stored.tasks.values()):
            raise LesionError(f"{folder / 'items.csv'} has changed since the run wrote it")
        else:
            tables = (
                unit_table(name, masks[name], task.knockout.best)
                for name, task in stored.tasks.items()
            )
            units = pd.concat(tables, ignore_index=True)
        fields = {name: getattr(stored, name) for name in stored.model_fields_set}
        return cls(**fields, seed_masks=masks, units=units, items=items)

    def save(self, folder: str | Path) -> None:
        """Write the result and its report into `folder`, which must be new or empty."""
        self.written_to(empty_folder(folder))

    def written_to(self, folder: Path) -> Self:
        """Write over what `folder` holds. Returns the result with its files' checksums."""
        from lesion.dissociation.page import write_page

        files = {
            "items.csv": write_table(folder / "items.csv", self.items),
            "units.csv": write_table(folder / "units.csv", self.units),
        }
        for name, masks in self.seed_masks.items():
            for replicate, mask in [(None, self.masks[name]), *enumerate(masks)]:
                files |= write_mask(folder, mask, name, replicate)
        result = self.changed(format=FORMAT, files=files)
        write_json(folder / "result.json", result.summary)
        write_page(folder, result)
        return result

    def __repr__(self) -> str:
        from lesion.dissociation.terminal import as_text

        return as_text(self)

    __str__ = __repr__

    def _repr_html_(self) -> str:
        from lesion.dissociation.page import as_html

        return as_html(self)


def mask_file(task: str, replicate: int | None = None) -> str:
    return f"masks/{file_stem(task)}{'' if replicate is None else f'@{replicate}'}.safetensors"


def write_mask(folder: Path, mask: Mask, task: str, replicate: int | None = None) -> dict[str, str]:
    """Returns the file's entry for a result's `files`."""
    mask.save(folder / (file := mask_file(task, replicate)))
    return {file: checksum(folder / file)}


def _load_masks(folder: Path, name: str, task: records.TaskResult) -> list[Mask]:
    """The first release stored no checksums, but its masks must still match their record."""
    paths = [folder / mask_file(name, replicate) for replicate in (*range(len(task.seeds)), None)]
    *masks, saved = map(Mask.load, paths)
    for path, mask, replicate in zip(paths, masks, task.seeds, strict=False):
        if mask.removed != replicate.size:
            raise LesionError(f"{path} has changed since the run wrote it")
    if saved != masks[task.knockout.best]:
        raise LesionError(f"{paths[-1]} has changed since the run wrote it")
    return masks
