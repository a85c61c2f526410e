"""Words, phrases and sentences."""

import re
import textwrap
import unicodedata
from collections import Counter
from collections.abc import Collection, Sequence

# The share of repeated phrases at which a text loops.
LOOPING = 0.3


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.casefold())


def folded(label: str) -> str:
    """The same however it was typed."""
    return " ".join(unicodedata.normalize("NFKC", label).casefold().split())


def phrases(text: str, length: int = 3) -> list[str]:
    run = words(text)
    return [" ".join(run[start : start + length]) for start in range(len(run) - length + 1)]


def repetition(text: str) -> float:
    """The share of its three-word phrases that it has used before."""
    used = phrases(text)
    return 1 - len(set(used)) / len(used) if used else 0.0


def echo(reply: str, message: str) -> float:
    """The share of a reply's three-word phrases that are the message's. A shorter reply counts as one phrase."""
    length = max(1, min(3, len(words(reply))))
    used, given = phrases(reply, length), set(phrases(message, length))
    return sum(phrase in given for phrase in used) / len(used) if used else 0.0


def commonest_phrase(texts: Sequence[str], length: int = 3) -> tuple[str, float]:
    """The phrase that the most texts contain, and their share."""
    counts = Counter(phrase for text in texts for phrase in dict.fromkeys(phrases(text, length)))
    phrase, count = counts.most_common(1)[0] if counts else ("", 0)
    return phrase, count / max(len(texts), 1)


def uses_any(text: str, names: Collection[str]) -> bool:
    return not {name.casefold() for name in names}.isdisjoint(words(text))


def announces(text: str, feelings: Collection[str]) -> bool:
    """Whether the speaker says that they are, or feel, one of these."""
    said = re.findall(
        r"\bi(?:['\u2019]m| am| feel)(?: (?:feeling|so|very|really|quite|just))* ([\w-]+)", text.casefold()
    )
    return any(feeling.casefold() in said for feeling in feelings)


def sentences(text: str) -> list[str]:
    """Each keeps the space after it, so that they join to the text."""
    return [sentence for sentence in re.split(r"(?<=[.!?]\s)|(?<=[\n。])", text) if sentence]


def chunks(text: str, size: int) -> list[str]:
    """Pieces of at most `size` characters, which end where a sentence does unless it is longer than that."""
    pieces = [""]
    for sentence in sentences(text):
        if len(sentence) > size:
            pieces += textwrap.wrap(sentence, size, replace_whitespace=False, drop_whitespace=False)
        elif len(pieces[-1]) + len(sentence) > size:
            pieces.append(sentence)
        else:
            pieces[-1] += sentence
    return [piece.strip() for piece in pieces if piece.strip()]
