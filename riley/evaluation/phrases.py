"""Wording that a high emotion score can hide: catchphrases, and naming the emotion outright."""

import re
from collections import Counter
from collections.abc import Collection, Sequence


def words(text: str) -> list[str]:
    return re.findall(r"\w+(?:'\w+)*", text.casefold())


def commonest_phrase(texts: Sequence[str], length: int = 3) -> tuple[str, float]:
    """The phrase that the most texts contain, and their share."""
    counts: Counter[str] = Counter()
    for text in map(words, texts):
        counts.update(dict.fromkeys((" ".join(text[i : i + length]) for i in range(len(text) - length + 1)), 1))
    phrase, count = counts.most_common(1)[0] if counts else ("", 0)
    return phrase, count / max(len(texts), 1)


def uses_any(text: str, names: Collection[str]) -> bool:
    return not {name.casefold() for name in names}.isdisjoint(words(text))
