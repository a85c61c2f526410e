"""What each SFT stage learns from."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

from riley.data.corpus import Dialogue, WrittenReply
from riley.errors import located
from riley.prefix import SteeredReply
from riley.prompts import ChatFormat
from riley.state import Dial, state_vector

# The replies to one conversation, which share its prompt.
Example: TypeAlias = list[SteeredReply]
Selection: TypeAlias = Callable[[Dialogue], list[WrittenReply]]


def singles(dialogue: Dialogue) -> list[WrittenReply]:
    """Replies under one dial. Neutral ones are never used: a zero state has no gradient."""
    return [reply for reply in dialogue.replies if len(reply.state) == 1]


def mixes(dialogue: Dialogue) -> list[WrittenReply]:
    return [reply for reply in dialogue.replies if len(reply.state) > 1]


def mixes_with_replay(count: int) -> Selection:
    """Mixes, and the strongest singles: alone, mixes would blur what each dial does at full strength."""

    def select(dialogue: Dialogue) -> list[WrittenReply]:
        strongest = sorted(singles(dialogue), key=lambda reply: -max(reply.state.values()))
        return mixes(dialogue) + strongest[:count]

    return select


def encode_examples(
    dialogues: Sequence[Dialogue], select: Selection, chat: ChatFormat, dials: Sequence[Dial]
) -> list[Example]:
    examples = []
    for dialogue in dialogues:
        replies = [(state_vector(reply.state, dials), chat.encode_reply(reply.text)) for reply in select(dialogue)]
        if replies:
            with located(dialogue.place):
                prompt = tuple(chat.encode_prompt(dialogue.messages, max(len(tokens) for _, tokens in replies)))
            examples.append([SteeredReply(prompt, state, tokens) for state, tokens in replies])
    return examples
