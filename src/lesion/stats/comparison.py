"""Tests and intervals for a few independent runs. NaN stands for one that can't be made."""

import math
from collections.abc import Callable, Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import optimize, stats
from statsmodels.stats.proportion import proportion_confint

from lesion.draws import draws
from lesion.stats.intervals import Interval

# For each run its time, and whether the event happened then or the run was cut short.
Times = tuple[ArrayLike, ArrayLike]

# What a measure can be: a share, the gap between two shares, an R², or anything.
SHARE, GAP, R_SQUARED, ANY = (0, 1), (-1, 1), (-np.inf, 1), (-np.inf, np.inf)

# Far beyond where the interval of any hazard ratio ends.
_LOG_RATIOS = (-50, 50)
# A permutation test is exact up to so many arrangements. Of more, it draws so many.
_ARRANGEMENTS = 50_000
# Beyond so many pairs, the jackknife leaves them out by groups.
_JACKKNIFE_GROUPS = 200


def student_interval(
    values: ArrayLike, bounds: tuple[float, float] = ANY, level: float = 0.95
) -> Interval:
    """The mean, with Student's interval. Cutting it to the measure's `bounds` loses nothing."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return {"mean": float(sample[0]) if len(sample) else np.nan, "low": np.nan, "high": np.nan}
    mean = float(sample.mean())
    half = float(stats.t.ppf((1 + level) / 2, len(sample) - 1) * stats.sem(sample))
    low, high = np.clip([mean - half, mean + half], *bounds).tolist()
    return {"mean": mean, "low": low, "high": high}


def fisher_greater(first: Sequence[bool], second: Sequence[bool]) -> float:
    """One-sided: is success more common in the first group?"""
    counts = [[sum(group), len(group) - sum(group)] for group in (first, second)]
    return float(stats.fisher_exact(counts, alternative="greater").pvalue)


def fisher_power(size: int, first: float, second: float) -> float:
    """The chance that `fisher_greater` is under 0.05, for two groups of `size` at these rates."""
    ours, theirs = np.ogrid[: size + 1, : size + 1]
    p = stats.hypergeom.sf(ours - 1, 2 * size, ours + theirs, size)
    chance = stats.binom.pmf(ours, size, first) * stats.binom.pmf(theirs, size, second)
    # An exact 1/20, as for 3/3 against 0/3, must not pass by rounding.
    return float(chance[p.round(12) < 0.05].sum())


def wilcoxon_paired(first: ArrayLike, second: ArrayLike) -> float:
    """Two-sided, over the signs that the differences could have had. Equal pairs are left out."""
    differences = np.subtract(first, second).round(12)  # Or rounding would break their ties.
    differences = differences[differences != 0]
    if len(differences) < 2:
        return 1.0 if len(differences) else np.nan
    signed_ranks = np.sign(differences) * stats.rankdata(np.abs(differences))
    return _permutation_p(signed_ranks, np.sum, "samples")


def pearson(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """The correlation, and its two-sided p over the ways to pair the values."""
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if len(x) < 3 or np.ptp(x) < 1e-9 or np.ptp(y) < 1e-9:
        return np.nan, np.nan
    one, other = stats.zscore(x), stats.zscore(y)
    p = _permutation_p(one, lambda paired, axis: paired @ other, "pairings")
    return float(np.mean(one * other)), p


def _permutation_p(sample: np.ndarray, statistic: Callable, kind: str) -> float:
    """The share of arrangements whose `statistic` is at least as far from 0 as that of `sample`.

    `kind` is scipy's `permutation_type`. The seed is fixed, so that equal data give an equal p.
    """

    def distance(arranged: np.ndarray, axis: int) -> np.ndarray:
        return np.abs(statistic(arranged, axis=axis)).round(9)  # Equal sums in any order must tie.

    found = stats.permutation_test(
        [sample],
        distance,
        permutation_type=kind,
        alternative="greater",
        n_resamples=_ARRANGEMENTS,
        batch=1000,
        rng=0,
    )
    return float(found.pvalue)


def survival(times: ArrayLike, happened: ArrayLike) -> tuple[list[float], list[float]]:
    """Kaplan and Meier's curve. Where the event has not `happened`, the run was cut short."""
    cut_short = ~np.asarray(happened, dtype=bool)
    curve = stats.ecdf(stats.CensoredData.right_censored(np.asarray(times), cut_short)).sf
    return [0, *curve.quantiles.tolist()], [1, *curve.probabilities.tolist()]


def log_rank(first: Times, second: Times) -> float:
    """Two-sided, over the ways to deal the runs to the two groups.

    The usual chi-squared p is too small for a few runs. The statistic is still divided by its
    standard error, which keeps the level where one group's runs are cut short sooner.
    """
    times, happened, in_first = _pooled(first, second)
    # By run and by time of an event.
    at_risk = times[:, None] >= np.unique(times[happened])
    events = happened[:, None] & (times[:, None] == np.unique(times[happened]))
    running, ending = at_risk.sum(axis=0), events.sum(axis=0)
    spread = ending * (running - ending) / np.maximum(running - 1, 1)

    def excess_and_variance(ours: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        share = ours @ at_risk / running
        return ours @ happened - share @ ending, (share * (1 - share)) @ spread

    def standardised(ours: np.ndarray, axis: int) -> np.ndarray:
        excess, variance = excess_and_variance(ours)
        return excess / np.sqrt(np.where(variance > 0, variance, np.inf))

    ours = in_first.astype(float)
    if excess_and_variance(ours)[1] == 0:  # No event could have gone to the other group.
        return np.nan
    return _permutation_p(ours, standardised, "pairings")


def hazard_ratio(first: Times, second: Times) -> Interval:
    """How many times as fast the first group's events come, with a 95% profile interval.

    It is Cox's estimate with Firth's penalty, which keeps it finite when all of one group come
    first. Peto's simpler one is far too large where the faster group is the smaller.
    """
    times, happened, in_first = _pooled(first, second)
    ours, theirs = (_at_risk(times, happened, group) for group in (in_first, ~in_first))
    if not (ours * theirs).any():
        return {"mean": np.nan, "low": np.nan, "high": np.nan}

    def misfit(log_ratio: float) -> float:
        total = ours * np.exp(log_ratio) + theirs
        information = (ours * np.exp(log_ratio) * theirs / total**2).sum()
        likelihood = log_ratio * in_first[happened].sum() - np.log(total).sum()
        return float(-2 * likelihood - np.log(information))

    best = optimize.minimize_scalar(misfit, bounds=_LOG_RATIOS)
    limit = best.fun + stats.chi2.ppf(0.95, 1)
    low, high = (optimize.brentq(lambda at: misfit(at) - limit, best.x, e) for e in _LOG_RATIOS)
    return {"mean": math.exp(best.x), "low": math.exp(low), "high": math.exp(high)}


def _at_risk(times: np.ndarray, happened: np.ndarray, group: np.ndarray) -> np.ndarray:
    """The size of `group` at each event. Those that tie leave it by equal shares, as in Efron's."""
    sizes: list[float] = []
    for time, events in zip(*np.unique(times[happened], return_counts=True), strict=True):
        leaving = group[happened & (times == time)].sum()
        sizes.extend(group[times >= time].sum() - leaving * np.arange(events) / events)
    return np.array(sizes)


def _pooled(first: Times, second: Times) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    times, happened = (np.concatenate(both) for both in zip(first, second, strict=True))
    return times.astype(float), happened.astype(bool), np.arange(len(times)) < np.size(first[0])


def rank_correlation(x: ArrayLike, y: ArrayLike) -> Interval:
    """Spearman's, with a 95% interval on Fisher's scale.

    Bonett and Wright's error is too small under ties or heavy tails, and the jackknife's on few
    pairs, so it takes the larger. Neither sees the rare pair that goes against a strong trend, so
    it also allows for a share of pairs that is small enough to have been missed.
    """
    pairs = np.array([x, y], dtype=float)
    count = pairs.shape[1]
    if count < 4 or np.isnan(mean := _spearman(pairs)):
        return {"mean": np.nan, "low": np.nan, "high": np.nan}
    missed = 1 - 0.025 ** (1 / count)
    low, high = mean - missed * (1 + mean), mean + missed * (1 - mean)
    if abs(mean) < 1:
        half = max(
            stats.norm.ppf(0.975) * np.sqrt((1 + mean**2 / 2) / (count - 3)),
            stats.t.ppf(0.975, count - 1) * _jackknife_error(pairs) / (1 - mean**2),
        )
        low = min(low, math.tanh(math.atanh(mean) - half))
        high = max(high, math.tanh(math.atanh(mean) + half))
    return {"mean": mean, "low": low, "high": high}


def _spearman(pairs: np.ndarray) -> float:
    """Rounded, so that a perfect correlation is exactly 1."""
    if np.ptp(pairs, axis=1).min() == 0:
        return np.nan
    return round(float(np.corrcoef(stats.rankdata(pairs, axis=1))[0, 1]), 12)


def _jackknife_error(pairs: np.ndarray) -> float:
    group = draws("folds").permutation(pairs.shape[1]) % _JACKKNIFE_GROUPS
    without_one = [_spearman(pairs[:, group != one]) for one in np.unique(group)]
    return float(np.sqrt((len(without_one) - 1) * np.nanvar(without_one)))


def share_interval(right: ArrayLike) -> Interval:
    """Wilson's 95% interval for independent items. A tie may count as a half."""
    credits = np.asarray(right, dtype=float)
    low, high = proportion_confint(credits.sum(), len(credits), method="wilson")
    mean = float(credits.mean())
    return {"mean": mean, "low": min(float(low), mean), "high": max(float(high), mean)}
