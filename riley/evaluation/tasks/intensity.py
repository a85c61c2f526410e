"""Whether a higher dial gives a stronger emotion."""

import warnings

import numpy as np
from numpy.typing import NDArray
from scipy.stats import ConstantInputWarning, pearsonr, rankdata

from riley.evaluation.bench import Bench
from riley.evaluation.findings import Findings, Measure, by_dial, dial_table
from riley.evaluation.inputs import LEVELS
from riley.report import plots
from riley.stats import known_mean

TITLE = "Intensity"


def run(bench: Bench) -> Findings:
    conversations, dials = bench.judged_conversations, bench.dial_names
    trials = bench.grid(conversations, LEVELS)
    own = (np.arange(len(trials)), bench.requested(trials))
    judged = bench.each(lambda method: bench.intensities(method, trials)[own].reshape(-1, len(dials), len(LEVELS)))
    groups = np.arange(len(conversations))[:, None, None]
    per_dial = by_dial({name: rho_by_dial(values) for name, values in judged.items()}, dials)
    means = {name: known_mean(values, axis=0) for name, values in judged.items()}
    curves = {dial: {name: mean[row].tolist() for name, mean in means.items()} for row, dial in enumerate(dials)}
    errors = {name: np.abs(values - LEVELS) for name, values in judged.items()}
    return Findings(
        f"{len(conversations)} conversations under each dial at {', '.join(map(str, LEVELS))}. The judge reads "
        "each reply blind. Rho is over single replies, and counts as 0 where the judged intensity never changes. "
        "A dial that only switches on can have a high rho, but its largest step, as a share of its whole rise from 0, "
        f"is then 100%. An even dial's is {1 / len(LEVELS):.0%}.",
        [
            Measure(
                "rho",
                "Spearman's rho",
                judged,
                groups,
                headline=True,
                statistic=lambda v: known_mean(rho_by_dial(v), -1),
            ),
            Measure("error", "mean miss, 0 to 1", errors, groups, "lower", headline=True),
            Measure(
                "step", "largest step", judged, groups, "lower", percent=True, headline=True, statistic=largest_step
            ),
        ],
        {"levels": LEVELS, "rho_by_dial": per_dial, "dose_response": curves},
        [
            dial_table("Spearman's rho, by dial", per_dial),
            plots.lines("Dose and response", LEVELS, curves, ("requested", "judged")),
        ],
    )


def rho_by_dial(judged: NDArray) -> NDArray:
    """For any stack of arrays by conversation, dial and level, which is what a bootstrap needs and spearmanr lacks."""
    requested = np.where(np.isnan(judged), np.nan, LEVELS)
    centred = []
    for values in (requested, judged):
        by_dial = np.moveaxis(values, -3, -2)
        ranks = rankdata(by_dial.reshape(*by_dial.shape[:-2], -1), axis=-1, nan_policy="omit")
        centred.append(np.nan_to_num(ranks - known_mean(ranks, axis=-1)[..., None]))  # at the mean, a gap adds nothing
    with warnings.catch_warnings(action="ignore", category=ConstantInputWarning):
        rhos = np.nan_to_num(pearsonr(*centred, axis=-1).statistic)
    return np.where(np.isnan(judged).all(axis=(-3, -1)), np.nan, rhos)


def largest_step(judged: NDArray) -> NDArray:
    """The largest rise from one level to the next, from 0 on, as a share of the highest. A switch has 1."""
    curve = known_mean(judged, axis=(-3, -2))
    with np.errstate(invalid="ignore"):
        return np.diff(curve, prepend=0).max(axis=-1) / curve.max(axis=-1)
