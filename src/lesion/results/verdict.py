"""What `dissociate` and `evaluate` return."""

from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field, SkipValidation, model_validator

from lesion.results import records
from lesion.results.lazy import Lazy, Mask, open_masks
from lesion.results.older_records import RandomBand
from lesion.results.ranked import top
from lesion.results.settings import Settings
from lesion.results.stored import Stored, require_tasks
from lesion.runs.folder import mask_file
from lesion.value import Value

FORMAT = 3


class Place(Value):
    """A site's short name, such as "L9", and the kind of its units."""

    label: str
    unit: str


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
    ablations, overlap
        The verdict under each ablation, and the masks' overlap.
    rankings
        For each task, its units' flat indices with the best first. `tasks[name].mask` cuts it.
    settings, rules, sites, places, masks_given, model, provenance, files
        What was run and how it was judged, with a checksum of each file that was saved.

    Examples
    --------
    >>> from lesion import dissociate
    >>> from lesion.studies.calibration.grouped import grouped_network
    >>> model, tasks, _ = grouped_network([1, 1], "one rule", items=60)
    >>> result = dissociate(model, tasks, progress=False)
    >>> result.tasks["skill 0"].mask(3).removed
    3
    """

    format: int = FORMAT
    kind: Literal["dissociation"] = "dissociation"
    verdict: records.Verdict
    reasons: list[str]
    relations: list[records.Relation] = Field(default_factory=list)
    tasks: dict[str, records.TaskResult]
    ablations: dict[str, records.UnderAblation]
    random_band: list[RandomBand] = Field(default_factory=list)
    overlap: list[records.PairOverlap]
    settings: Settings
    masks_given: bool = False
    places: dict[str, Place] = Field(default_factory=dict)

    seed_masks: SkipValidation[Mapping[str, list[Mask]]] = Field(exclude=True)

    @property
    def names(self) -> list[str]:
        """Every task, with a knockout or without."""
        return list(self.baselines)

    @property
    def masks(self) -> dict[str, Mask]:
        """For each task, the saved knockout: that of its best replicate."""
        return {name: self.seed_masks[name][t.knockout.best] for name, t in self.tasks.items()}

    def relation(self, one: str, other: str) -> records.RelationName:
        """How two tasks relate: "separate", "nested", "overlapping", "shared" or "unclear".

        A pair that the run didn't judge is "unclear".
        """
        require_tasks(self.names, one, other)
        found = (r.relation for r in self.relations if {one, other} == set(r.tasks))
        return next(found, "unclear")

    @model_validator(mode="after")
    def _hand_tasks_their_rankings(self) -> Self:
        for name in self.rankings.keys() & self.tasks.keys():
            task = self.tasks[name]
            cut = partial(_top, self.seed_masks, name, task.knockout.best, self.rankings[name])
            self.tasks[name] = task.model_copy(update={"top": cut})
        return self

    @model_validator(mode="after")
    def _name_the_places(self) -> Self:
        """They are stored, so that a report needn't open a mask."""
        if not self.places:
            layout: Any = next(iter(self.seed_masks.values()))[0].layout
            for site, label in zip(layout.sites, layout.site_labels, strict=True):
                unit = getattr(site, "unit", None) or layout.unit
                self.places[site.name] = Place(label=label, unit=unit)
        return self

    @classmethod
    def _masks_in(cls, folder: Path, content: Mapping[str, Any]) -> dict[str, Any]:
        saved = {
            name: [(folder / mask_file(name, n)).read_bytes() for n in range(len(task["seeds"]))]
            for name, task in content["tasks"].items()
        }
        return {"seed_masks": Lazy(saved, open_masks)}

    def _mask_files(self) -> Iterator[tuple[str, Mask]]:
        for name, saved in self.masks.items():
            yield mask_file(name), saved
            yield from ((mask_file(name, n), mask) for n, mask in enumerate(self.seed_masks[name]))


def _top(
    masks: Mapping[str, list[Mask]], name: str, best: int, ranking: np.ndarray, size: int | float
) -> Mask:
    return top(masks[name][best], ranking, size)
