"""The cells of one skill's location, and the result that sums them up."""

from collections import Counter

import pandas as pd

from lesion.experiment.estimate import Plan
from lesion.experiment.experiment import Ask, Experiment
from lesion.experiment.knockouts import (
    at_random,
    in_unseen_wordings,
    measure_curves,
    measure_own,
    on,
    put_back,
    sizes_reaching,
)
from lesion.experiment.lesions import Held
from lesion.experiment.procedure import PROCEDURE
from lesion.questions import conduct
from lesion.questions.placing import placed_fields
from lesion.questions.wording import general_cautions
from lesion.report.words import noun, span
from lesion.results.cells import Cell
from lesion.results.files import mask_file
from lesion.results.positions import Role, in_words, role_column
from lesion.views.location import Location

PLAN = Plan(stretches=13, for_each_other=0)
# A second role is named if it has this share of the first one's effect.
_WORTH_NAMING = 1 / 3
# These rules only serve to relate skills.
_OF_SHARES = "most_of_effect", "widest", "top_units"


def answer(experiment: Experiment, name: str) -> Location:
    experiment.require_skills([name])
    experiment.rank([name], by_role=True)
    flaw, own = measure_own(experiment, [name])[name], on(experiment, name, name)
    mask = conduct.masks_of(experiment, name, own.units)[0]
    saved = Ask(Cell(name, name, "saved"), own.units, fold=0, mask=Held.of(mask))
    controls = [at_random(experiment, own), put_back(own), *in_unseen_wordings(experiment, name)]
    experiment.measure("controls", [*controls, saved])
    measure_curves(experiment, [name])

    needed, enough = sizes_reaching(experiment, name)
    knockout = conduct.knockout_of(experiment, name, own.units, mask)
    fields = conduct.common_fields(experiment, [name], experiment.checked.request.described([name]))
    fields["rules"] = {n: rule for n, rule in PROCEDURE.sentences().items() if n not in _OF_SHARES}
    result = Location(
        sentence="",
        cautions=[*filter(None, [flaw]), *general_cautions(experiment, [name])],
        relations=[],
        knockouts={name: knockout.changed(reach=None, needed_size=needed, enough_size=enough)},
        mask_files={mask_file(name): bytes(mask)},
        rankings={name: experiment.rankings[name].orders[0]},
        items=conduct.item_table(experiment, name, {f"without {name}": own.cell}),
        **placed_fields(experiment, [name], {name: own.units}),
        **fields,
    )
    return result.changed(sentence=_sentence(result, sure=not flaw))


def _sentence(result: Location, sure: bool) -> str:
    name, sizes = result.name, result.knockouts[result.name].sizes
    own, random = (result.select(name, random=r)[0].lost["mean"] for r in (False, True))
    units = f"{span(sizes)} {noun(result.settings.unit)}{'s' * (max(sizes) > 1)}"
    found = (
        f"{own:z.0%} of the margin of {name} goes with {units}, against {random:z.0%} with as many "
        "random ones"
    )
    if not sure:
        return f"It is unclear where {name} lies: {found}, but that may not be the skill."
    for unseen in result.select(name, "unseen"):
        if (loss := unseen.lost["mean"]) < PROCEDURE.carries_over * own:
            return (
                f"{found}, but only {loss:z.0%} in a wording that the ranking never saw, so they "
                "may be about the words and not the skill."
            )
    return f"{found}.{_where(result.units, result.positions[name].roles)}"


def _where(units: pd.DataFrame, roles: list[Role]) -> str:
    """The one or two roles at which the units have most of their effect."""
    effects = Counter({role: units[role_column(role)].sum() for role in roles})
    if not (leading := (+effects).most_common(2)):
        return ""
    places = [in_words(role) for role, own in leading if own >= _WORTH_NAMING * leading[0][1]]
    return f" They act most {', and also '.join(places)}."
