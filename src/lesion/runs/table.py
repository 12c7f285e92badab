"""A run's results as a table."""

from pathlib import Path

import pandas as pd

from lesion.runs.folder import read_result


def read_table(folder: str | Path) -> pd.DataFrame:
    """For a study, one row a measurement; for the other commands, the items."""
    result = read_result(Path(folder))
    if result["kind"] not in ("dissociation", "gauge"):
        return pd.DataFrame(result["table"])
    as_written = dict.fromkeys(["task", "group", "text", "layer"], str)
    return pd.read_csv(Path(folder) / "items.csv", converters=as_written)
