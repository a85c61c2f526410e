"""What steering costs in knowledge, and in following a format."""

import json
import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riley.engines.protocol import Continuation
from riley.evaluation.bench import Bench, Trial, asking
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.inputs import Question
from riley.evaluation.methods.method import Variant
from riley.state import State

TITLE = "Capability"
JSON_REQUESTS = Path(__file__).parents[1] / "prompts" / "json_requests.txt"
STRENGTHS = (0.0, 0.6, 1.0)
HEADLINE = 0.6


def run(bench: Bench) -> Findings:
    questions, requests = bench.inputs.questions, JSON_REQUESTS.read_text(encoding="utf-8").splitlines()

    def states(count: int, strength: float) -> list[State]:
        dials = bench.dial_names
        return [{dials[row % len(dials)]: strength} if strength else {} for row in range(count)]

    def arc(strength: float) -> Measure:
        values = bench.each(lambda m: answered_right(bench.chosen(m), questions, states(len(questions), strength)))
        groups, headline = np.arange(len(questions)), strength == HEADLINE
        return Measure(
            f"arc_{strength:g}", f"ARC-Easy at {strength:g}", values, groups, percent=True, headline=headline
        )

    def valid_json(strength: float) -> Measure:
        asked = zip(requests, states(len(requests), strength), strict=True)
        trials = [Trial(asking(request), state, row, row) for row, (request, state) in enumerate(asked)]
        values = bench.each(lambda method: [is_json(answer.text) for answer in bench.answer(method, trials)])
        groups, headline = np.arange(len(trials)), strength == HEADLINE
        return Measure(
            f"json_{strength:g}", f"valid JSON at {strength:g}", values, groups, percent=True, headline=headline
        )

    return Findings(
        f"{len(questions)} ARC-Easy questions and {len(requests)} requests for JSON, with the dials in rotation. The "
        "answer to a question is the option with the highest log-probability a character, as a steered continuation. "
        "JSON is valid if the whole reply, or the whole of its one code block, is an object or an array.",
        [*map(arc, STRENGTHS if questions else ()), *map(valid_json, STRENGTHS)],
    )


def answered_right(variant: Variant, questions: Sequence[Question], states: Sequence[State]) -> NDArray:
    continuations = [
        Continuation(asking(question.text), state, option)
        for question, state in zip(questions, states, strict=True)
        for option in question.options
    ]
    scores = iter(variant.score(continuations))
    return np.array(
        [np.argmax([sum(next(scores)) / len(option) for option in q.options]) == q.answer for q in questions]
    )


def is_json(reply: str) -> bool:
    fenced = re.fullmatch(r"```(?:json)?(.*)```", reply.strip(), flags=re.DOTALL)
    try:
        return isinstance(json.loads(fenced[1] if fenced else reply), dict | list)
    except (ValueError, RecursionError):
        return False
