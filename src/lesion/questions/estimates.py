"""Most shares of a large map are near zero. Those are estimated, and a sample checks the error."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import combinations
from typing import NamedTuple

import numpy as np

from lesion.experiment.experiment import Experiment
from lesion.experiment.judge import over
from lesion.experiment.procedure import Stated, stated
from lesion.experiment.ranking import Ranking
from lesion.experiment.relations import Pair, measure_shares
from lesion.results.cells import Cell
from lesion.results.records import EstimateError
from lesion.results.settings import MAX_TASKS
from lesion.runs.folder import digest
from lesion.stats.intervals import Interval, around, reach

# A 95% interval reaches about so far.
_STANDARD_ERRORS = 2


class MapRules(Stated):
    all_measured: int = stated(MAX_TASKS, "On a map of up to {} skills, every share is measured.")
    estimated: float = stated(
        0.1, "On a larger one, a share is only estimated from the effects if that is under {}."
    )
    audited: int = stated(
        60,
        "Of such shares, {} are drawn and measured, and their errors give the others' intervals.",
    )
    looser: float = stated(
        2,
        "A share whose interval then reaches the threshold of mattering is measured too, unless "
        "those errors are under {} times the measurements' own standard errors. Only the pairs "
        "that are given a word are measured on more items.",
    )
    grouped: float = stated(
        0.05,
        "Skills are clustered by average linkage on the geometric mean of their two shares. The "
        "groups are the cut of that tree, above a mean of {}, with the largest modularity.",
    )
    surface: float = stated(
        0.75, "A group is flagged if its tasks' words and answers predict {:.0%} of its shares."
    )


MAP_RULES = MapRules()


class Shares(NamedTuple):
    """`every` share, and the `errors` of estimates where they were checked. The pairs that were
    `measured` both ways stand with the largest shares first."""

    every: dict[Pair, Interval]
    errors: dict[str, EstimateError]
    measured: list[Pair]


def all_shares(experiment: Experiment, skills: Sequence[str], judged: int | None) -> Shares:
    """The first `judged` pairs are measured just as a verdict would."""
    guesses, few = _first_order(experiment, skills), len(skills) <= MAP_RULES.all_measured
    measure = partial(measure_shares, experiment, looks_again=few)
    small = [p for p, guess in guesses.items() if abs(guess) < MAP_RULES.estimated and not few]
    # By name, so that a map which gains a task keeps most of its sample.
    small.sort(key=lambda pair: digest([experiment.settings.seed, *pair]))
    audited = small[: MAP_RULES.audited]
    found, errors, estimated = measure(sorted(guesses.keys() - small[MAP_RULES.audited :])), {}, {}
    if audited:
        errors["small"] = audit = _error_of(experiment, guesses, {p: found[p] for p in audited})
        # The errors include the measurements' own, and noisy items make measuring no better.
        noise = np.sqrt(np.mean([(reach(found[p]) / _STANDARD_ERRORS) ** 2 for p in audited]))
        as_good = audit.typical < MAP_RULES.looser * noise
        guessed = ((p, around(guesses[p], audit.reach)) for p in small[MAP_RULES.audited :])
        matters = experiment.rules.matters
        estimated = {pair: own for pair, own in guessed if as_good or own["high"] < matters}
    found |= measure(pair for pair in guesses if pair not in estimated and pair not in found)
    large = {p: found[p] for p in sorted(found.keys() - small) if p[0] != p[1]}
    errors |= {"large": _error_of(experiment, guesses, large)} if errors and large else {}

    pairs = (pair for pair in combinations(skills, 2) if pair in found and pair[::-1] in found)
    measured = sorted(pairs, key=lambda p: (-found[p]["mean"] - found[p[::-1]]["mean"], p))
    found |= measure_shares(experiment, (way for p in measured[:judged] for way in (p, p[::-1])))
    for (name, task), guess in guesses.items():
        asked = Cell(name, task, "area", size=experiment.rankings[task].reach)
        known = experiment.cells.get(asked) or replace(asked, share=estimated[name, task])
        experiment.cells[asked] = replace(known, estimate=guess)
    return Shares(estimated | found, errors, measured)


def _first_order(experiment: Experiment, skills: Sequence[str]) -> dict[Pair, float]:
    """Each share as if the effects of units added up, in the folds that those units never saw."""
    rankings, guesses = experiment.rankings, {}
    for most in sorted({rankings[name].reach for name in skills}):
        areas = {name: _folds_and_units(rankings[name], most) for name in skills}
        for task in (task for task in skills if rankings[task].reach == most):
            by_fold = rankings[task].effects.by_fold
            sums = {name: float(by_fold[area].sum()) for name, area in areas.items()}
            for name in skills:
                # Where the effects predict nothing, the share is large enough to be measured.
                guesses[name, task] = sums[name] / sums[task] if sums[task] > 0 else 1
    return guesses


def _folds_and_units(ranking: Ranking, reach: int) -> tuple[np.ndarray, np.ndarray]:
    """Each unit of each set under an area, beside the fold that it is tested on."""
    units = ranking.area(reach)
    folds = np.arange(len(units.sets)) * len(ranking.units) // len(units.sets)
    return np.repeat(folds, units.sizes), np.concatenate(units.sets)


def _error_of(
    experiment: Experiment, guesses: Mapping[Pair, float], found: Mapping[Pair, Interval]
) -> EstimateError:
    """`reach` is the 95th percentile of the errors, which include those of the measurements."""
    errors = np.abs([guesses[pair] - share["mean"] for pair, share in found.items()])
    rules = experiment.rules
    return EstimateError(
        cells=len(errors),
        typical=np.sqrt(np.mean(errors**2)),
        reach=np.quantile(errors, 0.95, method="higher"),
        links=sum(bool(over(share, rules.matters, rules)) for share in found.values()),
    )
