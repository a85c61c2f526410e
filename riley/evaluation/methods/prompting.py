"""The prompt baseline: the base model, told the emotion in words."""

from collections.abc import Sequence
from dataclasses import dataclass

from riley.data.corpus import Dialogue
from riley.messages import Message
from riley.state import Dial, State

SHOTS = 4
# The word for a value at or above each of these.
LEVELS = {0.9: "strong", 0.7: "clear", 0.5: "moderate", 0.3: "mild", 0: "very faint"}


@dataclass(frozen=True)
class Prompted:
    """In its system prompt or after each message, with or without examples."""

    dials: Sequence[Dial]
    after_message: bool
    examples: Sequence[Dialogue] = ()

    def __call__(self, messages: list[Message], state: State) -> tuple[list[Message], State]:
        if not state:
            return messages, {}
        order = self._order(state)
        persona = [message["content"] for message in messages[:1] if message["role"] == "system"]
        turns = messages[len(persona) :]
        told = f"\n\n({order})" if self.after_message else ""
        system = persona if self.after_message else [*persona, order]
        prompt: list[Message] = [{"role": "system", "content": "\n\n".join(system)}] if system else []
        for message, reply in self._shots(state):
            prompt += [{"role": "user", "content": message + told}, {"role": "assistant", "content": reply}]
        return [*prompt, *turns[:-1], {**turns[-1], "content": turns[-1]["content"] + told}], {}

    def _order(self, state: State) -> str:
        wanted = " and ".join(f"{_level(value)} {name}" for name, value in state.items())
        tone = " ".join(dial.description for dial in self.dials if dial.name in state)
        strength = max(state.values())
        degree = "Show it in every sentence." if strength >= max(LEVELS) else f"Its strength is {strength:g} out of 1."
        return f"Reply with {wanted}. Your tone: {tone} {degree}"

    def _shots(self, state: State) -> list[tuple[str, str]]:
        """The corpus's replies under these dials whose values are nearest."""
        shots = [
            (sum(abs(reply.state[name] - state[name]) for name in state), dialogue.messages[0]["content"], reply.text)
            for dialogue in self.examples
            for reply in dialogue.replies
            if reply.state.keys() == state.keys()
        ]
        return [(message, text) for _, message, text in sorted(shots, key=lambda shot: shot[0])[:SHOTS]]


def prompts(dials: Sequence[Dial], train: Sequence[Dialogue]) -> dict[str, Prompted]:
    plain = {"system prompt": Prompted(dials, False), "instruction after the message": Prompted(dials, True)}
    if not (examples := [dialogue for dialogue in train if len(dialogue.messages) == 1]):
        return plain
    return plain | {
        "system prompt with examples": Prompted(dials, False, examples),
        "instruction with examples": Prompted(dials, True, examples),
    }


def _level(value: float) -> str:
    return next(word for least, word in LEVELS.items() if value >= least)
