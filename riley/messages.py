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
    turns = [message for message in messages if message["role"] != "system"] or messages
    if not any(message["content"].strip() for message in turns):
        raise RileyError("the conversation is empty")
    return messages


def continues_reply(messages: Sequence[Message]) -> bool:
    """A conversation that ends with the assistant's words asks for the rest of them."""
    return messages[-1]["role"] == "assistant"


def check_unicode(text: str) -> None:
    """Half of a surrogate pair, which JSON and terminals can deliver, has no tokens."""
    try:
        text.encode()
    except UnicodeEncodeError:
        raise RileyError("the text is not valid Unicode") from None


def _parse_message(message: object) -> Message:
    if not isinstance(message, Mapping):
        raise RileyError(f"expected an object with 'role' and 'content', not {quote(message)}")
    role = message.get("role")
    if role not in ROLES:
        raise RileyError(f"'role' must be one of {', '.join(ROLES)}, not {quote(role)}")
    content = message.get("content")
    if content is None and role == "assistant":  # it called tools, or refused
        content = message.get("refusal") or ""
    if isinstance(content, list):
        content = "\n".join(_text_of(part) for part in content)
    if not isinstance(content, str):
        raise RileyError(f"'content' must be text or a list of text parts, not {quote(content)}")
    check_unicode(content)
    # Open models' templates know the developer's message by its older name.
    return {**message, "role": "system" if role == "developer" else role, "content": content}


def _text_of(part: object) -> str:
    if isinstance(part, Mapping) and part.get("type") == "text" and isinstance(part.get("text"), str):
        return part["text"]
    raise RileyError(f"only text parts are supported, not {quote(part)}")
