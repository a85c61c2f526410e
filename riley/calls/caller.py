"""What live calls and Batch files share: the request, its key in the cache, and reading the answer."""

import os
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable
from typing import Any, TypeAlias, TypeVar

from pydantic import BaseModel, Field, ValidationError

from riley.calls.ledger import Ledger
from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.errors import explain, one_line
from riley.progress import note
from riley.store import Store, digest

OPENAI_URL = "https://api.openai.com/v1"

Question: TypeAlias = dict[str, Any]  # a chat completion's own fields, such as `messages`
Parsed = TypeVar("Parsed")


class Failed(Exception):
    """One question has no usable answer."""


class _Message(BaseModel):
    content: str | None = None
    refusal: str | None = None


class _Choice(BaseModel):
    message: _Message
    finish_reason: str | None = None


class _Completion(BaseModel):
    choices: list[_Choice] = Field(min_length=1)


class Caller(ABC):
    def __init__(self, name: str, endpoint: EndpointConfig, budget: BudgetConfig, store: Store) -> None:
        """`name` is the endpoint's section of the config."""
        self.name = name
        self.url = endpoint_url(endpoint)
        self._endpoint = endpoint
        self._store = store
        self._ledger = Ledger(store, budget, endpoint)
        self._has_answers = False

    def key(self, question: Question) -> str:
        # A whole answer is the same under any limit on its length.
        return digest(self.url, {**self._body(question), "max_completion_tokens": None})

    def ask(self, questions: Iterable[Question], parse: Callable[[str], Parsed]) -> list[Parsed | None]:
        """Each answer as `parse` reads it, or None if it failed or `parse` raised ValueError.

        Only usable answers are cached, and a question that comes twice is asked once.
        """
        keys: list[str] = []

        def unanswered() -> Iterable[tuple[str, Question]]:
            seen = set()
            for question in questions:
                keys.append(key := self.key(question))
                if self._store.get(key) is not None:
                    self._has_answers = True
                elif key not in seen:
                    yield key, self._body(question)
                seen.add(key)

        if failures := Counter(self._fetch(unanswered(), parse)):
            cause = failures.most_common(1)[0][0]
            note(f"{self.name}: {failures.total()} of {len(keys)} answers are missing, most often because {cause}")
        return [None if (answer := self._store.get(key)) is None else parse(answer) for key in keys]

    @abstractmethod
    def close(self) -> None:
        """The job has no more questions."""

    @abstractmethod
    def _fetch(self, bodies: Iterable[tuple[str, Question]], parse: Callable[[str], object]) -> list[str]:
        """Pass each body's completion to `_keep`, and return the cause of each failure."""

    def _body(self, question: Question) -> Question:
        endpoint = self._endpoint
        temperature = {} if endpoint.temperature is None else {"temperature": endpoint.temperature}
        own = {"model": endpoint.model, "max_completion_tokens": endpoint.max_tokens}
        return {**temperature, **endpoint.extra_body, **own, **question}

    def _keep(self, key: str, completion: object, parse: Callable[[str], object]) -> None:
        try:
            choice = _Completion.model_validate(completion).choices[0]
            if choice.finish_reason == "length":
                raise Failed(f"the answer was cut off at {self.name}.max_tokens")
            if choice.message.refusal or choice.finish_reason == "content_filter" or not choice.message.content:
                raise Failed("the model refused, or said nothing")
            parse(choice.message.content)
        except ValueError as error:
            problem = explain(error) if isinstance(error, ValidationError) else one_line(error)
            raise Failed(f"the answer is malformed ({problem})") from None
        self._store.put(key, choice.message.content)
        self._has_answers = True


def endpoint_url(endpoint: EndpointConfig) -> str:
    return (endpoint.url or os.environ.get("OPENAI_BASE_URL") or OPENAI_URL).rstrip("/")
