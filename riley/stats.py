"""Error bars."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import bootstrap


@dataclass(frozen=True)
class Estimate:
    mean: float
    low: float
    high: float


def estimate(values: ArrayLike, groups: ArrayLike) -> Estimate:
    """The mean, with a 95% interval that resamples whole groups, such as conversations.

    For a paired comparison, pass the differences.
    """
    _, members = np.unique(np.asarray(groups), return_inverse=True)
    sums, counts = np.bincount(members, np.asarray(values, dtype=float)), np.bincount(members)
    interval = bootstrap(
        (sums, counts),
        lambda sums, counts, axis: sums.sum(axis) / counts.sum(axis),
        paired=True,
        method="percentile",
        rng=np.random.default_rng(0),
    ).confidence_interval
    return Estimate(float(sums.sum() / counts.sum()), float(interval.low), float(interval.high))
