"""Whether a mix shows all of its emotions, and no others."""

import itertools
from random import Random

import numpy as np
from numpy.typing import NDArray

from riley.evaluation.bench import Bench, Trial, groups_of
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.inputs import MIX_SIZES
from riley.judges.match import composition_error

TITLE = "Composition"
APPEARS = 0.2  # the rubric's faint tint
SIZE_NAMES = dict(zip(MIX_SIZES, ("pairs", "triples", "quadruples"), strict=True))
LABELS = {
    "present": "requested emotions that appear",
    "stray": "other emotions that appear",
    "error": "composition error",
}


def run(bench: Bench) -> Findings:
    trials = _trials(bench)
    if not trials:
        return Findings("A module with one dial has no mixes.", [])
    requested = np.array([[trial.state.get(name, 0) for name in bench.dial_names] for trial in trials])
    scored = bench.each(lambda method: composition(requested, bench.intensities(method, trials)))
    sizes, groups = (requested > 0).sum(axis=1), groups_of(trials)
    parts = {"": sizes > 0} | {name: sizes == size for size, name in SIZE_NAMES.items() if size in sizes}
    measures = [
        Measure(
            f"{key}_{part}".strip("_"),
            f"{label}, in {part}" if part else label,
            {name: values[key][rows] for name, values in scored.items()},
            groups[rows],
            "higher" if key == "present" else "lower",
            percent=key != "error",
            headline=not part and key != "stray",
        )
        for key, label in LABELS.items()
        for part, rows in parts.items()
    ]
    return Findings(
        f"{bench.config.eval.mixes} mixes of each size, with every dial in them at 1. An emotion appears if the judge "
        f"reads at least {APPEARS} of it. The error is the share of the judged emotion that is on the wrong dial.",
        measures,
    )


def composition(requested: NDArray, judged: NDArray) -> dict[str, NDArray]:
    """For each reply, from a row of dials' values on each side."""
    asked, appears = requested > 0, np.where(np.isnan(judged), np.nan, judged >= APPEARS)
    errors = [
        np.nan if np.isnan(read).any() else composition_error(dict(enumerate(wanted)), dict(enumerate(read)))
        for wanted, read in zip(requested, judged, strict=True)
    ]
    with np.errstate(invalid="ignore"):  # a mix of all dials leaves no others
        shares = [(appears * kind).sum(axis=1) / kind.sum(axis=1) for kind in (asked, ~asked)]
    return {"present": shares[0], "stray": shares[1], "error": np.array(errors)}


def _trials(bench: Bench) -> list[Trial]:
    conversations, random, trials = bench.conversations, Random(bench.config.seed), []
    for size in MIX_SIZES:
        mixes = list(itertools.combinations(bench.dial_names, size))
        random.shuffle(mixes)
        for number, names in zip(range(bench.config.eval.mixes), itertools.cycle(mixes), strict=False):
            group = number % len(conversations)
            trials.append(Trial(conversations[group], dict.fromkeys(names, 1.0), number, group))
    return trials
