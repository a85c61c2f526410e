"""What every task works with: the methods, the trials, the judge and the encoders."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, TypeVar

import numpy as np
from numpy.typing import NDArray

from riley.calls.batch import AwaitingAnswers
from riley.config import RunConfig, Sampling
from riley.encoders import Encoder
from riley.engines.protocol import BadRequest, Request
from riley.errors import RileyError, quote
from riley.evaluation.inputs import Inputs
from riley.evaluation.methods.method import Answer, EngineVariant, Method, Unsupported, Variant
from riley.evaluation.purity import neighbour_purity
from riley.evaluation.rating import Rater, overall
from riley.judges.protocol import Case, Judgement
from riley.messages import Message
from riley.state import Dial, State
from riley.stats import known_mean
from riley.store import Store

Result = TypeVar("Result")
Item = TypeVar("Item")
Criterion = Literal["rating", "purity"]


@dataclass(frozen=True)
class Trial:
    messages: list[Message]
    state: State
    row: int  # decides the seed, which is the same for every method
    group: int  # its conversation


@dataclass
class Bench:
    config: RunConfig
    inputs: Inputs
    read: Callable[[Sequence[Case]], list[Judgement | None]]
    rater: Rater
    encoder: Encoder
    emotion_encoder: Encoder | None
    base: EngineVariant
    store: Store
    methods: Sequence[Method] = ()
    task: str = ""
    # What the tasks have done so far, for the results.
    replies: list[dict[str, Any]] = field(default_factory=list)
    choices: dict[str, dict[str, dict[str, float]]] = field(default_factory=dict)
    judged: Counter[bool] = field(default_factory=Counter)  # how many judgements did and did not come
    absences: dict[tuple[str, str], str] = field(default_factory=dict)

    @property
    def dials(self) -> Sequence[Dial]:
        return self.config.dials

    @property
    def dial_names(self) -> list[str]:
        return [dial.name for dial in self.dials]

    @property
    def conversations(self) -> list[list[Message]]:
        return [dialogue.messages for dialogue in self.inputs.dialogues]

    @property
    def judged_conversations(self) -> list[list[Message]]:
        return self.conversations[: self.config.eval.judged_conversations]

    def grid(self, conversations: Sequence[list[Message]], strengths: Sequence[float] = (1.0,)) -> list[Trial]:
        """By conversation, then dial, then strength. A conversation and a dial have one seed at every strength."""
        return [
            Trial(messages, {dial.name: strength}, group * len(self.dials) + column, group)
            for group, messages in enumerate(conversations)
            for column, dial in enumerate(self.dials)
            for strength in strengths
        ]

    def selection_trials(self) -> list[Trial]:
        return self.grid([dialogue.messages for dialogue in self.inputs.selection])

    def requests(self, trials: Sequence[Trial], tokens: int | None = None) -> list[Request]:
        settings = self.config.eval
        sampling = Sampling(
            max_new_tokens=tokens or settings.max_new_tokens,
            temperature=settings.temperature,
            top_p=settings.top_p,
            seed=self.config.seed,
        )
        return [Request(trial.messages, trial.state, sampling.for_row(trial.row)) for trial in trials]

    def each(self, measure: Callable[[Method], Result]) -> dict[str, Result]:
        """For every method that can take part."""

        def attempt(method: Method) -> dict[str, Result]:
            try:
                return {method.name: measure(method)}
            except Unsupported as reason:
                self.absences[self.task, method.name] = str(reason)
                return {}

        return {name: result for part in for_all(self.methods, attempt) for name, result in part.items()}

    def answer(
        self, method: Method, trials: Sequence[Trial], variant: Variant | None = None, tokens: int | None = None
    ) -> list[Answer]:
        variant = variant or self.chosen(method)
        requests = self.requests(trials, tokens)
        try:
            answers = variant.generate(requests)
        except BadRequest as error:
            message = quote(trials[error.index].messages[-1]["content"])
            raise RileyError(
                f"{self.task}, {variant.name}, the conversation that ends {message}: {error.cause}"
            ) from None
        source = {"task": self.task, "method": method.name, "variant": variant.name}
        for request, answer in zip(requests, answers, strict=True):
            asked = {
                "messages": request.conversation,
                "emotion": request.emotion,
                "sampling": request.sampling.model_dump(),
            }
            ending = "length" if answer.cut_off else "stop"
            self.replies.append({**source, **asked, "reply": answer.text, "finish_reason": ending})
        return answers

    def judge(self, cases: Sequence[Case]) -> list[Judgement | None]:
        judgements = self.read(cases)
        self.judged.update(judgement is not None for judgement in judgements)
        return judgements

    def intensities(self, method: Method, trials: Sequence[Trial]) -> NDArray:
        """What the judge reads in the method's replies: a row for each trial, and a column for each dial."""
        judgements = self.judge(cases_of(trials, self.answer(method, trials)))
        return np.array([[j.emotions[name] if j else np.nan for name in self.dial_names] for j in judgements])

    def requested(self, trials: Sequence[Trial]) -> NDArray:
        """The index of each trial's one dial."""
        return np.array([self.dial_names.index(next(iter(trial.state))) for trial in trials])

    def ratings(self, trials: Sequence[Trial], answers: Sequence[Answer]) -> NDArray:
        ratings = self.rater.rate(cases_of(trials, answers), [self.dials[index] for index in self.requested(trials)])
        self.judged.update(np.isfinite(ratings).all(axis=1).tolist())
        return ratings

    def chosen(self, method: Method, criterion: Criterion = "rating") -> Variant:
        """The method's best variant on development conversations, by AxBench's rating or by purity."""
        if len(method.variants) == 1:
            return method.variants[0]
        trials, task = self.selection_trials(), self.task

        def merit(variant: Variant) -> float:
            answers = self.answer(method, trials, variant)
            if criterion == "rating":
                return float(np.nan_to_num(known_mean(overall(self.ratings(trials, answers)))))
            vectors = self.encoder([answer.text for answer in answers])
            return float(neighbour_purity(vectors, self.requested(trials), groups_of(trials)).mean())

        tried = self.choices.setdefault(criterion, {})
        if method.name not in tried:
            self.task = "selection"
            try:
                merits = for_all(method.variants, merit)
            finally:
                self.task = task
            tried[method.name] = {variant.name: value for variant, value in zip(method.variants, merits, strict=True)}
        return max(method.variants, key=lambda variant: tried[method.name][variant.name])


def for_all(items: Sequence[Item], work: Callable[[Item], Result]) -> list[Result]:
    """An item that awaits a Batch's answers does not hold up the rest, so one Batch gets all their requests."""
    results, waiting = [], None
    for item in items:
        try:
            results.append(work(item))
        except AwaitingAnswers as error:
            waiting = error
    if waiting:
        raise waiting
    return results


def cases_of(trials: Sequence[Trial], answers: Sequence[Answer]) -> list[Case]:
    """With the plain conversation, whatever a method put in its own prompt."""
    return [Case(trial.messages, answer.text) for trial, answer in zip(trials, answers, strict=True)]


def groups_of(trials: Sequence[Trial]) -> NDArray:
    return np.array([trial.group for trial in trials])


def asking(text: str) -> list[Message]:
    return [{"role": "user", "content": text}]
