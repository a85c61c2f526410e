"""Conversations, in the forms that OpenAI's chat API takes."""

from collections.abc import Mapping, Sequence
from typing import Any, TypeAlias

from riley.errors import RileyError, located, quote

Message: TypeAlias = dict[str, Any]
Conversation: TypeAlias = str | Sequence[Mapping[str, Any]]

ROLES = ("system", "developer", "user", "assistant", "tool")


def parse_conversation(conversation: object) -> list[Message]:
    """One user message or a list of messages, as messages whose content is plain text."""
    if isinstance(conversation, str):
        conversation = [{"role": "user", "content": conversation}]
    if not isinstance(conversation, Sequence):
        raise RileyError(f"a conversation is a string or a list of messages, not {quote(conversation)}")
    messages = []
    for number, message in enumerate(conversation, 1):
        with located(f"message {number}"):
            messages.append(_parse_message(message))
    if not any(message["content"].strip() for message in messages):
        raise RileyError("the conversation is empty")
    if messages[-1]["role"] == "user" and not messages[-1]["content"].strip():
        raise RileyError("the conversation's last message is empty")
    return messages


def continues_reply(messages: Sequence[Message]) -> bool:
    """A conversation that ends with the assistant's words asks for the rest of them."""
    return messages[-1]["role"] == "assistant"


def _parse_message(message: object) -> Message:
    if not isinstance(message, Mapping):
        raise RileyError(f"expected an object with 'role' and 'content', not {quote(message)}")
    role = message.get("role")
    if role not in ROLES:
        raise RileyError(f"'role' must be one of {', '.join(ROLES)}, not {quote(role)}")
    content = message.get("content")
    if content is None and message.get("tool_calls"):
        content = ""
    if isinstance(content, list):
        content = "\n".join(_text_of(part) for part in content)
    if not isinstance(content, str):
        raise RileyError(f"'content' must be text or a list of text parts, not {quote(content)}")
    try:
        content.encode()
    except UnicodeEncodeError:
        raise RileyError("'content' is not valid Unicode text") from None
    # Open models' templates know the developer's message by its older name.
    return {**message, "role": "system" if role == "developer" else role, "content": content}


def _text_of(part: object) -> str:
    if isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str):
        return part["text"]
    raise RileyError(f"only text parts are supported, not {quote(part)}")
