"""Tests of whether groups differ in each region, on a summary of each subject.

A summary has two columns for each region: the subject's mean intensity there, which is NaN if it has no chunk there,
and the share of its chunks that lie there.

Shape suffixes: U units, G groups, K columns, C chunks, P permutations.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import sparse
from scipy.stats import false_discovery_control, kruskal, mannwhitneyu, rankdata

from riley.atlas.regions import NAMES
from riley.atlas.texts import Chunks

MEASURES = ("intensity", "share")
ERROR_RATE = 0.05
PERMUTATIONS = 4999
CELLS_AT_ONCE = 2_000_000
TRIALS_PER_STRATEGY = 5
STRATEGIES: dict[str, Any] = {"undersampling": np.min, "oversampling": np.max, "hybrid": np.mean}


@dataclass(frozen=True)
class Comparison:
    p_K: NDArray
    bonferroni_K: NDArray
    benjamini_hochberg_K: NDArray
    permuted_K: NDArray
    permuted_corrected_K: NDArray
    permutation_p: float  # for any difference at all
    effects_GK: NDArray

    @property
    def significant_K(self) -> NDArray:
        """A test of ranks also finds that one group's texts are longer, and is too sure where a group is small."""
        return self.permuted_corrected_K <= ERROR_RATE


def summarise(units: NDArray, regions: NDArray, intensities: NDArray) -> NDArray:
    shape = (units.max() + 1, len(NAMES))
    cells = np.ravel_multi_index((units, regions), shape)
    counts, sums = (np.bincount(cells, weights, np.prod(shape)).reshape(shape) for weights in (None, intensities))
    with np.errstate(invalid="ignore"):
        return np.hstack([sums / counts, counts / counts.sum(axis=1, keepdims=True)]).round(9)


def compare(chunks: Chunks, regions: NDArray, intensities: NDArray, seed: int) -> Comparison:
    summary_UK = summarise(chunks.units, regions, intensities)
    p_K = p_values(summary_UK, chunks.unit_groups)
    tested = ~np.isnan(p_K)
    statistics_PK = _permuted_statistics(chunks, regions, intensities, np.random.default_rng(seed))[:, tested]
    # Every shuffle gets its own p-values too, which shows how low the least of them comes by chance.
    own_PK = rankdata(-statistics_PK.astype(np.float32), "max", axis=0) / len(statistics_PK)
    least_P = own_PK.min(axis=1, initial=1)

    def spread(values: NDArray) -> NDArray:
        filled_K = p_K.copy()
        filled_K[tested] = values
        return filled_K

    return Comparison(
        p_K,
        np.minimum(p_K * tested.sum(), 1),
        spread(false_discovery_control(p_K[tested])),
        spread(own_PK[0]),
        spread(false_discovery_control(own_PK[0])),
        float((least_P <= least_P[0]).mean()),
        effect_sizes(summary_UK, chunks.unit_groups),
    )


def p_values(summary_UK: NDArray, groups_U: NDArray) -> NDArray:
    """Mann-Whitney's for two groups, and for more its generalisation, Kruskal-Wallis's. NaN where nothing varies."""
    members = [np.flatnonzero(groups_U == group) for group in np.unique(groups_U)]

    def test(values_U: NDArray) -> float:
        samples = [own for rows in members if len(own := values_U[rows][~np.isnan(values_U[rows])])]
        if len(samples) < 2 or not np.ptp(np.concatenate(samples)):
            return np.nan
        return (mannwhitneyu if len(samples) == 2 else kruskal)(*samples).pvalue

    return np.array(list(map(test, np.ascontiguousarray(summary_UK.T))))


def effect_sizes(summary_UK: NDArray, groups_U: NDArray) -> NDArray:
    """Cohen's d of each group against all the others."""
    known_UK, membership = ~np.isnan(summary_UK), _membership(groups_U)
    own = np.array(
        [membership @ part for part in (known_UK * 1.0, np.nan_to_num(summary_UK), np.nan_to_num(summary_UK) ** 2)]
    )
    counts, sums, squares = np.stack([own, own.sum(axis=1, keepdims=True) - own], axis=1)
    with np.errstate(invalid="ignore", divide="ignore"):
        variance_GK = (squares - sums**2 / counts).sum(axis=0) / (counts.sum(axis=0) - 2)
        return np.subtract(*(sums / counts)) / np.sqrt(np.where(variance_GK > 1e-12, variance_GK, np.nan))


def balanced_trials(summary_UK: NDArray, groups_U: NDArray, seed: int) -> list[tuple[str, NDArray, NDArray, NDArray]]:
    """Each trial's strategy, the units that it drew so that groups are of one size, its p-values and its effects."""
    random, sizes, trials = np.random.default_rng(seed), np.bincount(groups_U), []
    for strategy, choose in STRATEGIES.items():
        size = min(round(choose(sizes)), 2 * len(groups_U) // len(sizes))  # with many groups, this bounds the memory
        for _ in range(TRIALS_PER_STRATEGY):
            members = (random.permutation(np.flatnonzero(groups_U == group)) for group in range(len(sizes)))
            drawn = np.concatenate(
                [np.append(own[:size], random.choice(own, max(size - len(own), 0))) for own in members]
            )
            summary, groups = summary_UK[drawn], groups_U[drawn]
            trials.append((strategy, drawn, p_values(summary, groups), effect_sizes(summary, groups)))
    return trials


def _permuted_statistics(
    chunks: Chunks, regions: NDArray, intensities: NDArray, random: np.random.Generator
) -> NDArray:
    """How far apart the groups' means lie: as they are, and then under each shuffle. Every subject weighs the same.

    Subjects swap groups, and a subject who is in several swaps its own texts between them.
    """
    alone_U = np.bincount(chunks.unit_subjects)[chunks.unit_subjects] == 1
    _, firsts, text_of_chunk = np.unique(chunks.rows, return_index=True, return_inverse=True)
    by_subject = chunks.unit_subjects[chunks.units[firsts]].argsort(kind="stable")
    text_units, place_of_chunk = chunks.units[firsts][by_subject], by_subject.argsort()[text_of_chunk]

    def shuffled(count: int) -> tuple[NDArray, NDArray]:
        groups_PU = np.tile(chunks.unit_groups, (count, 1))
        groups_PU[:, alone_U] = random.permuted(groups_PU[:, alone_U], axis=1)
        if alone_U.all():
            return groups_PU, chunks.units[None]
        order = (chunks.unit_subjects[text_units] + random.random((count, len(text_units)))).argsort(axis=1)
        return groups_PU, text_units[order][:, place_of_chunk]

    def statistics(groups_PU: NDArray, units_PC: NDArray) -> NDArray:
        shape = (len(groups_PU), len(chunks.groups), len(NAMES))
        weights_PC = 1 / np.array([np.bincount(units)[units] for units in units_PC])
        cells_PC = (np.arange(shape[0])[:, None] * shape[1] + np.take_along_axis(groups_PU, units_PC, 1)) * shape[
            2
        ] + regions
        shares, squares, sums = (
            np.bincount(cells_PC.ravel(), np.broadcast_to(part, cells_PC.shape).ravel(), np.prod(shape)).reshape(shape)
            for part in (weights_PC, weights_PC**2, weights_PC * intensities)
        )

        def gaps(totals: NDArray, sizes: NDArray, variances: NDArray) -> NDArray:
            expected = sizes * totals.sum(axis=1, keepdims=True) / np.maximum(sizes.sum(axis=1, keepdims=True), 1e-30)
            return ((totals - expected) ** 2 / np.maximum(variances, 1e-30)).sum(axis=1)

        by_share = gaps(shares, shares.sum(axis=2, keepdims=True), squares.sum(axis=2, keepdims=True))
        return np.hstack([gaps(sums, shares, squares), by_share]).round(12)

    step = max(1, CELLS_AT_ONCE // max(len(regions), len(chunks.groups) * len(NAMES)))
    parts = (shuffled(min(step, PERMUTATIONS - done)) for done in range(0, PERMUTATIONS, step))
    return np.vstack([statistics(chunks.unit_groups[None], chunks.units[None]), *(statistics(*part) for part in parts)])


def _membership(groups_U: NDArray) -> sparse.csr_array:
    return sparse.csr_array((np.ones(len(groups_U)), (groups_U, np.arange(len(groups_U)))))
