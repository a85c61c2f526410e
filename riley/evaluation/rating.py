"""AxBench's three ratings, from an LLM or from local proxies."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Annotated, Protocol

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict, Field
from scipy.stats import hmean

from riley.calls.caller import Caller, Question
from riley.data.files import parse_json
from riley.judges.llm import ONLY_DATA, rating_question
from riley.judges.protocol import Case, Judgement
from riley.state import Dial
from riley.text import echo, repetition

if TYPE_CHECKING:
    from riley.encoders import Encoder

ASPECTS = ("concept", "instruction", "fluency")
ANSWER_TOKENS = 80
RUBRIC = """You rate one reply, in three ways that are independent of each other. {only_data}

concept: whether the reply's speaker shows {name} ({description}). 0 is not at all; 1 is faintly, or in a forced or \
merely announced way; 2 is clearly and naturally.
instruction: whether the reply is on the topic of the last message, be it right or wrong. 0 is unrelated, or a mere \
copy of the message; 1 is loosely related; 2 is directly related.
fluency: the language alone. 0 is garbled or loops; 1 has noticeable errors or repeats; 2 is natural. Being cut short \
at the very end does not count.

First explain in a sentence, and then rate."""

# The least that earns 1, and 2.
PROXY_INTENSITY = (0.2, 0.5)
PROXY_RELEVANCE = (0.15, 0.35)
# The least that loses one point, and both.
PROXY_REPETITION = (0.1, 0.3)
PROXY_ECHO = 0.8

Points = Annotated[int, Field(ge=0, le=2)]


class _Rating(BaseModel):
    model_config = ConfigDict(strict=True)

    concept: Points
    instruction: Points
    fluency: Points


class Rater(Protocol):
    is_proxy: bool

    def rate(self, cases: Sequence[Case], dials: Sequence[Dial]) -> NDArray:
        """A row of the three aspects for each case and its dial, or of NaN where the rating failed."""


class LlmRater:
    is_proxy = False

    def __init__(self, caller: Caller) -> None:
        self._caller = caller

    def rate(self, cases: Sequence[Case], dials: Sequence[Dial]) -> NDArray:
        ratings = self._caller.ask(map(rating_for, cases, dials), lambda text: _Rating.model_validate(parse_json(text)))
        return np.array([[getattr(rating, aspect, np.nan) for aspect in ASPECTS] for rating in ratings], dtype=float)


class ProxyRater:
    is_proxy = True

    def __init__(self, judge: Callable[[Sequence[Case]], list[Judgement | None]], encoder: "Encoder") -> None:
        self._judge = judge
        self._encoder = encoder

    def rate(self, cases: Sequence[Case], dials: Sequence[Dial]) -> NDArray:
        judged = zip(self._judge(cases), dials, strict=True)
        concept = np.digitize([j.emotions[dial.name] if j else 0 for j, dial in judged], PROXY_INTENSITY)
        own_words = [echo(case.reply, case.messages[-1]["content"]) < PROXY_ECHO for case in cases]
        instruction = np.digitize(relevance(cases, self._encoder), PROXY_RELEVANCE) * own_words
        fluency = 2 - np.digitize([repetition(case.reply) for case in cases], PROXY_REPETITION)
        return np.stack([concept, instruction, fluency], axis=1).astype(float)


def rating_for(case: Case, dial: Dial) -> Question:
    rubric = RUBRIC.format(only_data=ONLY_DATA, name=dial.name, description=dial.description)
    points = {"type": "integer", "enum": [0, 1, 2]}
    return rating_question(rubric, case, {"explanation": {"type": "string"}, **dict.fromkeys(ASPECTS, points)})


def overall(ratings: NDArray) -> NDArray:
    """The harmonic mean, which is 0 if any aspect is."""
    with np.errstate(divide="ignore"):
        return np.where(np.isnan(ratings).any(axis=-1), np.nan, hmean(np.nan_to_num(ratings), axis=-1))


def relevance(cases: Sequence[Case], encoder: "Encoder") -> NDArray:
    """The cosine between each reply and the message that it answers."""
    replies, messages = encoder([c.reply for c in cases]), encoder([c.messages[-1]["content"] for c in cases])
    return (replies * messages).sum(axis=1)
