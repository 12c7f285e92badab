"""Write a run folder's report."""

from pathlib import Path

from lesion.atomic import write_atomically
from lesion.report import dissociation, study
from lesion.report.page import render
from lesion.runs.folder import read_result


def draw_report(folder: Path) -> Path:
    path = folder / "report.html"
    result = read_result(folder)
    page = dissociation.page if result["kind"] == "dissociation" else study.page
    write_atomically(path, render(page(folder, result)))
    return path
