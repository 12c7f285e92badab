"""The trials that score a mask. They know nothing of where it came from."""

import hashlib
from contextlib import AbstractContextManager
from typing import Any, Literal, Self

import numpy as np
from pydantic import Field

from lesion.discovery.ablations import resampled
from lesion.dissociation.collateral import collateral
from lesion.dissociation.folds import ALL_SHARDS, Shards
from lesion.dissociation.setup import Loaded, Setup
from lesion.masks.apply import masked, reinitialised
from lesion.masks.mask import Mask
from lesion.results.records import Collateral
from lesion.runs.trials import Trial, Workspace
from lesion.value import Value


class Carried(Value):
    """A mask in a trial's fields. Equal masks give equal keys, so none is scored twice."""

    checksum: str
    mask: Any = Field(exclude=True)

    @classmethod
    def of(cls, mask: Mask) -> Self:
        content = hashlib.sha256(mask.removed_indices.numpy().tobytes())
        for site, mean in (mask.means or {}).items():
            content.update(site.encode() + mean.numpy().tobytes())
        return cls(checksum=content.hexdigest(), mask=mask)


class Margins(Value):
    items: list[int]
    margins: list[float]

    def over(self, size: int) -> np.ndarray:
        """Under the numbering of a pool of `size` items, with NaN for the others."""
        margins = np.full(size, np.nan)
        margins[self.items] = self.margins
        return margins


class Score(Trial[Margins]):
    """The margins under a mask: on `shards`, of up to `each` items of `task` or of every task."""

    setup: Setup
    removed: Carried
    shards: Shards = ALL_SHARDS
    each: int | None = None
    task: int | None = None
    redraw: Literal["resample", "reinitialise"] | None = None

    def run(self, workspace: Workspace) -> Margins:
        loaded = self.setup.load(workspace.device)
        tasks = None if self.task is None else [self.task]
        items = loaded.folds.sample(self.each, self.shards, tasks)
        with loaded.subject(), self._applied(loaded):
            margins = loaded.pool.score(loaded.model, items)
        return Margins(items=items.tolist(), margins=margins[items].tolist())

    def _applied(self, loaded: Loaded) -> AbstractContextManager[Any]:
        mask, seed = self.removed.mask, self.setup.seed
        if self.redraw == "resample":
            return resampled(loaded.model, mask, loaded.reference, seed)
        if self.redraw == "reinitialise":
            return reinitialised(loaded.model, mask, seed)
        return masked(loaded.model, mask)


class GeneralLoss(Trial[Collateral]):
    """`checksum` stands for `general` in the key."""

    setup: Setup
    removed: Carried
    checksum: str
    general: Any = Field(exclude=True)

    def run(self, workspace: Workspace) -> Collateral:
        model = self.setup.load(workspace.device).model
        return Collateral(**collateral(model, self.removed.mask, self.general, self.setup.seed))
