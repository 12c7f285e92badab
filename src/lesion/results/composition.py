"""What `compose` returns."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Literal

import pandas as pd
from pydantic import Field, SkipValidation

from lesion.results.composition_records import Explained, Part
from lesion.results.lazy import Lazy, Mask, open_mask
from lesion.results.ranked import curve_table
from lesion.results.records import CurvePoint
from lesion.results.settings import Settings
from lesion.results.stored import Stored, require_tasks
from lesion.runs.folder import mask_file

FORMAT = 1


class Composition(Stored):
    """Which parts a composite task is built from. Print it for a summary.

    Attributes
    ----------
    composite, parts
        The composite's name, and for each part whether it is used, with the evidence.
    sentence, cautions
        The finding in words, and what weakens it.
    explained
        How much of the composite the used parts account for together. None if none is used.
    baselines, points
        For the composite and each part: the intact model's accuracy, and the points of `curves`.
    masks, rankings
        For each task, its knockout, and its units' flat indices with the best first.
    units, items
        Tables with a row for each unit of a knockout, and for each item with its margins.
    settings, rules, sites, model, provenance, files
        What was run and how it was judged, with a checksum of each file that was saved.

    Examples
    --------
    >>> from lesion import compose
    >>> from lesion.studies.calibration.grouped import grouped_network
    >>> model, tasks, _ = grouped_network([1, 1], "one rule", items=60)
    >>> found = compose(model, tasks["skill 0"], {"decoy": tasks["skill 1"]}, progress=False)
    >>> list(found.curves)
    ['composite', 'decoy']
    """

    format: int = FORMAT
    kind: Literal["composition"] = "composition"
    composite: str
    parts: dict[str, Part]
    explained: Explained | None = None
    points: dict[str, list[CurvePoint]] = Field(default_factory=dict)
    settings: Settings

    masks: SkipValidation[Mapping[str, Mask]] = Field(exclude=True)

    @property
    def curves(self) -> dict[str, pd.DataFrame]:
        """For each task, necessity and sufficiency over size, with intervals and controls."""
        return {name: curve_table([*map(dict, own)]) for name, own in self.points.items()}

    def uses(self, part: str) -> Literal["used", "unused", "unclear"]:
        """Whether the composite uses `part`: "used", "unused" or "unclear"."""
        require_tasks(self.parts, part)
        return self.parts[part].use

    @classmethod
    def _masks_in(cls, folder: Path, content: Mapping[str, Any]) -> dict[str, Any]:
        files = {name: mask_file(name) for name in [content["composite"], *content["parts"]]}
        saved = {n: (folder / f).read_bytes() for n, f in files.items() if f in content["files"]}
        return {"masks": Lazy(saved, open_mask)}

    def _mask_files(self) -> Iterator[tuple[str, Mask]]:
        return ((mask_file(name), mask) for name, mask in self.masks.items())
