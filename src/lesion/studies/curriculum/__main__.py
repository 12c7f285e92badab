"""Keep runs of the `paper` or `workstation` preset in one table, and draw the docs' figure."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import torch

from lesion.errors import LesionError
from lesion.runs.trials import Workspace
from lesion.studies.curriculum.figure import overview
from lesion.studies.curriculum.plan import Plan
from lesion.studies.curriculum.study import CURRICULUM
from lesion.studies.curriculum.summary import findings
from lesion.studies.curriculum.table import Row, measure, read_rows, second_phases, write_rows
from lesion.studies.curriculum.trials import Both
from lesion.studies.docs_table import command, stored_run

# These choose which runs there are and how long each is watched, and not how one goes.
_MAY_DIFFER = {
    *("seeds", "dense_seeds", "first_seed", "stack", "seed_by_seed", "verdict_items"),
    *("wirings", "sparsities", "extra_wirings", "frozen_wirings", "extra_seeds"),
    *("first_steps", "second_steps", "stop_at", "check_every", "compiled", "bfloat16"),
}


def main(arguments: Sequence[str] | None = None) -> None:
    command("curriculum", _updated, overview, findings, arguments)


def _updated(path: Path, folders: Sequence[Path]) -> pd.DataFrame:
    """A run that the table holds already is replaced, so that none counts twice."""
    if folders:
        rows = read_rows(path) if path.exists() else []
        rows += [row for folder in folders for row in _rows_so_far(folder)]
        write_rows(path, {(row.seed, row.condition): row for row in rows}.values())
    if (table := second_phases(read_rows(path))).empty:
        raise LesionError("no run has a check of its second phase yet")
    return table


def _rows_so_far(folder: Path) -> list[Row]:
    """Stopped runs are included, since those that escape are the first to end."""
    settings, results = stored_run(folder, CURRICULUM)
    for name, value in CURRICULUM.presets["workstation"]:
        if name not in _MAY_DIFFER and (own := getattr(settings, name)) != value:
            raise LesionError(f"{folder} has {name} {own}, and the table's runs have {value}")
    plan, workspace = Plan(settings, results), Workspace(folder, torch.device("cpu"))
    unfinished = plan.seeds_in_training
    for trial in plan.trials:
        if trial not in results and isinstance(trial, Both) and (curves := trial.so_far(workspace)):
            results[trial] = curves
    runs = Plan(settings, results).runs
    return [measure(run).changed(seed_finished=run.seed not in unfinished) for run in runs]


if __name__ == "__main__":
    main()
