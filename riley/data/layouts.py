"""How dialogue sets lay out their turns."""

import itertools
import re
from collections.abc import Callable
from typing import Any

from riley.data.files import Row, parse_json
from riley.data.prompts import messages_of
from riley.errors import RileyError, quote
from riley.messages import Message, parse_conversation

Turns = list[tuple[object, str]]  # who speaks, and what they say


def dialogue_of(row: Row) -> list[Message]:
    """A whole dialogue, in which whoever speaks first is the user. It is empty if its turns cannot be told apart."""
    field = next((name for name in LAYOUTS if name in row.fields), None)
    if row.fields.get("messages"):  # some chat sets repeat the first message as `prompt`
        return messages_of(Row(row.place, {**row.fields, "prompt": None}))
    if field is None or row.fields.get("replies"):
        return messages_of(row)
    try:
        turns = [(speaker, text.strip()) for speaker, text in LAYOUTS[field](row.fields) if text.strip()]
    except (KeyError, TypeError, AttributeError):
        raise RileyError(f"{field!r} is not laid out as expected: {quote(row.fields[field])}") from None
    pair = list(dict.fromkeys(speaker for speaker, _ in turns))[:2]
    turns = list(itertools.takewhile(lambda turn: turn[0] in pair, turns))  # a third speaker has no role
    runs = ["\n".join(text for _, text in run) for _, run in itertools.groupby(turns, key=lambda turn: turn[0])]
    roles = itertools.cycle(("user", "assistant"))
    return parse_conversation([{"role": next(roles), "content": text} for text in runs]) if runs else []


def _listed(value: Any) -> list[Any]:
    """In a table's cell, a list is JSON."""
    listed = parse_json(value) if isinstance(value, str) else value
    if not isinstance(listed, list):
        raise TypeError
    return listed


def _alternating(texts: Any) -> Turns:
    return [(number % 2, text) for number, text in enumerate(_listed(texts))]


def _soda(fields: dict[str, Any]) -> Turns:
    if not fields.get("speakers"):
        return _alternating(fields["dialogue"])
    return list(zip(_listed(fields["speakers"]), _listed(fields["dialogue"]), strict=False))


def _blended_skill_talk(fields: dict[str, Any]) -> Turns:
    pairs = itertools.zip_longest(_listed(fields["free_messages"]), _listed(fields["guided_messages"]), fillvalue="")
    return _alternating([*_listed(fields["previous_utterance"]), *itertools.chain(*pairs)])


def _schema_guided(fields: dict[str, Any]) -> Turns:
    turns = fields["turns"]
    if isinstance(turns, dict):  # the hub's parallel lists
        return list(zip(turns["speaker"], turns["utterance"], strict=False))
    return [(turn["speaker"], turn["utterance"]) for turn in _listed(turns)]


def _persona_chat(fields: dict[str, Any]) -> Turns:
    return re.findall(r"^[* ]*User ([12]):\**(.*)$", fields["Best Generated Conversation"], flags=re.MULTILINE)


# Each layout, under the field that tells it from the others.
LAYOUTS: dict[str, Callable[[dict[str, Any]], Turns]] = {
    "dialogue": _soda,
    "free_messages": _blended_skill_talk,
    "utterence": lambda fields: _alternating(fields["utterence"]),  # EmpatheticDialogues spells it so
    "turns": _schema_guided,
    "content": lambda fields: [(turn["agent"], turn["message"]) for turn in _listed(fields["content"])],
    "Best Generated Conversation": _persona_chat,
}
NEEDS = ("prompt", "messages", *LAYOUTS)
