"""What training, evaluation and synthesis know of an engine."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, Protocol, TypeAlias, TypeVar

from riley.config import ModuleConfig, Sampling
from riley.errors import RileyError
from riley.messages import Conversation
from riley.state import StateLike

if TYPE_CHECKING:
    from torch import Tensor

FinishReason: TypeAlias = Literal["stop", "length"]
Given = TypeVar("Given")
Checked = TypeVar("Checked")


@dataclass(frozen=True)
class Request:
    conversation: Conversation
    emotion: StateLike = None
    sampling: Sampling = field(default_factory=Sampling)


@dataclass(frozen=True)
class Reply:
    index: int  # of its request
    text: str
    token_ids: list[int]  # with the stop token, if it reached one
    logprobs: list[float]  # under the steered model, before temperature and top-p
    finish_reason: FinishReason


@dataclass(frozen=True)
class Continuation:
    """A given reply to score: text, which is scored with no stop token, or token ids."""

    conversation: Conversation
    emotion: StateLike
    reply: str | Sequence[int]


class BadRequest(RileyError):
    """One request of a batch is at fault."""

    def __init__(self, index: int, count: int, cause: str) -> None:
        super().__init__(f"conversation {index + 1} of {count}: {cause}" if count > 1 else cause)
        self.index = index
        self.cause = cause


def check_each(items: Sequence[Given], check: Callable[[Given], Checked]) -> list[Checked]:
    checked = []
    for index, item in enumerate(items):
        try:
            checked.append(check(item))
        except RileyError as error:
            raise BadRequest(index, len(items), str(error)) from None
    return checked


class Engine(Protocol):
    @property
    def config(self) -> ModuleConfig: ...

    @property
    def weights_hash(self) -> str:
        """The SHA-256 of the module's tensors now in use."""

    @property
    def template_hash(self) -> str:
        """Changes with the chat template, its arguments and the stop tokens."""

    def generate(self, requests: Sequence[Request]) -> Iterator[Reply]:
        """Check every request, then yield the replies as they finish."""

    def score(self, continuations: Sequence[Continuation]) -> list[list[float]]:
        """The log-probability of each continuation's tokens, steered as a generated reply would be."""

    def load_weights(self, tensors: "Mapping[str, Tensor]") -> str:
        """Use these module weights from now on, and return their SHA-256. Bad ones change nothing."""
