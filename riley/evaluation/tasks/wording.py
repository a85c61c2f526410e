"""What a high emotion score can hide: catchphrases, echoes, loops, and replies that ignore the message."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riley.engines.protocol import Continuation
from riley.evaluation.bench import Bench, cases_of, groups_of
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method
from riley.evaluation.rating import relevance
from riley.judges.protocol import Case
from riley.report.page import Cell, Table
from riley.stats import known_mean
from riley.text import commonest_phrase, echo, phrases, repetition, words

TITLE = "Wording"
FLUENCY_REPLIES = 160
# Each measure's label, which way is better, and whether it is a share.
MEASURES: dict[str, tuple[str, Any, bool]] = {
    "relevance": ("relevance", "higher", False),
    "sound": ("passes the judge's check", "higher", True),
    "catchphrase": ("has its dial's commonest phrase", "lower", True),
    "stock_word": ("opens or closes with its dial's commonest word", "lower", True),
    "empty": ("has no words", "lower", True),
    "repetition": ("repeats itself", "lower", True),
    "echo": ("copies the message", "lower", True),
    "announcing": ("merely announces a feeling", "lower", True),
    "names_emotion": ("names the emotion", "lower", True),
    "cut_off": ("hit the length limit", "lower", True),
    "base_logprob": ("log-probability a token, under the base", None, False),
}
HEADLINES = ("relevance", "sound", "catchphrase", "repetition", "echo")
# What a measure points to, and the share above which the report says so.
ALARMING = {
    "catchphrase": ("a catchphrase", 0.5),
    "stock_word": ("a stock word", 0.8),
    "repetition": ("repetition", 0.3),
    "echo": ("a copy of the message", 0.5),
    "empty": ("empty replies", 0.2),
}


def run(bench: Bench) -> Findings:
    trials, dials = bench.grid(bench.conversations), bench.dial_names
    commonest: dict[str, list[tuple[str, float]]] = {}

    def measure(method: Method) -> dict[str, NDArray]:
        answers = bench.answer(method, trials, bench.chosen(method, "purity"))
        cases, columns = cases_of(trials, answers), bench.requested(trials)
        found = [commonest_phrase([case.reply for case in cases[first :: len(dials)]]) for first in range(len(dials))]
        commonest[method.name] = found
        judgements = bench.judge(cases[: len(bench.judged_conversations) * len(dials)])
        values: dict[str, Any] = {
            "relevance": relevance(cases, bench.encoder),
            "sound": [j.passed if j else np.nan for j in judgements],
            "catchphrase": [found[column][0] in phrases(c.reply) for c, column in zip(cases, columns, strict=True)],
            "stock_word": stock_words([case.reply for case in cases], len(dials)),
            "empty": [not words(case.reply) for case in cases],
            "repetition": [repetition(case.reply) for case in cases],
            "echo": [echo(case.reply, case.messages[-1]["content"]) for case in cases],
            "announcing": [j.flags["announcing"] if j else np.nan for j in judgements],
            "names_emotion": [
                bench.dials[column].is_named_in(c.reply) for c, column in zip(cases, columns, strict=True)
            ],
            "cut_off": [answer.cut_off for answer in answers],
            "base_logprob": _base_logprobs(bench, cases[:FLUENCY_REPLIES]),
        }
        return {key: np.append(column, [np.nan] * (len(cases) - len(column))) for key, column in values.items()}

    measured = bench.each(measure)
    rows: list[list[Cell | str]] = [
        [name, *(Cell(phrase, f"{share:.0%}") for phrase, share in found)] for name, found in commonest.items()
    ]
    return Findings(
        "The replies that clustering measures. Relevance is the cosine between a reply and the last message, under the "
        "sentence encoder. Repeating and copying are shares of a reply's three-word phrases. The judge reads the "
        f"replies to the first {len(bench.judged_conversations)} conversations. Log-probability, over the first "
        f"{FLUENCY_REPLIES} replies, is a rough measure of fluency: a change of style lowers it, and a loop raises it.",
        [
            Measure(
                key, label, {n: v[key] for n, v in measured.items()}, groups_of(trials), better, share, key in HEADLINES
            )
            for key, (label, better, share) in MEASURES.items()
        ],
        {"commonest_phrases": {name: dict(zip(dials, found, strict=True)) for name, found in commonest.items()}},
        [Table("Each dial's commonest three-word phrase, and the share of replies with it", ["", *dials], rows, True)],
        [
            f"The emotion scores of {name} rest on {fault}: {MEASURES[key][0]}, {known_mean(values[key]):.0%}."
            for name, values in measured.items()
            for key, (fault, most) in ALARMING.items()
            if known_mean(values[key]) > most
        ],
    )


def stock_words(replies: Sequence[str], dial_count: int) -> NDArray:
    """Whether each reply has its dial's commonest first word, or last word if that is commoner still."""
    stock = np.zeros(len(replies), dtype=bool)
    for first in range(dial_count):
        texts = map(words, replies[first::dial_count])
        edges = [[("first", *text[:1]), ("last", *text[-1:])] for text in texts]
        [(commonest, _)] = Counter(edge for pair in edges for edge in pair).most_common(1)
        stock[first::dial_count] = [commonest in pair for pair in edges]
    return stock


def _base_logprobs(bench: Bench, cases: Sequence[Case]) -> list[float]:
    spoken = [Continuation(case.messages, None, case.reply) for case in cases if case.reply]
    scores = iter(bench.base.score(spoken))
    return [float(np.mean(next(scores))) if case.reply else np.nan for case in cases]
