"""A result beside its error bar and its two controls: shuffled labels, and random directions."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, TypeAlias

import numpy as np
import torch
from numpy.typing import ArrayLike, NDArray
from torch import Tensor

from riley.report.page import Cell, Table, number
from riley.stats import jackknife_margin
from riley.vectors.extraction import StorySums

DRAWS = 200
MAX_GROUPS = 8
MAX_LONE_SHARE = 0.1

Measure: TypeAlias = Callable[[Tensor], ArrayLike]  # of directions, which have a row for each word
Score: TypeAlias = dict[str, Any]


@dataclass(frozen=True)
class Scores:
    """Any array of results. Each control has a further, first axis of draws, and is NaN where it does not apply."""

    values: NDArray
    margins: NDArray
    shuffled: NDArray
    random: NDArray

    def at(self, *index: int, higher: bool = True, floor: float = -np.inf) -> Score:
        value, margin = float(self.values[index]), float(self.margins[index])
        controls = {name: _chance(value, getattr(self, name)[:, *index], higher) for name in ("shuffled", "random")}
        return {"value": value, "low": float(np.maximum(value - margin, floor)), "high": value + margin, **controls}


def controlled(
    measure: Measure,
    directions: Tensor,
    replicates: Iterable[Tensor] = (),
    random: Callable[[torch.Generator], Tensor] | None = None,
) -> Scores:
    """The error bars are a jackknife over the `replicates`. `random` draws what stands in for the directions."""
    generator = torch.Generator().manual_seed(0)
    random = random or (lambda generator: torch.randn(directions.shape, generator=generator))

    def each(variants: Iterable[Tensor]) -> NDArray:
        return np.array([np.asarray(measure(variant), dtype=float) for variant in variants])

    [values], repeats = each([directions]), each(replicates)
    return Scores(
        np.asarray(values),
        np.asarray(jackknife_margin(repeats) if len(repeats) > 1 else values * np.nan),
        each(directions[torch.randperm(len(directions), generator=generator)] for _ in range(DRAWS)),
        each(random(generator) for _ in range(DRAWS)),
    )


def without_each_group(sums: StorySums) -> Iterator[Tensor]:
    """The directions again, with an eighth of the stories left out each time."""
    folds = torch.arange(sums.counts_WK.shape[1])
    groups = min(MAX_GROUPS, len(folds))
    # A word's only story cannot be left out, so where many have just one, a jackknife would be far too sure.
    for group in range(groups) if groups > 1 and np.mean(np.equal(sums.origin.stories, 1)) <= MAX_LONE_SHARE else ():
        yield sums.vectors(folds % groups != group).directions_WLH


def correlations(first_NA: ArrayLike, second_NB: ArrayLike) -> NDArray:
    """Pearson's, between each column of the first and each of the second. A constant column gives 0."""
    left, right = (np.asarray(part, dtype=float) for part in (first_NA, second_NB))
    left, right = left - left.mean(axis=0), right - right.mean(axis=0)
    return left.T @ right / np.maximum(np.outer(np.linalg.norm(left, axis=0), np.linalg.norm(right, axis=0)), 1e-30)


def score_table(caption: str, scores: Mapping[str, Score], folded: bool = False) -> Table:
    def control(chance: Mapping[str, float]) -> Cell:
        return Cell(number(chance["mean"]), "" if np.isnan(chance["p"]) else f"p = {chance['p']:.3f}")

    def measured(score: Score) -> Cell:
        interval = "" if np.isnan(score["low"]) else f"{number(score['low'])} to {number(score['high'])}"
        return Cell(number(score["value"]), interval, strong=True)

    rows: list[list[Cell | str]] = [
        [label, measured(score), control(score["shuffled"]), control(score["random"])]
        for label, score in scores.items()
    ]
    return Table(caption, ["", "measured", "shuffled labels", "random directions"], rows, folded=folded)


def _chance(value: float, draws: NDArray, higher: bool) -> dict[str, float]:
    """The draws' mean, and how often one does as well."""
    if np.isnan(value) or np.isnan(draws).all():
        return {"mean": np.nan, "p": np.nan}
    as_good = (draws - value) * (1 if higher else -1) >= -1e-9
    return {"mean": float(np.nanmean(draws)), "p": float((as_good.sum() + 1) / (len(draws) + 1))}
