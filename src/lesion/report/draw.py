"""Write a run folder's report."""

from pathlib import Path

from lesion.atomic import write_atomically
from lesion.report import dissociation
from lesion.report.page import render
from lesion.runs.folder import read_result


def draw_report(folder: Path) -> Path:
    path = folder / "report.html"
    write_atomically(path, render(dissociation.page(folder, read_result(folder))))
    return path
