"""What every question does around its plan: open the run, and fill the result's tables."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from lesion.errors import LesionWarning
from lesion.experiment.cell import Units
from lesion.experiment.checks import Checked
from lesion.experiment.experiment import Experiment, opened
from lesion.experiment.measures import Margins
from lesion.experiment.procedure import PROCEDURE
from lesion.experiment.relations import three_sets
from lesion.experiment.skill import Endings, Skill
from lesion.report import write_run
from lesion.results.cells import Cell
from lesion.results.files import set_file
from lesion.results.records import Baseline, Knockout, ModelInfo, Place, Relation
from lesion.results.result import RunResult
from lesion.results.settings import ALGORITHM
from lesion.runs.folder import provenance
from lesion.runs.workers import where_trials_run
from lesion.scoring.twins import TextTwins
from lesion.units.locate import coverage
from lesion.units.mask import Mask
from lesion.units.means import Means
from lesion.units.sites import count_parameters

Answer = TypeVar("Answer", bound=RunResult)


def conduct(
    checked: Checked, identity: Mapping[str, Any], plan: Callable[[Experiment], Answer]
) -> Answer:
    """Follow `plan` in a run folder, write its result there, and warn of its cautions."""
    with opened(checked, identity) as experiment:
        result = plan(experiment)
        if (folder := checked.request.place.folder) is not None:
            result = write_run(result, folder)
    for caution in result.cautions:
        warnings.warn(caution, LesionWarning, stacklevel=3)
    return result


def common_fields(
    experiment: Experiment, names: Iterable[str], described: Mapping[str, Any]
) -> dict[str, Any]:
    """What every result holds, with a baseline for each of `names`."""
    layout = experiment.layout
    labels = zip(layout.sites, layout.site_labels, strict=True)
    number = {name: at for at, name in enumerate(experiment.skills)}
    cells = sorted(experiment.cells.values(), key=lambda c: (number[c.knockout], number[c.task]))
    return {
        "baselines": {name: _baseline(experiment, name) for name in names},
        "measured": cells,
        "settings": experiment.settings,
        "rules": PROCEDURE.sentences() | experiment.rules.sentences(),
        "sites": {site.name: site.size for site in layout.sites},
        "places": {s.name: Place(label=label, unit=layout.unit_of(s)) for s, label in labels},
        **origin_fields(experiment, described),
    }


def origin_fields(experiment: Experiment, described: Mapping[str, Any]) -> dict[str, Any]:
    """The model, and how the run came about."""
    request, layout = experiment.checked.request, experiment.layout
    model = request.model
    return {
        "model": ModelInfo(
            name=request.name,
            parameters=count_parameters(model),
            sha256=next(iter(experiment.surveys.values())).skill.weights,
            searched=coverage(model, layout),
        ),
        "provenance": provenance(
            experiment.started,
            trial_seconds=round(experiment.run.seconds, 1),
            device=where_trials_run(request.place.compute, model, request.live),
            algorithm=ALGORITHM,
            **described,
        ),
    }


def masks_of(experiment: Experiment, name: str, units: Units) -> list[Mask]:
    """One for each fold, with the skill's means. The first is the one that is saved."""
    experiment.take_means([name])
    found = experiment.surveys[name].means(experiment.run.workspace)
    means = units.means or (
        found and Means.of(experiment.skills[name].model, experiment.layout, found)
    )
    return [Mask.removing(experiment.layout, own, means) for own in units.sets]


def set_files(experiment: Experiment, relations: Iterable[Relation]) -> dict[str, bytes]:
    """The three sets of each pair that was judged, as its first fold had them."""
    return {
        set_file(cell.knockout, cell.units, cell.against): bytes(
            Mask.removing(experiment.layout, units.sets[0])
        )
        for relation in relations
        if relation.relation and relation.shares
        for cell, units in three_sets(experiment, (relation.tasks[0], relation.tasks[1])).items()
    }


def knockout_of(experiment: Experiment, name: str, units: Units, saved: Mask) -> Knockout:
    layout, ranking = experiment.layout, experiment.rankings[name]
    every = np.concatenate(units.sets)
    kinds = np.array([layout.unit_of(site) for site in layout.sites])[layout.site_numbers(every)]
    effects = ranking.effects.total[every].clip(min=0).astype(float) + np.finfo(float).tiny
    return Knockout(
        sizes=units.sizes,
        kinds={str(k): float(effects[kinds == k].sum() / effects.sum()) for k in np.unique(kinds)},
        reach=ranking.reach if ranking.sizes else None,
        size=saved.removed,
        by_site={site: count for site, kept in saved.items() if (count := int((~kept).sum()))},
    )


def unit_table(
    experiment: Experiment, saved: Mapping[str, Units], effects_on: Sequence[str] = ()
) -> pd.DataFrame:
    """A row for each unit of each saved mask, with its effect on its own task and on others."""
    layout, tables = experiment.layout, []
    for name, units in saved.items():
        own = units.sets[0]
        sites = layout.site_numbers(own)
        effects = {
            n: experiment.rankings[n].effects.total[own].astype(float) for n in (name, *effects_on)
        }
        columns = {
            "task": name,
            "label": layout.labels(own),
            "site": [layout.sites[site].name for site in sites],
            "index": own - np.take(layout.starts, sites),
            "rank": np.arange(1, len(own) + 1),
            "effect": effects[name],
            "chosen": np.mean([np.isin(own, other) for other in units.sets], axis=0),
        }
        tables.append(pd.DataFrame(columns | {f"effect on {n}": effects[n] for n in effects_on}))
    empty = pd.DataFrame(columns=["task", "label", "site", "index", "rank", "effect", "chosen"])
    return pd.concat(tables or [empty], ignore_index=True)


def item_table(
    experiment: Experiment, name: str, cells: Mapping[str, Cell] | None = None
) -> pd.DataFrame:
    """A row for each item in use, with its margin in each of `cells` that measured it."""
    skill, twins = experiment.skills[name], experiment.surveyed[name].twins
    intact, rows = experiment.intact[name].margins, np.sort(skill.rows)
    columns = {
        "task": name,
        "item": rows + 1,
        "group": np.take(skill.groups, rows),
        "wording": np.take([wording or "" for wording in skill.column("wordings")], rows),
        "text": [skill.texts[row] for row in rows],
        "intact": intact[rows],
        "twin": (twins or Margins()).spread(len(skill))[rows],
        "fold": skill.fold[rows],
    }
    for column, cell in (cells or {}).items():
        columns[column] = experiment.margins_behind[cell].spread(len(skill))[rows]
    return pd.DataFrame(columns)


def _baseline(experiment: Experiment, name: str) -> Baseline:
    skill, found = experiment.skills[name], experiment.surveyed[name]
    intact = experiment.intact[name]
    is_scored = ~np.isnan(intact.margins)
    # Where one fold alone was scored further, as for a saved mask, it mustn't outweigh the others.
    rows = np.flatnonzero(is_scored) if is_scored[found.rows].all() else np.sort(found.intact.rows)
    scored = Margins(rows=rows.tolist(), margins=intact.margins[rows].tolist())
    twins = skill.twins if found.twins else None
    return Baseline(
        chance=skill.chance[rows].mean(),
        accuracy=intact.accuracy(scored),
        items=len(rows),
        above_chance=not found.no_skill,
        stand_in=found.stand_in,
        no_twins=found.no_twins,
        without_twin=found.without_twin,
        margin=float(np.mean(scored.margins)),
        floor=float(np.mean((found.twins or found.intact).floor)),
        shown=_as_read(skill.tasks[0], skill, found.rows[0]),
        shown_twin=_as_read(twins.twins, skill, found.rows[0])
        if isinstance(twins, TextTwins)
        else None,
        wordings=int(skill.wording.max()) + 1,
        answers_lie_one_way=found.one_way,
        by_endings=isinstance(skill, Endings),
    )


def _as_read(task: Any, skill: Skill, row: int) -> str | None:
    """Without the first line, which holds the path of the item's file."""
    of_texts = hasattr(task, "show") and hasattr(task, "items")
    return task.show(skill.model, row).partition("\n")[2] if of_texts else None
