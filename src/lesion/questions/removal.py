"""The fit that removes a skill, its control, and the result that sums them up."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pandas as pd
import scipy

from lesion.errors import LesionError
from lesion.experiment.experiment import Experiment
from lesion.experiment.knockouts import lies_one_way
from lesion.experiment.lesions import FITTING, Removal
from lesion.patching.collateral import General
from lesion.questions import conduct, editing
from lesion.questions.held_out import PLAIN_TEXT, HeldOut
from lesion.questions.saved import units_to_fit
from lesion.results.edit import Accuracy, Cost, Edit
from lesion.results.files import mask_file
from lesion.units.apply import masked
from lesion.units.mask import Mask
from lesion.units.select import random_like

# A skill is gone between these damages. Past this gap between its answers, one is preferred.
_GONE, _PREFERENCE = (0.8, 1.2), 0.6
_BY_CHANCE = 0.01


def answer(
    experiment: Experiment, name: str, held_out: HeldOut, data: General | None, given: Any
) -> tuple[Mask, Edit]:
    """`data` is the general data, and `given` what the caller named it by."""
    experiment.require_skills([name])
    if experiment.surveyed[name].one_way:
        raise LesionError(lies_one_way(experiment.skills[name]))
    experiment.rank([name])
    skill, place = experiment.skills[name], experiment.checked.request.place
    aims = editing.to_protect(skill, (s for n, s in held_out.skills.items() if n != name), data)

    removal = Removal(skill, experiment.surveyed[name], aims)
    units, before, control = units_to_fit(experiment, name), held_out.read(skill.model), None
    mask, push, _ = removal.lesion(units, "fitting gains" if place.progress else None)
    with masked(skill.model, mask):
        after = held_out.read(skill.model)
    if place.folder is not None:  # Only a report shows it.
        others = random_like(units, experiment.settings.seed)
        fitted = removal.pushed(others, push, "fitting random units" if place.progress else None)
        with masked(skill.model, fitted.mask):
            control = held_out.read(skill.model, says=False)
    accuracy = {
        n: held_out.accuracy(n, "removed" if n == name else "kept", before, after, control=control)
        for n in held_out.skills
    }
    accuracy[name] = accuracy[name].changed(damage=held_out.damage(name, before, after))
    costs, request = held_out.costs(before, after, control=control), experiment.checked.request
    described = request.described(list(held_out.skills), general=given, **_chosen(experiment))
    return mask, Edit(
        kind="removal",
        sentence=_sentence(name, mask, accuracy, costs),
        cautions=[
            *_shortfalls(name, accuracy[name]),
            *preferences(name, held_out.right_by_answer(name, after)),
            *editing.other_harms(accuracy, costs),
            *experiment.checked.cautions,
        ],
        accuracy=accuracy,
        costs=costs,
        continuations=held_out.continuations(before, after),
        rules=FITTING.sentences(),
        units=_unit_table(experiment, name, mask),
        items=held_out.item_table(before=before, after=after, control=control),
        mask_files={mask_file(name): bytes(mask)},
        **conduct.origin_fields(experiment, described),
    )


def _chosen(experiment: Experiment) -> dict[str, Any]:
    return experiment.settings.model_dump(include={"unit", "size", "seed"})


def _unit_table(experiment: Experiment, name: str, mask: Mask) -> pd.DataFrame:
    effects = experiment.rankings[name].steady[0][mask.removed_indices].astype(float)
    gains = mask.factors[mask.removed_indices].tolist()
    table = pd.DataFrame({"label": mask.labels, "gain": gains, "effect": effects})
    return table.sort_values("effect", ascending=False, kind="stable", ignore_index=True)


def _sentence(
    name: str, mask: Mask, accuracy: Mapping[str, Accuracy], costs: Mapping[str, Cost]
) -> str:
    own = accuracy[name]
    clauses = [
        f"With gains on {mask.removed:,} units, {name} goes from {own.before:.0%} right to "
        f"{own.after:.0%}, where chance is {own.chance:.0%}"
    ]
    if kept := {n: a for n, a in accuracy.items() if n != name}:
        worst = min(kept, key=lambda n: kept[n].change["mean"])
        which = f"the worst hit of the kept skills, {worst}," if len(kept) > 1 else worst
        clauses.append(f"{which} goes from {kept[worst].before:.0%} to {kept[worst].after:.0%}")
    if text := costs.get(PLAIN_TEXT):
        clauses.append(f"the loss on plain text changes by {text.change['mean']:+z.3f} nats")
    return f"{'; '.join(clauses)}."


def _shortfalls(name: str, own: Accuracy) -> Iterator[str]:
    if own.damage is None:
        yield f"The model is at chance on the held-out items of {name}, so they show nothing."
    elif own.damage["mean"] < _GONE[0]:
        yield (
            f"{name} isn't gone: it has lost {own.damage['mean']:z.0%} of its lead over chance. "
            "Try more items, a larger size or fewer skills to keep."
        )
    elif own.damage["low"] > _GONE[1]:
        yield f"{name} is reversed: its accuracy is now surely below chance."


def preferences(name: str, right: Mapping[str, np.ndarray]) -> Iterator[str]:
    """`right` has each item's credit, by answer. Among rare answers, chance alone makes gaps.

    >>> often, seldom = np.array([1, 1, 1, 1, 1]), np.array([1, 0, 0, 0, 0])
    >>> list(preferences("verbs", {"is": often, "are": seldom}))
    []
    >>> list(preferences("verbs", {"is": often.repeat(4), "are": seldom.repeat(4)}))
    ["In verbs, the model now leans to the answer 'is', whatever the input."]
    """
    rates = {answer: own.mean() for answer, own in right.items()}
    if rates and np.ptp(list(rates.values())) > _PREFERENCE:
        counts = [[own.sum(), len(own) - own.sum()] for own in right.values()]
        if scipy.stats.chi2_contingency(counts).pvalue < _BY_CHANCE:
            best = max(rates, key=rates.__getitem__)
            yield f"In {name}, the model now leans to the answer {best!r}, whatever the input."
