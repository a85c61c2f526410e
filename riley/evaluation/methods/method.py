"""A method, and its variants: the prompts or scales among which one is chosen."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, Protocol, TypeAlias, TypeVar

from riley.engines.cached import generate_cached, score_cached
from riley.engines.protocol import Continuation, Engine, Request
from riley.messages import Message
from riley.state import State
from riley.store import Store

Rewrite: TypeAlias = Callable[[Any, Any], tuple[list[Message], State]]
Given = TypeVar("Given", Request, Continuation)

# The strengths from which AxBench picks a factor, for a method that has dials of its own.
STRENGTHS = (0.5, 0.75, 1.0)


class Unsupported(Exception):
    """This method cannot take part in this task."""


@dataclass(frozen=True)
class Answer:
    text: str
    cut_off: bool


class Variant(Protocol):
    @property
    def name(self) -> str: ...

    def generate(self, requests: Sequence[Request]) -> list[Answer]: ...

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]: ...


@dataclass(frozen=True)
class Method:
    name: str
    variants: Sequence[Variant]
    is_baseline: bool
    strengths: Sequence[float] = (1.0,)


@dataclass(frozen=True)
class EngineVariant:
    name: str
    engine: Callable[[], Engine]
    store: Store
    rewrite: Rewrite | None = None

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        replies = generate_cached(self.engine(), list(map(self._rewritten, requests)), self.store, self.name)
        return [Answer(reply.text, reply.finish_reason == "length") for reply in replies]

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        return score_cached(self.engine(), list(map(self._rewritten, continuations)), self.store, self.name)

    def _rewritten(self, given: Given) -> Given:
        if self.rewrite is None:
            return given
        conversation, emotion = self.rewrite(given.conversation, given.emotion)
        return replace(given, conversation=conversation, emotion=emotion)
