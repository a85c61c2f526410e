"""Error bars, and paired tests."""

import warnings
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.stats import bootstrap, t, ttest_1samp

RESAMPLES = 2000


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


def estimate(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """The mean, with a 95% interval that resamples whole groups, such as conversations. NaN is a missing value.

    For a paired comparison, pass the differences.
    """
    sums, counts = _totals(values, groups)
    return estimate_statistic(lambda picks: sums[picks].sum(-1) / counts[picks].sum(-1), len(sums))


def estimate_statistic(statistic: Callable[[NDArray], NDArray], group_count: int) -> Estimate:
    """`statistic` takes indices of groups along the last axis. With under two groups, the interval is NaN.

    It is Student's interval on the bootstrap's standard error. The bootstrap's percentiles are too close together
    when groups are few.
    """
    everyone = np.arange(group_count)
    whole = float(statistic(everyone)) if group_count else np.nan
    if group_count < 2 or np.isnan(whole):
        return Estimate(whole, np.nan, np.nan)
    with warnings.catch_warnings(action="ignore"):  # about its own interval, which is not used
        resampled = bootstrap(
            (everyone,),
            lambda picks, axis: statistic(picks.astype(int)),
            n_resamples=RESAMPLES,
            batch=200,
            method="percentile",
            rng=np.random.default_rng(0),
        ).bootstrap_distribution
    error = np.nanstd(resampled) * np.sqrt(group_count / (group_count - 1))
    margin = float(t.ppf(0.975, group_count - 1) * error)
    return Estimate(whole, whole - margin, whole + margin)


def known_mean(values: ArrayLike, axis: int | tuple[int, ...] | None = None) -> Any:
    """NaN where nothing is known, without NumPy's warning."""
    numbers = np.asarray(values, dtype=float)
    with np.errstate(invalid="ignore"):
        return np.nansum(numbers, axis) / (~np.isnan(numbers)).sum(axis)


def resampled_means(values: NDArray, random: np.random.Generator, resamples: int = 1000) -> NDArray:
    """Each column's mean under each bootstrap of the rows. NaN is a missing value."""
    rows, known, filled = len(values), (~np.isnan(values)).astype(float), np.nan_to_num(values)
    # As weights, a hundred at a time: copies of many rows and columns would not fit in memory.
    parts = (random.integers(rows, size=(100, rows)) for _ in range(resamples // 100))
    weights = (np.array([np.bincount(picks, minlength=rows) for picks in part], dtype=float) for part in parts)
    with np.errstate(invalid="ignore"):
        return np.concatenate([part @ filled / (part @ known) for part in weights])


def jackknife_margin(repeats: NDArray) -> NDArray:
    """Half a 95% interval, from a result's repeats along the first axis, each without one group of the data."""
    count = len(repeats)
    return t.ppf(0.975, count - 1) * np.sqrt((count - 1) * np.var(repeats, axis=0))


def paired_p_value(differences: ArrayLike, groups: ArrayLike, comparisons: int = 1) -> float:
    """A t-test of the groups' mean differences against zero, with Bonferroni's correction."""
    sums, counts = _totals(differences, groups)
    means = sums / counts
    if np.ptp(means) < 1e-12:  # with no spread, the statistic is 0/0 or infinite
        return float(abs(means[0]) < 1e-12)
    return min(1.0, comparisons * float(ttest_1samp(means, 0).pvalue))


def _totals(values: ArrayLike, groups: ArrayLike) -> tuple[NDArray, NDArray]:
    numbers = np.asarray(values, dtype=float)
    known = ~np.isnan(numbers)
    _, members = np.unique(np.broadcast_to(groups, numbers.shape)[known], return_inverse=True)
    return np.bincount(members, numbers[known]), np.bincount(members)
