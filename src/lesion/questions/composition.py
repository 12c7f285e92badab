"""The cells of a composition, and the result that sums them up."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from lesion.errors import listed
from lesion.experiment.cell import Units
from lesion.experiment.estimate import Plan
from lesion.experiment.experiment import BOTH_LOOKS, Ask, Experiment
from lesion.experiment.judge import every, over
from lesion.experiment.knockouts import at_random, measure_curves, measure_own, on
from lesion.experiment.relations import measure_shares, relate
from lesion.questions import conduct
from lesion.questions.wording import general_cautions, units_of
from lesion.results.cells import Cell
from lesion.results.files import mask_file
from lesion.results.records import Knockout, Relation, Use
from lesion.stats.intervals import around, difference, reach
from lesion.views.composition import Composition

PLAN = Plan(stretches=42, for_each_other=0)


def answer(
    experiment: Experiment, whole: str, parts: Sequence[str], errors: Mapping[str, str]
) -> Composition:
    """`errors` has, by part, the skill that scores the composite against that part's own error."""
    names = [whole, *parts]
    experiment.require_skills(names)
    experiment.rank(names)
    flaws, pairs = measure_own(experiment, names), [(part, whole) for part in parts]
    shares = measure_shares(experiment, [*pairs, *(pair[::-1] for pair in pairs)])
    relations = relate(experiment, pairs, shares, flaws, judging=pairs)
    tested = {part: name for part, name in errors.items() if not experiment.surveyed[name].no_skill}
    experiment.measure("parts", (a for p in parts for a in _cells(experiment, p, whole, tested)))
    relations = [_with_use(experiment, relation, tested) for relation in relations]
    used = [relation.tasks[0] for relation in relations if relation.use == "used"]
    together = experiment.measure("all parts", _together(experiment, whole, used))
    measure_curves(experiment, names)

    units = {name: experiment.rankings[name].knockout for name in names}
    masks = {name: conduct.masks_of(experiment, name, units[name])[0] for name in names}
    knockouts = {n: conduct.knockout_of(experiment, n, units[n], masks[n]) for n in names}
    untested = (
        f"The model doesn't clearly avoid bad_{part}, so that error wasn't tested."
        for part in errors
        if part not in tested
    )
    return Composition(
        composite=whole,
        sentence=_sentence(whole, relations, knockouts, together),
        cautions=[*untested, *general_cautions(experiment, names)],
        relations=relations,
        knockouts=knockouts,
        mask_files={mask_file(name): bytes(mask) for name, mask in masks.items()}
        | conduct.set_files(experiment, relations),
        rankings={name: experiment.rankings[name].orders[0] for name in names},
        units=conduct.unit_table(experiment, units, names),
        items=pd.concat(
            [_items(experiment, n, names if n == whole else [n]) for n in names], ignore_index=True
        ),
        **conduct.common_fields(experiment, names, experiment.checked.request.described(names)),
    )


def _cells(
    experiment: Experiment, part: str, whole: str, errors: Mapping[str, str]
) -> Iterator[Ask]:
    """A part's knockout on the composite, with its controls, and against each part's error."""
    out = on(experiment, part, whole)
    yield from (out, at_random(experiment, out), Ask(replace(out.cell, action="back"), out.units))
    yield Ask(Cell(whole, whole, "best", part), experiment.rankings[whole].top(out.units.sizes))
    yield from (Ask(Cell(part, error), out.units) for error in errors.values())


def _with_use(experiment: Experiment, relation: Relation, errors: Mapping[str, str]) -> Relation:
    part = relation.tasks[0]
    use, why = _use(experiment, relation, errors.get(part))  # First, as it may take more items.
    own, loss = (experiment.cells[Cell(part, task)].lost["mean"] for task in relation.tasks)
    costs = (
        f"The knockout of {part} takes {own:z.0%} of its own margin and {loss:z.0%} of the "
        "composite's"
    )
    if part in errors:
        against = experiment.cells[Cell(part, errors[part])].lost["mean"]
        costs += f" ({against:z.0%} against the error in {part} alone)"
    specific = _is_specific(experiment, part, errors) if part in errors else None
    return relation.changed(use=use, sentence=f"{costs}{why}", specific=specific)


def _use(experiment: Experiment, relation: Relation, error: str | None) -> tuple[Use, str]:
    """Whether the composite needs the units that the part needs most, and why."""
    (part, whole), rules = relation.tasks, experiment.rules
    if not relation.own:
        return "unclear", f". {' '.join(relation.reasons)}"
    against: bool | None = False
    if error:
        against = over(experiment.cells[Cell(part, error)].lost, rules.matters, rules)
    needed = over(experiment.cells[Cell(part, whole)].lost, rules.matters, rules)
    if against or (needed and relation.common):
        return "used", "."
    if relation.common:
        share = relation.shares[whole]["mean"]
        return "unclear", (
            f". Yet the two have common units that matter, and {share:z.0%} of the composite goes "
            f"with a wider set of the units of {part}."
        )
    if needed or None in (relation.common, against):
        return "unclear", ", which is neither surely much nor surely little."
    # Twins that are alike in this part would hide its use. An error of its own can't.
    if experiment.surveyed[whole].stand_in == "twin" and not error:
        ask = Ask(Cell(part, whole, stand_in="mean"), experiment.rankings[part].knockout)
        with_means = experiment.measure("parts", [ask])[0].lost
        if over(with_means, rules.matters, rules):
            return "unclear", (
                f", but {with_means['mean']:.0%} with means in place of twins. The composite's "
                f"twins may not differ in {part}: give twins that do."
            )
    # A mean margin hides a part that only some items need, above all if their margins are small.
    ask = on(experiment, part, whole)._replace(stretches=BOTH_LOOKS)
    if (damage := experiment.measure("parts", [ask])[0].damage) and damage["low"] > 0:
        return "unclear", (
            f", but {damage['mean']:.0%} of its lead in accuracy. Some of its items may need "
            f"{part}: give those as the composite."
        )
    return "unused", "."


def _is_specific(experiment: Experiment, part: str, errors: Mapping[str, str]) -> bool | None:
    """Whether a part's removal gives its own error and spares the others; None if unclear."""
    rules = experiment.rules
    losses = {name: experiment.cells[Cell(part, error)].lost for name, error in errors.items()}
    own = losses.pop(part)
    counted = (around(rules.sparing * o["mean"], rules.sparing * reach(o)) for o in losses.values())
    beyond = [over(difference(own, other), rules.matters, rules) for other in counted]
    return every([over(own, rules.matters, rules), *(beyond or [None])])


def _together(experiment: Experiment, whole: str, used: Sequence[str]) -> list[Ask]:
    """All used parts' knockouts, taken out and put back; and the rest of the composite's own."""
    if not used:
        return []
    by_fold = zip(*(experiment.rankings[part].knockout.sets for part in used), strict=True)
    union = Units.of([np.unique(np.concatenate(units)) for units in by_fold])
    rest = Units.of(list(map(np.setdiff1d, experiment.rankings[whole].knockout.sets, union.sets)))
    return [
        Ask(Cell(whole, whole, "parts"), union),
        Ask(Cell(whole, whole, "parts", action="back"), union),
        Ask(Cell(whole, whole, "rest"), rest),
    ]


def _items(experiment: Experiment, task: str, knockouts: Sequence[str]) -> pd.DataFrame:
    return conduct.item_table(experiment, task, {f"without {n}": Cell(n, task) for n in knockouts})


def _sentence(
    whole: str,
    relations: Sequence[Relation],
    knockouts: Mapping[str, Knockout],
    together: Sequence[Cell],
) -> str:
    used, unused, unclear = (
        [r.tasks[0] for r in relations if r.use == use] for use in ("used", "unused", "unclear")
    )
    clauses = []
    if used:
        clauses.append(
            f"uses the {units_of(map(knockouts.__getitem__, used))} of {listed(used)}, which carry "
            f"{min(1, together[0].lost['mean']):z.0%} of its margin"
        )
    clauses += [f"doesn't use {listed(unused, 'or')}"] * bool(unused)
    clauses += [f"may or may not use {listed(unclear)}"] * bool(unclear)
    return f"{whole} {'; it '.join(clauses)}."
