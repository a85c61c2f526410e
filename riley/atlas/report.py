"""The atlas's report."""

import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from nilearn.plotting import plot_markers
from numpy.typing import NDArray
from sklearn.manifold import TSNE

from riley.atlas.comparison import MEASURES, PERMUTATIONS, STRATEGIES, TRIALS_PER_STRATEGY
from riley.atlas.figures import Mapped
from riley.atlas.regions import COORDINATES, NAMES
from riley.report import plots
from riley.report.page import COLOURS, Cell, Part, Plot, Section, Table, number, write_page

CAUTION = (
    "Regions here are labels for clusters of text. They are not measurements of a brain, and are no basis for a "
    "diagnosis. The principal axes that place the clusters have no anatomical meaning."
)
LABELS = {"intensity": "intensity", "share": "share of a subject's chunks"}
TSNE_CHUNKS = 1500
MAX_SIDE_BY_SIDE = 4
QUOTES = 3
STEADY_SILHOUETTE = 10 * len(NAMES)  # chunks

Figures = Mapping[str, Any]


def write_report(path: Path, results: Figures, mapped: Mapped, quote: bool) -> None:
    sections = [_summary(results), _groups(results), _regions(results), _map(results, mapped)]
    if quote:
        sections.append(_quotes(mapped))
    write_page(
        path, "Atlas", f"{len(mapped.regions):,} chunks of text, in {len(results['groups'])} groups", sections, CAUTION
    )


def _summary(results: Figures) -> Section:
    found, stability = [region["name"] for region in results["regions"] if region["significant"]], results["stability"]
    seeds = "" if stability["seeds"] is None else f" {stability['seeds']:.0%} of the time under another seed, and"
    paragraphs = [
        f"The groups differ in {len(found)} of {len(NAMES)} regions, at an error rate of {results['error_rate']:.0%}"
        + (f": {', '.join(found)}." if 0 < len(found) < len(NAMES) else "."),
        f"Under {PERMUTATIONS:,} shuffles of the group labels, a difference this large has p = "
        f"{results['permutation_p']:.4f}.",
        f"A chunk keeps its region's name{seeds} {stability['flips']:.0%} of the time when axes are mirrored, which "
        "changes nothing about the texts.",
    ]
    return Section("Summary", paragraphs, results["warnings"])


def _groups(results: Figures) -> Section:
    groups = sorted(results["groups"], key=lambda group: -group["intensity"]["mean"])
    rows: list[list[Cell | str]] = [
        [
            group["name"],
            f"{group['subjects']:,}",
            f"{group['chunks']:,}",
            _mean(group["intensity"]),
            *map(
                number, (group["silhouette"], group["silhouette_ratio"], *group["silhouette_ratio_in_trials"].values())
            ),
        ]
        for group in groups
    ]
    first = results["groups"][0]["name"]
    columns = ["", "subjects", "chunks", "intensity", "silhouette", f"its ratio to {first}", *STRATEGIES]
    means, lows, highs = (np.array([group["intensity"][key] for group in groups]) for key in ("mean", "low", "high"))
    errors = np.maximum([means - lows, highs - means], 0)
    about = (
        "Intensity is a score of words and punctuation, from 0.1 to 2. Intervals are 95%, from a bootstrap over "
        "subjects. A higher silhouette means that a group's chunks sit more tightly in their clusters."
    )
    caption = f"The last three columns are the same ratio in {TRIALS_PER_STRATEGY} balanced trials each"
    bars = plots.bars("The groups by intensity", [g["name"] for g in groups], {"": means}, "intensity", errors)
    fewest = min(group["chunks"] for group in groups)
    noisy = (
        f"Each silhouette is from {fewest} chunks, as many as the smallest group has, so their ratios are mostly noise."
    )
    return Section(
        "Groups", [about], [noisy] if fewest < STEADY_SILHOUETTE else [], parts=[bars, Table(caption, columns, rows)]
    )


def _regions(results: Figures) -> Section:
    regions, names = results["regions"], [group["name"] for group in results["groups"]]
    largest = sorted(results["groups"], key=lambda group: -group["chunks"])[:MAX_SIDE_BY_SIDE]
    shown = [name for name in names if name in {group["name"] for group in largest}]
    means = {name: [region["intensity"]["means"][name]["mean"] for region in regions] for name in shown}
    caption = "Mean intensity in each region" + (", for the largest groups" if len(shown) < len(names) else "")
    parts: list[Part] = [_brains(caption, means, signed=False)]
    if len(names) == 2:
        differences = {LABELS[m]: [region[m]["difference"]["mean"] for region in regions] for m in MEASURES}
        parts.append(_brains(f"{names[0]} less {names[1]}", differences, signed=True))
    effects = {LABELS[m]: [_effect(region[m]["cohens_d"])[1] for region in regions] for m in MEASURES}
    against = f"{names[0]} against {names[1]}" if len(names) == 2 else "the group that differs most, against the rest"
    marked = [region["name"] + (" *" if region["significant"] else "") for region in regions]
    parts.append(
        plots.bars(f"Effect sizes: {against}. A star marks a significant region", marked, effects, "Cohen's d")
    )
    for measure in MEASURES:
        columns = [
            "",
            *(names if shown == names else ()),
            "Cohen's d",
            "p",
            "Bonferroni",
            "Benjamini-Hochberg",
            "permutation",
            "corrected",
        ]
        rows = [_row(region["name"], region[measure], shown == names) for region in regions]
        parts.append(
            Table(
                f"{LABELS[measure].capitalize()}, with the significant in bold",
                [*columns, "trials under 0.05, %"],
                rows,
            )
        )
    test = "Mann-Whitney" if len(names) == 2 else "Kruskal-Wallis"
    about = (
        f"Each subject is summarised once in each region. As in the paper, the groups are compared by a {test} test, "
        "with two corrections that cover both measures in all regions. What decides is the permutation test of the "
        "means, after Benjamini-Hochberg's correction, since it also holds for small groups, for texts of unequal "
        "length, and for subjects who are in several groups. The balanced trials are uncorrected, and oversampling "
        "counts subjects twice, so they show only how steady a result is."
    )
    return Section("Regions", [about], parts=parts)


def _row(name: str, figures: Figures, with_means: bool) -> list[Cell | str]:
    group, effect = _effect(figures["cohens_d"])
    p_values = (
        figures[key]
        for key in ("p", "p_bonferroni", "p_benjamini_hochberg", "p_permutation", "p_permutation_corrected")
    )
    return [
        Cell(name, strong=figures["significant"]),
        *(map(_mean, figures["means"].values()) if with_means else ()),
        Cell(number(effect, signed=True), group if len(figures["cohens_d"]) > 2 else ""),
        *("n/a" if np.isnan(p) else "< 0.001" if p < 0.001 else f"{p:.3f}" for p in p_values),
        f"{100 * figures['trials']['share_significant']:.0f}",
    ]


def _map(results: Figures, mapped: Mapped) -> Section:
    plan, stability, rated = results["map"], results["stability"], results.get("ratings")
    paragraphs = [
        f"One map serves all groups. {plan['encoder']} embeds each chunk; three principal components keep "
        f"{sum(plan['variance']):.1%} of the variance; and {len(NAMES)} clusters get their regions by the "
        f"{plan['assignment']} assignment."
    ]
    if stability["clusters"] is not None:
        paragraphs.append(
            f"Whatever they are called, other seeds' clusters agree with these at {stability['clusters']:.2f} "
            "(adjusted Rand)."
        )
    if rated:
        paragraphs.append(
            "Against the rated arousal of a chunk's words, intensity has a Spearman's rho of "
            f"{number(rated['spearman_over_chunks'])} over {rated['rated_chunks']:,} chunks, and "
            f"{number(rated['spearman_over_regions'])} over regions."
        )
    sample = np.random.default_rng(plan["seed"]).permutation(len(mapped.regions))[:TSNE_CHUNKS]
    if not np.ptp(mapped.embeddings[sample], axis=0).any():
        return Section("The map", paragraphs)
    points = TSNE(perplexity=min(30, (len(sample) - 1) / 3), max_iter=500, random_state=0).fit_transform(
        mapped.embeddings[sample]
    )
    groups, names = mapped.chunks.chunk_groups[sample], mapped.chunks.groups
    commonest = sorted(np.argsort(-np.bincount(groups, minlength=len(names)), kind="stable")[: len(COLOURS)])
    labels = np.array([commonest.index(group) if group in commonest else -1 for group in groups])
    caption = f"t-SNE of {len(sample):,} chunks' whole embeddings" + (
        ", with only the largest groups shown" if -1 in labels else ""
    )
    return Section(
        "The map", paragraphs, parts=[plots.scatter(caption, {"": points}, labels, [names[g] for g in commonest])]
    )


def _quotes(mapped: Mapped) -> Section:
    rows = []
    for region in np.unique(mapped.regions):
        own = np.flatnonzero(mapped.regions == region)
        nearest = own[np.linalg.norm(mapped.points[own] - mapped.points[own].mean(axis=0), axis=1).argsort()[:QUOTES]]
        rows.append([NAMES[region], "\n".join(mapped.chunks.texts[index] for index in nearest)])
    return Section(
        "Texts", parts=[Table("The chunks nearest the middle of each region", ["", "chunks"], rows, prose=True)]
    )


def _brains(caption: str, panels: Mapping[str, Sequence[float]], signed: bool) -> Plot:
    values: NDArray = np.array(list(panels.values()))
    with matplotlib.rc_context(plots.STYLE), warnings.catch_warnings(action="ignore"):
        figure = Figure(figsize=(9.5, 2.7 * len(panels)))
        for row, (title, own) in enumerate(zip(panels, values, strict=True)):
            known = ~np.isnan(own)
            top = max(np.abs(np.nan_to_num(own if signed else values)).max(), 1e-9)
            place = (0, 1 - (row + 1) / len(panels), 0.97, 0.9 / len(panels))
            figure.text(0.01, 1 - (row + 0.08) / len(panels), title, size=11)
            if known.any():
                style = (
                    {"node_cmap": "RdBu_r", "node_vmin": -top} if signed else {"node_cmap": "YlOrRd", "node_vmin": 0}
                )
                edges = {"edgecolors": "#444444", "linewidths": 0.4}
                plot_markers(
                    own[known],
                    COORDINATES[known],
                    70,
                    node_vmax=top,
                    alpha=1,
                    figure=figure,
                    axes=place,
                    node_kwargs=edges,
                    **style,
                )
        return plots.finished(caption, figure, legend=False)


def _effect(by_group: Mapping[str, float]) -> tuple[str, float]:
    """Of two groups, the first's. Of more, the largest."""
    pairs = list(by_group.items())
    return pairs[0] if len(pairs) == 2 else max(pairs, key=lambda pair: abs(np.nan_to_num(pair[1])))


def _mean(figures: Mapping[str, float]) -> Cell:
    return (
        Cell("n/a")
        if np.isnan(figures["mean"])
        else Cell(f"{figures['mean']:.3f}", f"{figures['low']:.3f} to {figures['high']:.3f}")
    )
