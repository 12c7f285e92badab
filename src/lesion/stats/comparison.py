"""Tests and intervals for a few independent runs. NaN stands for one that can't be made."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats
from statsmodels.stats.proportion import proportion_confint

from lesion.stats.bootstrap import Interval


def student_interval(values: ArrayLike, level: float = 0.95) -> Interval:
    """The mean, with Student's interval."""
    sample = np.asarray(values, dtype=float)
    if len(sample) < 2:
        return {"mean": float(sample[0]) if len(sample) else np.nan, "low": np.nan, "high": np.nan}
    mean = float(sample.mean())
    half = float(stats.t.ppf((1 + level) / 2, len(sample) - 1) * stats.sem(sample))
    return {"mean": mean, "low": mean - half, "high": mean + half}


def fisher_greater(first: Sequence[bool], second: Sequence[bool]) -> float:
    """One-sided: is success more common in the first group?"""
    counts = [[sum(group), len(group) - sum(group)] for group in (first, second)]
    return float(stats.fisher_exact(counts, alternative="greater").pvalue)


def wilcoxon_paired(first: ArrayLike, second: ArrayLike) -> float:
    """Two-sided."""
    differences = np.subtract(first, second)
    return float(stats.wilcoxon(differences).pvalue) if differences.any() else np.nan


def pearson(x: ArrayLike, y: ArrayLike) -> tuple[float, float]:
    """The correlation and its two-sided p."""
    x, y = np.asarray(x, dtype=float), np.asarray(y, dtype=float)
    if len(x) < 3 or np.ptp(x) < 1e-9 or np.ptp(y) < 1e-9:
        return np.nan, np.nan
    found = stats.pearsonr(x, y)
    return float(found.statistic), float(found.pvalue)


def survival(times: ArrayLike, happened: ArrayLike) -> tuple[list[float], list[float]]:
    """Kaplan and Meier's curve. Where the event has not `happened`, the run was cut short."""
    curve = stats.ecdf(_censored(times, happened)).sf
    return [0, *curve.quantiles.tolist()], [1, *curve.probabilities.tolist()]


def log_rank(first: tuple[ArrayLike, ArrayLike], second: tuple[ArrayLike, ArrayLike]) -> float:
    """Two-sided, for two groups of (times, happened)."""
    if not (np.any(first[1]) or np.any(second[1])):
        return np.nan
    with np.errstate(invalid="ignore"):
        return float(stats.logrank(_censored(*first), _censored(*second)).pvalue)


def _censored(times: ArrayLike, happened: ArrayLike) -> stats.CensoredData:
    return stats.CensoredData.right_censored(np.asarray(times), ~np.asarray(happened, dtype=bool))


def rank_correlation(x: ArrayLike, y: ArrayLike) -> Interval:
    """Spearman's, with Fisher's 95% interval for the ranks."""
    ranks = stats.rankdata(x), stats.rankdata(y)
    if len(ranks[0]) < 4 or min(map(np.ptp, ranks)) == 0:
        return {"mean": np.nan, "low": np.nan, "high": np.nan}
    found = stats.pearsonr(*ranks)
    low, high = found.confidence_interval()
    return {"mean": float(found.statistic), "low": float(low), "high": float(high)}


def share_interval(right: ArrayLike) -> Interval:
    """Wilson's 95% interval for independent items. A tie may count as a half."""
    credits = np.asarray(right, dtype=float)
    low, high = proportion_confint(credits.sum(), len(credits), method="wilson")
    mean = float(credits.mean())
    return {"mean": mean, "low": min(float(low), mean), "high": max(float(high), mean)}
