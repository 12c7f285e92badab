"""The table of the units that a saved knockout removes."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from lesion.results.lazy import Mask


def unit_table(
    task: str,
    masks: Sequence[Mask],
    best: int,
    ranked: ArrayLike | None = None,
    effects: Mapping[str, ArrayLike] | None = None,
) -> pd.DataFrame:
    """A row for each unit of `masks[best]`.

    `index` counts within the site. An effect is the share of a task's margin that goes with the
    unit, to first order. `chosen` is the share of the replicates that removed it.
    """
    layout = masks[best].layout
    units = np.asarray(masks[best].removed_indices if ranked is None else ranked)
    sites = np.searchsorted(layout.starts, units, "right") - 1
    chosen = [np.isin(units, mask.removed_indices) for mask in masks]
    shares = {
        name: np.asarray(found)[units].astype(float) for name, found in (effects or {}).items()
    }
    return pd.DataFrame(
        {
            "task": task,
            "label": layout.labels(units),
            "site": [layout.sites[site].name for site in sites],
            "index": units - np.take(layout.starts, sites),
            "rank": np.nan if ranked is None else np.arange(1, len(units) + 1),
            "effect": shares.get(task, np.nan),
            "chosen": np.mean(chosen, axis=0),
            **{f"effect on {name}": found for name, found in shares.items()},
        }
    )
