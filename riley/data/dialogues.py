"""Conversations that await an answer, from any dialogue set."""

import itertools
from collections.abc import Collection, Sequence

from riley.data.corpus import BUNDLED, Dialogue, hashed_split
from riley.data.files import Row
from riley.data.layouts import NEEDS, dialogue_of
from riley.data.sets import named_split, read_set
from riley.errors import located
from riley.messages import Message
from riley.progress import note
from riley.store import digest

NAMED = {"bundled": str(BUNDLED), "soda": "allenai/soda", "blended_skill_talk": "ParlAI/blended_skill_talk"}
OPTIONAL = ("system", "split", "speakers", "replies")
# A chat is answered at its last user turn. Other dialogues are cut at one of their first few, to keep prompts short.
MAX_USER_TURNS = 3


def load_dialogues(sources: Sequence[str], split: str, count: int, whole: Collection[str] = ()) -> list[Dialogue]:
    """Up to `count` conversations, from each source in turn, so that the first n are a fair sample too.

    A hub set or a folder has its own splits. A file's rows name theirs, or get one by their hash; for a source in
    `whole`, those that name none all count.
    """
    samples = [_sample(NAMED.get(source, source), split, count, source in whole) for source in sources]
    mixed = {digest(d.messages): d for row in itertools.zip_longest(*samples) for d in row if d}
    return list(mixed.values())[:count]


def _sample(source: str, split: str, count: int, whole: bool) -> list[Dialogue]:
    dialogues, unreadable = {}, 0
    for row in read_set(source, split, NEEDS, OPTIONAL, rows=count):
        with located(row.place):
            if not (messages := _prompt(row)):
                unreadable += 1
            elif (named_split(row) or (split if whole else hashed_split(digest(messages)))) == split:
                dialogues[digest(messages)] = Dialogue(row.place, split, messages, [])
    if unreadable:
        note(f"{source}: left out {unreadable} dialogues that have no user's turn")
    return [dialogues[key] for key in sorted(dialogues)[:count]]


def _prompt(row: Row) -> list[Message]:
    dialogue = dialogue_of(row)
    ends = [end for end, message in enumerate(dialogue, 1) if message["role"] == "user"]
    if not ends:
        return []
    if row.fields.get("messages"):
        return dialogue[: ends[-1]]
    return dialogue[: ends[int(digest(dialogue), 16) % min(len(ends), MAX_USER_TURNS)]]
