"""A run's results as a table."""

from pathlib import Path

import pandas as pd

from lesion.runs.folder import read_result


def read_table(folder: str | Path) -> pd.DataFrame:
    """For a study, one row a measurement; for a dissociation, one row an item."""
    result = read_result(Path(folder))
    if result["kind"] == "study":
        return pd.DataFrame(result["table"])
    as_written = dict.fromkeys(["task", "group", "text"], str)
    return pd.read_csv(Path(folder) / "items.csv", converters=as_written)
