"""The ways of asking a model for an emotion. Each turns a conversation and a dial into a request."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

from riley.data.corpus import Dialogue
from riley.messages import Message
from riley.state import Dial, State

Method: TypeAlias = Callable[[list[Message], Dial], tuple[list[Message], State]]

SHOTS = 4


def unsteered(messages: list[Message], dial: Dial) -> tuple[list[Message], State]:
    return messages, {}


def steered(strength: float) -> Method:
    return lambda messages, dial: (messages, {dial.name: strength})


@dataclass(frozen=True)
class Prompted:
    """The base model, told the emotion in its system prompt or after each message, with or without examples."""

    after_message: bool
    examples: Sequence[Dialogue] = ()

    def __call__(self, messages: list[Message], dial: Dial) -> tuple[list[Message], State]:
        order = f"Reply with strong {dial.name}. Your tone: {dial.description} Show it in every sentence."
        persona = [message["content"] for message in messages[:1] if message["role"] == "system"]
        turns = messages[len(persona) :]
        told = f"\n\n({order})" if self.after_message else ""
        system = persona if self.after_message else [*persona, order]
        prompt: list[Message] = [{"role": "system", "content": "\n\n".join(system)}] if system else []
        for message, reply in self._shots(dial):
            prompt += [{"role": "user", "content": message + told}, {"role": "assistant", "content": reply}]
        return [*prompt, *turns[:-1], {**turns[-1], "content": turns[-1]["content"] + told}], {}

    def _shots(self, dial: Dial) -> list[tuple[str, str]]:
        shots = (
            (dialogue.messages[0]["content"], reply.text)
            for dialogue in self.examples
            for reply in dialogue.replies
            if len(dialogue.messages) == 1 and reply.state == {dial.name: 1.0}
        )
        return [shot for shot, _ in zip(shots, range(SHOTS), strict=False)]


def prompts(train: Sequence[Dialogue]) -> dict[str, Method]:
    return {
        "system prompt": Prompted(after_message=False),
        "instruction after the message": Prompted(after_message=True),
        "system prompt with examples": Prompted(after_message=False, examples=train),
        "instruction with examples": Prompted(after_message=True, examples=train),
    }
