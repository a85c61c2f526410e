"""A training corpus: conversations, each with replies written for given states."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from riley.data.files import Row, read_rows
from riley.data.prompts import conversation_of
from riley.data.sets import named_split
from riley.errors import RileyError, located, quote
from riley.messages import Message
from riley.state import Dial, State, parse_state
from riley.store import digest

BUNDLED = Path(__file__).parent / "bundled_corpus"
SPLITS = ("train", "development", "test")


@dataclass(frozen=True)
class WrittenReply:
    state: State
    text: str


@dataclass(frozen=True)
class Dialogue:
    place: str
    split: str
    messages: list[Message]
    replies: list[WrittenReply]


def load_corpus(path: Path | None, dials: Sequence[Dial]) -> list[Dialogue]:
    """A .jsonl file, a folder of them, or the bundled corpus.

    The order follows a hash of each conversation, so that the first n are a fair sample of the whole.
    """
    path = path or BUNDLED
    files = sorted(path.glob("*.jsonl")) if path.is_dir() else [path]
    if not files:
        raise RileyError(f"{path} has no .jsonl files")
    first_seen: dict[str, Dialogue] = {}
    keyed = []
    for file in files:
        for row in read_rows(file, needs=("replies",), optional=("messages", "prompt", "system", "split")):
            with located(row.place):
                messages = conversation_of(row)
                key = digest(messages)
                dialogue = Dialogue(row.place, named_split(row) or hashed_split(key), messages, _replies(row, dials))
                first = first_seen.setdefault(key, dialogue)
                if first.split != dialogue.split:
                    raise RileyError(f"this conversation is also in the {first.split} split, at {first.place}")
            keyed.append((key, dialogue))
    return [dialogue for _, dialogue in sorted(keyed, key=lambda pair: pair[0])]


def hashed_split(key: str) -> str:
    """A twelfth each for development and test."""
    return {0: "development", 1: "test"}.get(int(key, 16) % 12, "train")


def _replies(row: Row, dials: Sequence[Dial]) -> list[WrittenReply]:
    replies = row.fields["replies"]
    if not isinstance(replies, list):
        raise RileyError(f"'replies' must be a list, not {quote(replies)}")
    for reply in replies:
        if not (isinstance(reply, dict) and "emotion" in reply and isinstance(reply.get("text"), str)):
            raise RileyError(f"each reply needs 'emotion' and 'text', unlike {quote(reply)}")
        if not reply["text"].strip():
            raise RileyError("a reply's 'text' is empty")
    return [WrittenReply(parse_state(reply["emotion"], dials), reply["text"]) for reply in replies]
