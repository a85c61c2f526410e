"""Files of prompts to answer."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riley.data.files import Row, parse_json, read_rows
from riley.errors import RileyError, located
from riley.messages import Message, continues_reply, parse_conversation
from riley.state import FIELD, Dial, State, looks_like_state, parse_state


@dataclass(frozen=True)
class Prompt:
    row: Row
    messages: list[Message]
    state: State


def read_prompts(path: Path, dials: Sequence[Dial], default: State, optional: Sequence[str] = ()) -> list[Prompt]:
    """Each row's conversation, under its own `emotion` or else the default."""
    prompts = []
    for row in read_rows(path, needs=("prompt", "messages"), optional=("system", FIELD, *optional)):
        with located(row.place):
            if strays := [name for name in row.fields if name != FIELD and looks_like_state(name, dials)]:
                raise RileyError(f"{strays[0]!r} would be ignored; put the state under {FIELD!r}, or rename that")
            emotion = row.fields.get(FIELD)
            state = default if emotion in (None, "") else parse_state(emotion, dials)
            prompts.append(Prompt(row, conversation_of(row), state))
    return prompts


def conversation_of(row: Row) -> list[Message]:
    """A row's messages, which must await an answer."""
    conversation = messages_of(row)
    if continues_reply(conversation):
        raise RileyError("the conversation ends with the assistant's message, so there is nothing to answer")
    return conversation


def messages_of(row: Row) -> list[Message]:
    """A row's `prompt` or `messages`, after its `system` prompt if it has one."""
    prompt, messages, system = (row.fields.get(name) for name in ("prompt", "messages", "system"))
    if prompt and messages:
        raise RileyError("give 'prompt' or 'messages', not both")
    if messages and isinstance(messages, str):  # a table's cell
        with located("messages"):
            messages = parse_json(messages)
    conversation = parse_conversation(messages or prompt or "")
    if system and conversation[0]["role"] == "system":
        raise RileyError("give a system prompt under 'system' or in 'messages', not both")
    return parse_conversation([{"role": "system", "content": system}, *conversation]) if system else conversation
