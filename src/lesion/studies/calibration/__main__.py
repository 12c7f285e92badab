"""Keep runs of the calibration in one table, and give the docs' figure and rates from that."""

from collections.abc import Sequence

import pandas as pd

from lesion.errors import LesionError
from lesion.report.figures import GroupedBars
from lesion.report.page import Section
from lesion.studies.calibration import known, rates
from lesion.studies.calibration.study import CALIBRATION
from lesion.studies.docs_table import command, table_of


def main(arguments: Sequence[str] | None = None) -> None:
    command("calibration", table_of(CALIBRATION), _figure, _findings, arguments)


def _rows_with(column: str, table: pd.DataFrame) -> pd.DataFrame:
    return table.dropna(subset=column).reset_index(drop=True) if column in table else table[:0]


def _figure(table: pd.DataFrame) -> GroupedBars:
    if "truth" not in table:
        raise LesionError("the figure needs a run with real skills, planted ones or composites")
    return known.figure(_rows_with("truth", table))


def _findings(table: pd.DataFrame) -> list[Section]:
    networks = _rows_with("family", table)
    sections = known.findings(_rows_with("truth", table))
    return sections + (rates.findings(networks) if len(networks) else [])


if __name__ == "__main__":
    main()
