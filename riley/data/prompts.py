"""Files of prompts to answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riley.data.files import Row, parse_json, read_rows
from riley.errors import RileyError, located
from riley.messages import Message, parse_conversation
from riley.state import Dial, State, parse_state


@dataclass(frozen=True)
class Prompt:
    row: Row
    messages: list[Message]
    state: State


def read_prompts(path: Path, dials: Sequence[Dial], default: State) -> list[Prompt]:
    """Each row's `prompt` or `messages`, under its own `emotion` or else the default."""
    prompts = []
    for row in read_rows(path, needs=("prompt", "messages"), optional=("emotion",)):
        with located(row.place):
            emotion = row.fields.get("emotion")
            state = default if emotion in (None, "") else parse_state(emotion, dials)
            prompts.append(Prompt(row, conversation_of(row), state))
    return prompts


def conversation_of(row: Row) -> list[Message]:
    prompt, messages = row.fields.get("prompt"), row.fields.get("messages")
    if prompt and messages:
        raise RileyError("give 'prompt' or 'messages', not both")
    if messages and isinstance(messages, str):  # a table's cell
        with located("messages"):
            messages = parse_json(messages)
    return parse_conversation(messages or prompt or "")
