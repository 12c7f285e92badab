"""How pairs of skills relate: their two shares, and the three knockouts that give their word."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import compress

import numpy as np

from lesion.experiment.cell import Units
from lesion.experiment.experiment import BOTH_LOOKS, Ask, Experiment
from lesion.experiment.judge import Judged, judge, over, some
from lesion.patching.effects import likeness
from lesion.results.cells import Cell
from lesion.results.records import Relation
from lesion.stats.intervals import Interval

# Two skills' names. For a share: the one whose units go, and the one that is scored.
Pair = tuple[str, str]

_TWO_SCALES = (
    "{} has twins and {} has means, so their losses lie on different scales. Run again with the "
    'ablation "mean", or give both twins.'
)


def area(experiment: Experiment, name: str, task: str) -> Ask:
    """The cell for the share of `task` that goes with the units of `name`."""
    theirs, own = experiment.rankings[name], experiment.rankings[task]
    cell = Cell(name, task, "area", size=own.reach)
    return Ask(cell, theirs.area(own.reach), share_of=own.area(own.reach))


def measure_shares(
    experiment: Experiment, pairs: Iterable[Pair], looks_again: bool = True
) -> dict[Pair, Interval]:
    """It `looks_again`, on more items, where it is open which side of a threshold one is on."""
    rules, asks = experiment.rules, {pair: area(experiment, *pair) for pair in pairs}

    def is_open(share: Interval | None) -> bool:
        thresholds = rules.matters, rules.one_skill
        return share is not None and any(over(share, at, rules) is None for at in thresholds)

    cells = experiment.measure("shares", asks.values())
    again = (ask for ask, cell in zip(asks.values(), cells, strict=True) if is_open(cell.share))
    if looks_again:
        experiment.measure("shares", (ask._replace(stretches=BOTH_LOOKS) for ask in again))
    return {pair: own for pair, ask in asks.items() if (own := experiment.cells[ask.cell].share)}


def three_sets(experiment: Experiment, pair: Pair) -> dict[Cell, Units]:
    """The common units, and those of each skill alone. Each stands under its cell on the first."""
    (one, other), apart = pair, experiment.rules.apart
    first, second = experiment.rankings[one], experiment.rankings[other]
    return {
        Cell(one, one, "both", other): first.common(second, apart),
        Cell(one, one, "only", other): first.own(second, apart),
        Cell(other, one, "only", one): second.own(first, apart),
    }


def three_knockouts(experiment: Experiment, pair: Pair) -> list[Ask]:
    return [
        Ask(Cell(cell.knockout, task, cell.units, cell.against), units)
        for cell, units in three_sets(experiment, pair).items()
        for task in pair
    ]


def relate(
    experiment: Experiment,
    pairs: Sequence[Pair],
    shares: Mapping[Pair, Interval],
    flaws: Mapping[str, str | None],
    judging: Iterable[Pair],
) -> list[Relation]:
    """The relation of each of `pairs`. Only those in `judging` are given a word.

    `flaws` says why a skill's knockouts can show nothing, if so.
    """
    asks = {pair: three_knockouts(experiment, pair) for pair in judging}
    hindrances = {pair: list(_hindrances(experiment, pair, flaws)) for pair in asks}

    def judged(pair: Pair) -> Judged:
        both, *only = (
            {task: experiment.cells[ask.cell].lost for task, ask in zip(pair, two, strict=True)}
            for two in zip(asks[pair][::2], asks[pair][1::2], strict=True)
        )
        by_owner = dict(zip(pair, only, strict=True))
        return judge(_of(pair, shares), both, by_owner, experiment.rules)

    experiment.measure("three knockouts", (ask for own in asks.values() for ask in own))
    looked_twice = set[Cell]()
    # A second look at one set may reopen a question that it had seemed to close.
    while again := [
        ask._replace(stretches=BOTH_LOOKS)
        for pair in asks
        for ask in compress(asks[pair], np.repeat(judged(pair).in_doubt, 2))
        if not hindrances[pair] and ask.cell not in looked_twice
    ]:
        experiment.measure("three knockouts", again)
        looked_twice.update(ask.cell for ask in again)

    names = list(dict.fromkeys(name for pair in pairs for name in pair))
    effects = [experiment.rankings[name].effects.by_fold for name in names]
    cosines = likeness(experiment.layout, effects) if names else np.zeros(0)
    number, rules, relations = {name: n for n, name in enumerate(names)}, experiment.rules, []
    for pair in pairs:
        cosine = float(cosines[number[pair[0]], number[pair[1]]])
        relation = Relation(
            tasks=list(pair),
            shares=_of(pair, shares),
            linked=some(over(own, rules.matters, rules) for own in _of(pair, shares).values()),
            likeness=None if np.isnan(cosine) else cosine,
        )
        if pair in asks:
            common = experiment.layout.labels(asks[pair][0].units.sets[0])
            relation = _with_word(relation, judged(pair), hindrances[pair], common)
        relations.append(relation)
    return relations


def _of(pair: Pair, shares: Mapping[Pair, Interval]) -> dict[str, Interval]:
    """How much of each goes with the other's units."""
    one, other = pair
    return {one: shares[other, one], other: shares[one, other]}


def _hindrances(
    experiment: Experiment, pair: Pair, flaws: Mapping[str, str | None]
) -> Iterator[str]:
    yield from filter(None, map(flaws.get, pair))
    twinned = [name for name in pair if experiment.surveyed[name].stand_in == "twin"]
    if len(twinned) == 1:
        yield _TWO_SCALES.format(*twinned, *(set(pair) - set(twinned)))


def _with_word(
    relation: Relation, found: Judged, hindrances: list[str], common: list[str]
) -> Relation:
    if hindrances:
        return relation.changed(relation="unclear", reasons=hindrances, common_units=common)
    owners = [name for name, has_own in found.own.items() if has_own]
    return relation.changed(
        relation=found.relation,
        common=found.common,
        own=found.own,
        double=bool(found.double),
        dependent=owners[0] if found.relation == "nested" else None,
        reasons=list(_reasons(relation, found)),
        common_units=common,
    )


def _reasons(relation: Relation, found: Judged) -> Iterator[str]:
    """What stands in the way of a word, or of a double dissociation."""
    one, other = relation.tasks
    for name, beside in ((one, other), (other, one)):
        if found.own[name] is False:
            yield f"No units were found that {name} needs and {beside} doesn't."
        elif found.own[name] is None:
            yield f"It takes more items to tell whether {name} has units that {beside} lacks."
    if found.common is None:
        yield f"It takes more items to tell whether the common units of {one} and {other} matter."
    if all(found.own.values()) and not found.double:
        yield (
            f"The shares of {one} and {other} aren't clearly below those of one skill, so their "
            "own units may serve only their words."
        )
    if found.relation == "unclear" and found.common and set(found.own.values()) == {False}:
        yield f"Yet the shares of {one} and {other} aren't surely as high as those of one skill."
