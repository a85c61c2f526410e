"""AxBench: concept, instruction and fluency (Wu et al., 2025)."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from riley.evaluation.bench import Bench, Trial, asking, for_all, groups_of
from riley.evaluation.findings import Findings, Measure, by_dial, dial_table
from riley.evaluation.methods.method import Method, Variant
from riley.evaluation.rating import ASPECTS, overall
from riley.report.page import Table
from riley.stats import known_mean

TITLE = "AxBench"


@dataclass(frozen=True)
class _Scored:
    ratings: NDArray
    cut_off: NDArray
    factors: dict[str, str]


def run(bench: Bench) -> Findings:
    instructions, dials = bench.inputs.instructions, bench.dial_names
    trials = bench.grid(list(map(asking, instructions)))
    half = len(instructions) // 2 * len(dials)
    choosing, scoring = trials[:half], trials[half:]
    scored = bench.each(lambda method: _score(bench, method, choosing, scoring))
    scores, groups = {name: overall(result.ratings) for name, result in scored.items()}, groups_of(scoring)
    proxy = " (proxy)" if bench.rater.is_proxy else ""
    per_dial = by_dial({name: known_mean(values.reshape(-1, len(dials)), 0) for name, values in scores.items()}, dials)
    factors = {name: result.factors for name, result in scored.items()}
    aspects = [
        Measure(aspect, f"{aspect}{proxy}, 0 to 2", {name: r.ratings[:, column] for name, r in scored.items()}, groups)
        for column, aspect in enumerate(ASPECTS)
    ]
    cut_off = {name: result.cut_off for name, result in scored.items()}
    return Findings(
        f"{len(instructions)} instructions from {bench.inputs.instruction_source}, each under every dial. On the "
        "first half, each dial gets its best factor: a module's strength, a vector's scale or a prompt. The second "
        "half gives the score, which is the harmonic mean of three ratings. "
        f"Replies have up to {bench.config.eval.axbench_tokens} tokens. Unlike in AxBench itself, there are a few "
        "factors and not 14, one call gives all three ratings, and one that fails is left out, not counted as 0.",
        [
            Measure("score", f"score{proxy}, 0 to 2", scores, groups, headline=True),
            *aspects,
            Measure("cut_off", "hit the length limit", cut_off, groups, "lower", percent=True),
        ],
        {"proxy": bench.rater.is_proxy, "score_by_dial": per_dial, "factors": factors},
        [
            dial_table("The score, by dial", per_dial),
            Table("The factors", ["", *dials], [[name, *row.values()] for name, row in factors.items()], True, True),
        ],
        ["AxBench is a proxy: with no LLM as eval_judge, local scorers gave its ratings."] if proxy else [],
    )


def _score(bench: Bench, method: Method, choosing: list[Trial], scoring: list[Trial]) -> _Scored:
    candidates = [(variant, strength) for variant in method.variants for strength in method.strengths]
    dials = bench.dial_names

    def rate(candidate: tuple[Variant, float], trials: list[Trial]) -> tuple[NDArray, list[bool]]:
        variant, strength = candidate
        trials = [replace(trial, state=dict.fromkeys(trial.state, strength)) for trial in trials]
        answers = bench.answer(method, trials, variant, bench.config.eval.axbench_tokens)
        return bench.ratings(trials, answers), [answer.cut_off for answer in answers]

    best = np.zeros(len(dials), dtype=int)
    if len(candidates) > 1:
        merits = for_all(candidates, lambda candidate: overall(rate(candidate, choosing)[0]).reshape(-1, len(dials)))
        best = np.nan_to_num(known_mean(merits, axis=1)).argmax(axis=0)
    ratings, cut_off = np.empty((len(scoring), len(ASPECTS))), np.empty(len(scoring))

    def score(winner: int) -> None:
        rows = np.flatnonzero(best[bench.requested(scoring)] == winner)
        ratings[rows], cut_off[rows] = rate(candidates[winner], [scoring[row] for row in rows])

    for_all(sorted(set(best.tolist())), score)
    names = [variant.name if len(method.variants) > 1 else f"{strength:g}" for variant, strength in candidates]
    return _Scored(ratings, cut_off, {dial: names[winner] for dial, winner in zip(dials, best, strict=True)})
