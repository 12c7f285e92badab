"""One row for each run, and a file of such rows that grows from run to run."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd

from lesion.atomic import write_atomically
from lesion.errors import LesionError
from lesion.results.records import RelationName, Verdict
from lesion.studies.curriculum.arithmetic import WiringName
from lesion.studies.curriculum.plan import LEARNED, Run
from lesion.value import Value

_PARTIAL = 0.5
# A run is on the plateau while its accuracy on products lies in this range.
_PLATEAU = (0.3, _PARTIAL)


class Row(Value):
    """The fields from `grokking_step` on are None for a run that never grokked addition.

    `seed_finished` is False if this or another run of the seed was stopped, or had yet to start.
    """

    condition: str
    wiring: WiringName
    sparsity: float
    frozen: bool
    seed: int
    seed_finished: bool = True
    second_singular_value: float
    margin: float
    isolated_per_block: float
    grokking_step: int | None = None
    ceiling: float | None = None
    escaped: bool | None = None
    partial: bool | None = None
    steps_to_escape_or_end: int | None = None
    mirror_trained: float | None = None
    mirror_unseen: float | None = None
    selectivity_addition: float | None = None
    selectivity_multiplication: float | None = None
    verdict: Verdict | None = None
    relation: RelationName | None = None


def measure(run: Run) -> Row:
    """A loss spike only lowers accuracy, so the ceiling is the highest at any check."""
    row = Row(
        condition=run.condition,
        wiring=run.network.wiring,
        sparsity=run.network.sparsity,
        frozen=run.frozen,
        seed=run.seed,
        **dict(run.graph),
    )
    if run.second is None:
        return row
    accuracy = np.array(run.second.multiplication)
    ceiling, learned = float(accuracy.max()), accuracy >= LEARNED
    row = row.changed(
        grokking_step=run.first.step[-1],
        ceiling=ceiling,
        escaped=ceiling >= LEARNED,
        partial=_PARTIAL <= ceiling < LEARNED,
        steps_to_escape_or_end=run.second.step[learned.argmax() if learned.any() else -1],
    )
    on_plateau = (_PLATEAU[0] <= accuracy) & (accuracy < _PLATEAU[1])
    if on_plateau.any():
        row = row.changed(
            mirror_trained=np.median(np.compress(on_plateau, run.second.mirror_trained)),
            mirror_unseen=np.median(np.compress(on_plateau, run.second.mirror_unseen)),
        )
    if (found := run.separation) is None:
        return row
    return row.changed(
        verdict=found.verdict,
        relation=found.relation,
        selectivity_addition=found.selectivity["addition"],
        selectivity_multiplication=found.selectivity["multiplication"],
    )


def second_phases(rows: Iterable[Row]) -> pd.DataFrame:
    """The rows of the runs that grokked addition, and so had a second phase."""
    grokked = [dict(row) for row in rows if row.ceiling is not None]
    return pd.DataFrame(grokked, columns=list(Row.model_fields))


def by_condition(table: pd.DataFrame) -> list[tuple[str, pd.DataFrame]]:
    return list(table.sort_values("frozen", kind="stable").groupby("condition", sort=False))


def escape_times(table: pd.DataFrame) -> tuple[pd.Series, pd.Series]:
    """Each run's last step on record, and whether it escaped there or is censored."""
    return table["steps_to_escape_or_end"], table["escaped"]


def write_rows(path: Path, rows: Iterable[Row]) -> None:
    text = io.StringIO()
    writer = csv.writer(text, lineterminator="\n")
    writer.writerow(Row.model_fields)
    for row in rows:
        writer.writerow(round(cell, 4) if isinstance(cell, float) else cell for _, cell in row)
    write_atomically(path, text.getvalue())


def read_rows(path: Path) -> list[Row]:
    try:
        lines = csv.DictReader(path.read_text("utf-8-sig").splitlines())
        if lines.fieldnames != list(Row.model_fields):
            raise ValueError("other columns")
        return [Row.model_validate({k: cell or None for k, cell in ln.items()}) for ln in lines]
    except ValueError as error:
        raise LesionError(f"{path} is not a table of curriculum runs") from error
