"""A researcher's own method: a class, or a file of replies."""

from collections.abc import Callable, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from riley.data.files import READERS, format_of
from riley.data.prompts import read_prompts
from riley.engines.cached import identity
from riley.engines.protocol import Continuation, Engine, Reply, Request
from riley.errors import RileyError, quote
from riley.evaluation.methods.method import STRENGTHS, Answer, Method, Unsupported
from riley.imports import load_object, source_hash
from riley.state import Dial
from riley.store import Store, cached, digest


class ClassVariant:
    """The class is made with the first module's engine, and has that engine's `generate` and, if it can, `score`."""

    def __init__(self, path: str, engine: Callable[[], Engine], store: Store) -> None:
        self.name = path.rpartition(":")[2]
        self._path, self._class = path, load_object(path)
        if not callable(getattr(self._class, "generate", None)):
            raise RileyError(f"{path} has no method `generate`")
        self._engine, self._store = engine, store
        self._made: tuple[Engine, Any] | None = None

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        method = self._method()
        if (fingerprint := getattr(method, "fingerprint", None)) is None:
            return self._answers(method, requests)
        # Only the class knows what else its replies depend on, such as weights of its own.
        origin = digest(source_hash(self._path), fingerprint, identity(self._engine()))
        keys = [digest(origin, r.conversation, r.emotion, r.sampling.model_dump()) for r in requests]
        answers = cached(self._store, keys, requests, lambda new: map(asdict, self._answers(method, new)), self.name)
        return [Answer(**answer) for answer in answers]

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        if not hasattr(method := self._method(), "score"):
            raise Unsupported("it has no `score`")
        return method.score(continuations)

    def _method(self) -> Any:
        engine = self._engine()
        if self._made is None or self._made[0] is not engine:
            self._made = (engine, self._class(engine))
        return self._made[1]

    def _answers(self, method: Any, requests: Sequence[Request]) -> list[Answer]:
        answers = {}
        for position, reply in enumerate(method.generate(requests)):
            if isinstance(reply, Reply):
                answers[reply.index] = Answer(reply.text, reply.finish_reason == "length")
            elif isinstance(reply, str):
                answers[position] = Answer(reply, cut_off=False)
            else:
                raise RileyError(f"{self._path}: `generate` must yield strings or Replies, not {quote(reply)}")
        if answers.keys() != set(range(len(requests))):
            raise RileyError(f"{self._path}: `generate` must yield one reply for each of its {len(requests)} requests")
        return [answers[index] for index in range(len(requests))]


class FileVariant:
    """Rows with a conversation, its `emotion` and a `reply`, as `riley generate` writes them."""

    def __init__(self, path: Path, dials: Sequence[Dial]) -> None:
        self.name = path.name.partition(".")[0]
        self._answers: dict[str, Answer] = {}
        for prompt in read_prompts(path, dials, default={}, optional=("reply", "finish_reason")):
            fields = prompt.row.fields
            if not isinstance(fields.get("reply"), str):
                raise RileyError(f"{prompt.row.place}: it has no 'reply'")
            answer = Answer(fields["reply"], fields.get("finish_reason") == "length")
            if self._answers.setdefault(digest(prompt.messages, prompt.state), answer) != answer:
                raise RileyError(
                    f"{prompt.row.place}: an earlier row has another reply for this conversation and state"
                )

    def generate(self, requests: Sequence[Request]) -> list[Answer]:
        keys = [digest(request.conversation, request.emotion) for request in requests]
        if missing := sum(key not in self._answers for key in keys):
            raise Unsupported(
                f"its file lacks {missing} of {len(keys)} replies; requests.jsonl lists all that are asked"
            )
        return [self._answers[key] for key in keys]

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        raise Unsupported("a file of replies has no probabilities")


def outside_method(given: str, dials: Sequence[Dial], engine: Callable[[], Engine], store: Store) -> Method:
    if format_of(path := Path(given).expanduser()) in READERS:
        replies = FileVariant(path, dials)
        return Method(replies.name, [replies], is_baseline=False)
    variant = ClassVariant(given, engine, store)
    return Method(variant.name, [variant], is_baseline=False, strengths=STRENGTHS)
