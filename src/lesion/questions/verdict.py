"""The cells of a verdict, and the result that sums them up."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import replace
from itertools import chain, combinations, permutations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lesion.experiment.cell import Units
from lesion.experiment.checks import Checked
from lesion.experiment.estimate import Plan
from lesion.experiment.examples import Illustrate, Say
from lesion.experiment.experiment import BOTH_LOOKS, CURVE, Ask, Experiment
from lesion.experiment.knockouts import (
    at_random,
    in_unseen_wordings,
    measure_curves,
    measure_own,
    on,
    put_back,
    rest_of_curves,
    sizes_reaching,
)
from lesion.experiment.lesions import QUICK_FITTING, Held
from lesion.experiment.relations import area, measure_shares, relate, three_knockouts
from lesion.patching.collateral import Costs, General
from lesion.questions import conduct, finding
from lesion.questions.placing import placed_fields
from lesion.questions.saved import are_fitted, saved_masks
from lesion.questions.wording import general_cautions, with_sentence
from lesion.results.cells import Cell, transfer_task
from lesion.results.files import mask_file
from lesion.results.records import Collateral, Knockout, Overlap, Relation
from lesion.results.settings import StandIn
from lesion.scoring.general import lists_to_copy, plain_text
from lesion.stats.intervals import clipped, difference
from lesion.units.mask import Mask
from lesion.units.select import overlap
from lesion.views.verdict import Result

# Of these, 40 stand for fitting and trying the saved mask.
PLAN = Plan(stretches=66, for_each_other=17)
_STAND_INS: list[StandIn] = ["twin", "mean", "zero"]
_GIVEN = (
    "Given masks may have been chosen to spare the other tasks, so they show what they do, and not "
    "how the skills relate. `dissociate` without masks tests that."
)


class Extras(NamedTuple):
    """The tasks' `names` without the transfers, any given `masks`, and how to repeat the run."""

    names: list[str]
    masks: Mapping[str, Mask] | None
    general: General | None
    described: dict[str, Any]

    def identity(self, checked: Checked) -> dict[str, Any]:
        """Transfer and general data are no part of it, so they can be added to a finished run."""
        masks = (self.masks or {}).items()
        return {
            "items": {name: checked.skills[name].checksum for name in self.names},
            "masks": {name: Held.of(mask).checksum for name, mask in masks},
        }


class Findings(NamedTuple):
    """The `relations`; and by task, its knockout on each task, and its saved mask with its `units`,
    the best first.
    """

    relations: list[Relation]
    knockouts: dict[str, list[Ask]]
    saved: dict[str, Mask]
    units: dict[str, Units]


def answer(experiment: Experiment, extras: Extras) -> Result:
    names = extras.names
    experiment.require_skills(experiment.skills)
    experiment.rank(names, sized=not extras.masks, by_role=True)
    found = (
        _given(experiment, names, extras.masks) if extras.masks else _searched(experiment, names)
    )
    by_fold = {
        name: [found.saved[name]] if extras.masks else conduct.masks_of(experiment, name, own.units)
        for name, (own, *_) in found.knockouts.items()
    }
    saved = {name: list(_saved(name, found, names, not extras.masks)) for name in found.saved}
    experiment.prepare("saved masks", (ask for own in saved.values() for ask in own))
    for name, asks in found.knockouts.items():
        for group in (asks, saved[name], *_controls(experiment, asks)):
            _with_selectivity(experiment, group)
        experiment.measure("other items", _elsewhere(experiment, asks[0]))

    costs = _general_costs(experiment, found.saved, extras.general)
    knockouts = {
        name: _knockout(experiment, asks, found.saved[name], found.relations, *costs)
        for name, asks in found.knockouts.items()
    }
    relations = [with_sentence(relation, knockouts) for relation in found.relations]
    result = Result(
        verdict=finding.verdict_of(names, relations),
        sentence="",
        cautions=[],
        reasons=list(dict.fromkeys(why for relation in relations for why in relation.reasons)),
        relations=relations,
        knockouts=knockouts,
        overlap=list(_overlaps(found.saved, by_fold)),
        masks_given=bool(extras.masks),
        mask_files=dict(_mask_files(found.saved, by_fold))
        | conduct.set_files(experiment, relations),
        rankings={} if extras.masks else {n: experiment.rankings[n].orders[0] for n in names},
        items=pd.concat(_items(experiment, names, found.knockouts, saved), ignore_index=True),
        **placed_fields(experiment, names, found.units, names),
        **conduct.common_fields(experiment, names, extras.described),
    )
    cautions = [*finding.cautions(result), *general_cautions(experiment, experiment.skills)]
    fitted = not extras.masks and are_fitted(experiment)
    rules = result.rules | (QUICK_FITTING.sentences() if fitted else {})
    return result.changed(sentence=finding.sentence(result), cautions=cautions, rules=rules)


def _searched(experiment: Experiment, names: list[str]) -> Findings:
    pairs = list(combinations(names, 2))
    knockouts = {name: [on(experiment, name, task) for task in names] for name in names}
    areas = [area(experiment, *pair) for pair in permutations(names, 2)]
    threes = [three_knockouts(experiment, pair) for pair in pairs]
    random = [at_random(experiment, ask) for ask in chain(areas, *(own[:2] for own in threes))]
    controls = (group for asks in knockouts.values() for group in _controls(experiment, asks))
    curves = (rest_of_curves(experiment, name) for name in names)
    # All first looks at once, so that each task's twins run once and no worker waits.
    experiment.prepare(
        "cells", chain(areas, random, *threes, *knockouts.values(), *controls, *curves)
    )

    flaws = measure_own(experiment, names)
    shares = measure_shares(experiment, permutations(names, 2))
    relations = relate(experiment, pairs, shares, flaws, judging=pairs)
    experiment.measure("random controls", random)
    measure_curves(experiment, names)
    saved = saved_masks(experiment, names)
    units = {name: experiment.rankings[name].top(mask.removed) for name, mask in saved.items()}
    return Findings(relations, knockouts, saved, units)


def _given(experiment: Experiment, names: list[str], masks: Mapping[str, Mask]) -> Findings:
    saved, best, knockouts = {}, {}, {}
    for name, mask in masks.items():
        units = mask.removed_indices.numpy()
        best_first = units[
            np.argsort(-experiment.rankings[name].effects.total[units], kind="stable")
        ]
        best[name] = Units.of([best_first] * experiment.settings.mask_seeds, mask.means)
        scaled = None if mask.gains is None else Held.of(mask)
        knockouts[name] = [
            Ask(Cell(name, task), best[name], BOTH_LOOKS, first_choices=True, mask=scaled)
            for task in names
        ]
        saved[name] = mask if scaled else conduct.masks_of(experiment, name, best[name])[0]
    pairs = map(list, combinations(names, 2))
    relations = [Relation(tasks=pair, relation="unclear", reasons=[_GIVEN]) for pair in pairs]
    return Findings(relations, knockouts, saved, best)


def _saved(name: str, found: Findings, tasks: list[str], searched: bool) -> Iterator[Ask]:
    """The saved mask as `masked` applies it. One that was `searched` for is tested on its own task
    by the one fold that it never saw."""
    held, units = Held.of(found.saved[name]), found.units[name]
    for task in tasks:
        cell, fold = Cell(name, task, "saved"), 0 if searched and task == name else None
        yield Ask(cell, units, BOTH_LOOKS if task == name else CURVE, fold=fold, mask=held)


def _controls(experiment: Experiment, asks: list[Ask]) -> Iterator[list[Ask]]:
    """A knockout's cells with random units, put back alone, and with each plainer stand-in."""
    yield [at_random(experiment, ask) for ask in asks]
    yield list(map(put_back, asks))
    for stand_in in _STAND_INS[_STAND_INS.index(experiment.settings.ablation) + 1 :]:
        yield [Ask(replace(ask.cell, stand_in=stand_in), ask.units, CURVE) for ask in asks]


def _with_selectivity(experiment: Experiment, asks: list[Ask]) -> None:
    """Measure one set of units on every task. A cell that is there, on more items, stays."""
    experiment.measure("knockouts", (ask for ask in asks if ask.cell not in experiment.cells))
    (own,) = (ask.cell for ask in asks if ask.cell.task == ask.cell.knockout)
    damages = {ask.cell: damage for ask in asks if (damage := experiment.cells[ask.cell].damage)}
    damage, worst = damages.pop(own), max(damages.values(), key=lambda other: other["mean"])
    selectivity = clipped(difference(damage, worst), -1, 1) if own.action == "out" else None
    experiment.cells[own] = replace(experiment.cells[own], selectivity=selectivity)


def _elsewhere(experiment: Experiment, ask: Ask) -> Iterator[Ask]:
    """A knockout on other items of its skill, and in wordings that its ranking never saw."""
    name = ask.cell.knockout
    if transfer_task(name) in experiment.skills:
        yield Ask(Cell(name, transfer_task(name)), ask.units, BOTH_LOOKS)
        none = Units.of([[]] * experiment.settings.mask_seeds)
        yield Ask(Cell(name, transfer_task(name), "none"), none, BOTH_LOOKS)
    if experiment.rankings[name].sizes:
        yield from in_unseen_wordings(experiment, name)


def _knockout(
    experiment: Experiment,
    asks: list[Ask],
    saved: Mask,
    relations: list[Relation],
    general: Costs | None,
    copying: Costs | None,
) -> Knockout:
    name, units, surveys = asks[0].cell.knockout, asks[0].units, experiment.surveys
    says = (Say(survey=surveys[ask.cell.task], units=units) for ask in asks)
    needed, enough = sizes_reaching(experiment, name)
    return conduct.knockout_of(experiment, name, units, saved).changed(
        needed_size=needed,
        enough_size=enough,
        separable=finding.separable(name, relations),
        examples=experiment.finish("examples", [Illustrate(survey=surveys[name], units=units)])[0],
        said=[one for own in experiment.finish("examples", says) for one in own],
        collateral=general
        and Collateral(
            intact=general.intact, change=general.of(saved), random=general.at_random(saved)
        ),
        copying=copying and Collateral(intact=copying.intact, change=copying.of(saved)),
    )


def _general_costs(
    experiment: Experiment, names: Iterable[str], general: General | None
) -> tuple[Costs | None, Costs | None]:
    """On the `general` data or else plain text, and on copying, if a task's model can read them."""
    model, tasks = experiment.checked.request.model, [experiment.skills[n].tasks[0] for n in names]
    text, lists = (
        next(filter(None, (data(model, task) for task in tasks)), None)
        for data in (plain_text, lists_to_copy)
    )
    general = general or text
    return Costs(model, general) if general else None, Costs(model, lists) if lists else None


def _items(
    experiment: Experiment,
    names: list[str],
    knockouts: Mapping[str, list[Ask]],
    saved: Mapping[str, list[Ask]],
) -> Iterator[pd.DataFrame]:
    columns = {f"without {name}": asks for name, asks in knockouts.items()}
    columns |= {f"without {name}@saved": asks for name, asks in saved.items()}
    for at, name in enumerate(names):
        cells = {column: asks[at].cell for column, asks in columns.items()}
        yield conduct.item_table(experiment, name, cells)


def _overlaps(saved: Mapping[str, Mask], by_fold: Mapping[str, list[Mask]]) -> Iterator[Overlap]:
    for one, other in combinations(saved, 2):
        yield Overlap(tasks=[one, other], **overlap([saved[one], saved[other]]))
    yield from (Overlap(tasks=[n], **overlap(own)) for n, own in by_fold.items() if len(own) > 1)


def _mask_files(
    saved: Mapping[str, Mask], by_fold: Mapping[str, list[Mask]]
) -> Iterator[tuple[str, bytes]]:
    for name, own in by_fold.items():
        yield mask_file(name), bytes(saved[name])
        yield from ((mask_file(name, fold), bytes(mask)) for fold, mask in enumerate(own))
