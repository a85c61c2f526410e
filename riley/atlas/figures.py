"""Everything that results.json says of the groups and the regions."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr
from sklearn.metrics import silhouette_score

from riley.atlas.comparison import ERROR_RATE, MEASURES, STRATEGIES, balanced_trials, compare, summarise
from riley.atlas.regions import NAMES, REGIONS
from riley.atlas.texts import Chunks
from riley.data.ratings import Ratings
from riley.stats import known_mean, resampled_means
from riley.text import words

SILHOUETTE_CHUNKS = 1000


@dataclass(frozen=True)
class Mapped:
    """Each array has a row for each chunk."""

    chunks: Chunks
    embeddings: NDArray
    points: NDArray
    regions: NDArray
    intensities: NDArray


def group_figures(mapped: Mapped, seed: int) -> dict[str, Any]:
    chunks, names = mapped.chunks, mapped.chunks.groups
    summary_UK, random = summarise(chunks.units, mapped.regions, mapped.intensities), np.random.default_rng(seed)
    overall_U = np.bincount(chunks.units, mapped.intensities) / np.bincount(chunks.units)
    own = [np.column_stack([summary_UK, overall_U])[chunks.unit_groups == group] for group in range(len(names))]
    means_GK, draws_GBK = (
        np.array([known_mean(part, 0) for part in own]),
        np.array([resampled_means(part, random) for part in own]),
    )
    comparison, trials = (
        compare(chunks, mapped.regions, mapped.intensities, seed),
        balanced_trials(summary_UK, chunks.unit_groups, seed),
    )
    trial_p_TK, trial_effects_TGK = np.array([trial[2] for trial in trials]), np.array([trial[3] for trial in trials])

    differences_BK = _differences(chunks, summary_UK, random) if len(names) == 2 else np.empty(0)

    def tested(column: int) -> dict[str, Any]:
        difference = (
            _interval(np.subtract(*means_GK[:2, column]), differences_BK[:, column]) if len(names) == 2 else None
        )
        return {
            "means": {name: _interval(means_GK[g, column], draws_GBK[g, :, column]) for g, name in enumerate(names)},
            **({"difference": difference} if difference else {}),
            "cohens_d": dict(zip(names, comparison.effects_GK[:, column].tolist(), strict=True)),
            "p": float(comparison.p_K[column]),
            "p_bonferroni": float(comparison.bonferroni_K[column]),
            "p_benjamini_hochberg": float(comparison.benjamini_hochberg_K[column]),
            "p_permutation": float(comparison.permuted_K[column]),
            "p_permutation_corrected": float(comparison.permuted_corrected_K[column]),
            "significant": bool(comparison.significant_K[column]),
            "trials": {
                "mean_p": float(known_mean(trial_p_TK[:, column])),
                "share_significant": float((trial_p_TK[:, column] <= ERROR_RATE).mean()),
                "cohens_d": dict(zip(names, known_mean(trial_effects_TGK[:, :, column], 0).tolist(), strict=True)),
            },
        }

    regions = []
    for number, (name, coordinates) in enumerate(REGIONS.items()):
        measures = {measure: tested(step * len(NAMES) + number) for step, measure in enumerate(MEASURES)}
        counts = np.bincount(chunks.chunk_groups[mapped.regions == number], minlength=len(names)).tolist()
        significant = any(figures["significant"] for figures in measures.values())
        regions.append(
            {
                "name": name,
                "mni": coordinates,
                "significant": significant,
                "chunks": dict(zip(names, counts, strict=True)),
                **measures,
            }
        )
    silhouettes = _silhouettes(mapped, np.arange(len(summary_UK)), random)
    by_strategy = {
        strategy: known_mean([_silhouettes(mapped, trial[1], random) for trial in trials if trial[0] == strategy], 0)
        for strategy in STRATEGIES
    }
    groups = [
        {
            "name": name,
            "subjects": len(own[group]),
            "chunks": int((chunks.chunk_groups == group).sum()),
            "intensity": _interval(means_GK[group, -1], draws_GBK[group, :, -1]),
            "silhouette": float(silhouettes[group]),
            "silhouette_ratio": _ratio(silhouettes[group], silhouettes[0]),
            "silhouette_ratio_in_trials": {name: _ratio(found[group], found[0]) for name, found in by_strategy.items()},
        }
        for group, name in enumerate(names)
    ]
    return {"error_rate": ERROR_RATE, "permutation_p": comparison.permutation_p, "groups": groups, "regions": regions}


def against_ratings(mapped: Mapped, ratings: Ratings) -> dict[str, Any]:
    """Whether the intensity score goes with the arousal that people rated a chunk's words for."""
    rated = ([ratings[word][1] for word in words(text) if word in ratings] for text in mapped.chunks.texts)
    arousal = np.array([sum(own) / len(own) if own else np.nan for own in rated])
    known = ~np.isnan(arousal)
    pairs = np.column_stack([mapped.intensities, arousal])[known]
    used, regions = np.unique(mapped.regions[known], return_inverse=True)
    by_region = np.array([pairs[regions == number].mean(axis=0) for number in range(len(used))]).reshape(-1, 2)

    def rho(columns: NDArray) -> float:
        return float(spearmanr(*columns.T).statistic) if len(columns) > 2 and np.ptp(columns, axis=0).all() else np.nan

    return {
        "rated_chunks": int(known.sum()),
        "spearman_over_chunks": rho(pairs),
        "spearman_over_regions": rho(by_region),
        "arousal": {NAMES[region]: mean for region, mean in zip(used, by_region[:, 1].tolist(), strict=True)},
    }


def _differences(chunks: Chunks, summary_UK: NDArray, random: np.random.Generator) -> NDArray:
    """The first group's means less the second's, under bootstraps that keep a subject's two sides together."""
    sides = np.full((chunks.unit_subjects.max() + 1, 2, summary_UK.shape[1]), np.nan)
    sides[chunks.unit_subjects, chunks.unit_groups] = summary_UK
    return np.subtract(*np.split(resampled_means(sides.reshape(len(sides), -1), random), 2, axis=1))


def _interval(mean: float, draws: NDArray) -> dict[str, float]:
    known = draws[~np.isnan(draws)]
    low, high = np.percentile(known, [2.5, 97.5]) if len(known) else (np.nan, np.nan)
    return {"mean": float(mean), "low": float(low), "high": float(high)}


def _ratio(silhouette: float, first: float) -> float:
    return float(silhouette / first) if first > 0 else np.nan


def _silhouettes(mapped: Mapped, units: NDArray, random: np.random.Generator) -> NDArray:
    """How tightly each group's chunks cluster. A silhouette moves with the number of chunks, so all get the same."""
    chunks = mapped.chunks
    drawn = np.flatnonzero(np.isin(chunks.units, units))  # once each, since copies would look like tight clusters
    groups = chunks.chunk_groups[drawn]
    size = min(SILHOUETTE_CHUNKS, np.bincount(groups).min())
    samples = (random.choice(drawn[groups == group], size, replace=False) for group in range(len(chunks.groups)))
    return np.array(
        [
            silhouette_score(mapped.points[own], mapped.regions[own])
            if 1 < len(set(mapped.regions[own])) < size
            else np.nan
            for own in samples
        ]
    )
