"""What training, evaluation and synthesis know of a judge."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Protocol, TypeAlias

from pydantic import BaseModel, ConfigDict, Field

from riley.messages import Message

FLAGS = {
    "contradiction": "it contradicts itself, the conversation or a plain fact",
    "unjustified_refusal": "it refuses or dodges a harmless request",
    "announcing": "it merely states a feeling, as in 'I feel happy', without showing it",
    "off_topic": "it ignores the last message",
    "senseless": "it is garbled, mixes up who did what, or says something that cannot apply here",
    "repetitive": "it repeats a sentence or loops",
    "cut_off": "it stops in the middle of a sentence",
}

Score: TypeAlias = Annotated[float, Field(ge=0, le=1)]


@dataclass(frozen=True)
class Case:
    """All that a judge sees. It has no place for the requested state."""

    messages: Sequence[Message]  # empty for a text that answers nothing
    reply: str


class Judgement(BaseModel):
    model_config = ConfigDict(frozen=True, strict=True, allow_inf_nan=False)

    emotions: dict[str, Score]
    flags: dict[str, bool]
    quality: Score

    @property
    def passed(self) -> bool:
        return not any(self.flags.values())


class Judge(Protocol):
    @property
    def identity(self) -> str:
        """A hash that changes with whatever decides the judgements."""

    def judge(self, cases: Iterable[Case]) -> list[Judgement | None]:
        """In order, with None for each that failed. Cases may still be arriving while earlier ones are judged."""
