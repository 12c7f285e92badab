"""The report of any result or run folder, whatever its kind."""

from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, TypeVar

from matplotlib.figure import Figure

from lesion.errors import LesionError
from lesion.report import composition, study
from lesion.report.commands import dissociating as dissociating
from lesion.report.draw import figures_of, write_report
from lesion.report.page import Page, render
from lesion.report.skill_map import page as skill_map
from lesion.report.skill_map import series
from lesion.report.verdict import page as verdict
from lesion.results.composition import Composition
from lesion.results.series import MapSeries
from lesion.results.skill_map import SkillMap
from lesion.results.stored import Shown, Stored
from lesion.results.verdict import Result
from lesion.runs.folder import checkpoint_folder, read_result

R = TypeVar("R", bound=Stored | MapSeries)

# Each module has a `page` and an `as_text`. Every other kind of run stores its sections itself.
_VIEWS: Mapping[Any, Any] = {
    Result: verdict,
    SkillMap: skill_map,
    MapSeries: series,
    Composition: composition,
}


def write_run(result: R, folder: Path) -> R:
    """Write a result with its report. Returns it as it was stored, with its files' checksums."""
    if isinstance(result, MapSeries):
        for name, found in result.maps.items():
            if not (checkpoint_folder(folder, name) / "result.json").exists():
                write_run(found, checkpoint_folder(folder, name))
    stored: Any = result.write(folder)
    write_report(folder, page(stored))
    return stored


def page(result: Shown) -> Page:
    return _VIEWS[type(result)].page(result)


def as_text(result: Shown) -> str:
    return _VIEWS[type(result)].as_text(result)


def as_html(result: Shown) -> str:
    """The top of the report, for a notebook."""
    whole = page(result)
    return render(replace(whole, sections=whole.sections[:2], methods=None), whole=False)


def figures(result: Shown) -> dict[str, Figure]:
    return dict(figures_of(page(result)))


def page_of(folder: Path) -> Page:
    kind = read_result(folder).get("kind")
    stored = next((each for each in _VIEWS if each.model_fields["kind"].default == kind), None)
    return page(stored.load(folder)) if stored else study.page_of(folder)


def read_figures(folder: str | Path) -> dict[str, Figure]:
    """The figures of a finished run, drawn afresh, for you to restyle and save.

    Parameters
    ----------
    folder
        That of any run: a verdict, a map, a composition, a comparison or a study.

    Returns
    -------
    Matplotlib figures, by the names that their files have in `figures/`. Restyle one, and
    `savefig` it under a name of your own.

    Examples
    --------
    >>> read_figures("no/such/run")
    Traceback (most recent call last):
    lesion.errors.LesionError: no/such/run has no result.json; is it a run folder?
    """
    shown = page_of(Path(folder).expanduser())
    if any(isinstance(figure, str) for section in shown.sections for figure in section.figures):
        raise LesionError(
            f"{folder} kept its figures only as SVG, without their data. Run its command again"
        )
    return dict(figures_of(shown))
