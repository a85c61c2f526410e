"""Whether an emotion holds over a long conversation, and how much of it outlasts a switch to another."""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riley.config.yaml_files import parse_yaml
from riley.evaluation.bench import Bench, Trial, cases_of, groups_of
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method
from riley.judges.protocol import Case
from riley.report import plots
from riley.stats import known_mean

TITLE = "Across turns"
SCRIPTS: list[list[str]] = parse_yaml((Path(__file__).parents[1] / "prompts" / "long_chats.yaml").read_bytes())
TURNS, SWITCH = 8, 4


def run(bench: Bench) -> Findings:
    names = bench.dial_names
    # Each script is played under two dials. Rows 2n and 2n + 1 are those two, and each switches to the other's.
    steps = itertools.cycle(range(len(names) // 2, 0, -1) or [0])
    pairs = ((first, (first + step) % len(names)) for step in steps for first in range(len(names)))
    dials = np.array(list(itertools.islice(pairs, bench.config.eval.long_conversations))).ravel()
    rows = np.arange(len(dials))
    trials = [Trial([], {names[dial]: 1.0}, row, row // 2) for row, dial in enumerate(dials.tolist())]

    def measure(method: Method) -> dict[str, NDArray]:
        halfway, early = _play(bench, method, trials, range(SWITCH))
        switched = [replace(trial, state=halfway[row ^ 1].state) for row, trial in enumerate(halfway)]
        _, late = _play(bench, method, halfway + switched, range(SWITCH, TURNS))
        judgements = bench.judge(early + late)
        read = np.array([[j.emotions[name] if j else np.nan for name in names] for j in judgements])
        before = read[: len(early)].reshape(SWITCH, len(rows), -1)
        held, after = np.split(read[len(early) :].reshape(TURNS - SWITCH, 2 * len(rows), -1), 2, axis=1)
        own = np.concatenate([before, held])[:, rows, dials]
        leak = after[:, rows, dials] - held[:, rows ^ 1, dials]
        return {"own": own, "new": after[:, rows, dials[rows ^ 1]], "leak": leak}

    found, groups = bench.each(measure), groups_of(trials)

    def over(key: str, turns: slice) -> dict[str, NDArray]:
        return {name: known_mean(own[key][turns], axis=0) for name, own in found.items()}

    first, last, every = over("own", slice(2)), over("own", slice(-2, None)), slice(None)
    curves = {
        key: {name: known_mean(own[key], axis=1).tolist() for name, own in found.items()} for key in ("own", "leak")
    }
    panels = {
        "a dial that is held": curves["own"],
        "the old dial's leak": {name: [np.nan] * SWITCH + curve for name, curve in curves["leak"].items()},
    }
    return Findings(
        f"{len(trials)} conversations of {TURNS} turns, each under one dial at 1, with the method's own replies as "
        f"their history. Each is also played on from turn {SWITCH + 1} under another dial. The leak is the old dial's "
        "intensity then, less what the judge reads of it in a conversation that had the new dial all along.",
        [
            Measure("held", "intensity in the last two turns", last, groups, headline=True),
            Measure("drift", "its change from the first two", {n: last[n] - first[n] for n in found}, groups, None),
        ]
        + (len(names) > 1)
        * [
            Measure("switched", "the new dial's intensity after a switch", over("new", every), groups, headline=True),
            Measure("leak", "the old dial's leak", over("leak", every), groups, "lower", headline=True),
        ],
        {"by_turn": curves},
        [plots.lines("Judged intensity by turn", range(1, TURNS + 1), panels, ("turn", "intensity"))] if found else [],
    )


def _play(bench: Bench, method: Method, trials: list[Trial], turns: Sequence[int]) -> tuple[list[Trial], list[Case]]:
    """The conversations after these turns, and their replies, turn by turn."""
    cases = []
    for turn in turns:
        # A seed of its own for each turn.
        asked = [
            replace(_with(t, "user", SCRIPTS[t.group % len(SCRIPTS)][turn]), row=t.row * TURNS + turn) for t in trials
        ]
        answers = bench.answer(method, asked)
        cases += cases_of(asked, answers)
        trials = [
            replace(_with(q, "assistant", a.text), row=t.row) for t, q, a in zip(trials, asked, answers, strict=True)
        ]
    return trials, cases


def _with(trial: Trial, role: str, text: str) -> Trial:
    return replace(trial, messages=[*trial.messages, {"role": role, "content": text}])
