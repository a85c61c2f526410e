"""Stories in which someone feels an emotion: bundled, from a file, or written by a model."""

import itertools
import re
from calendar import day_name, month_name
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, TypeAlias

from riley.config import Sampling
from riley.data.files import read_rows
from riley.errors import RileyError, located, quote
from riley.messages import check_unicode
from riley.text import commonest_phrase, folded, phrases

# The first is the vector baseline's. The second adds more words, and more stories for the lab's twelve.
BUNDLED = Path(__file__).parent / "bundled_stories.jsonl"
MORE_BUNDLED = Path(__file__).parent / "more_stories.jsonl"
NEUTRAL = "neutral"
SAMPLING = Sampling(max_new_tokens=160, temperature=0.8)
STORY = "Write a story of about 100 words about {topic}, in which the main character feels {word}. Never use that word."
ACCOUNT = "Write a flat, factual account of {topic}, in about 100 words, with no feeling in it."

Stories: TypeAlias = dict[str, list[str]]  # under each emotion word, and perhaps NEUTRAL
# Answers each task, or gives None.
Writer: TypeAlias = Callable[[list[str]], Sequence[str | None]]


def read_stories(*paths: str | Path) -> Stories:
    """Rows with a `text` and its `emotion`."""
    stories: Stories = {}
    for path in paths:
        for row in read_rows(Path(path).expanduser(), needs=("text",), optional=("emotion",)):
            word, text = row.fields.get("emotion"), row.fields["text"]
            if not (isinstance(word, str) and word.strip() and isinstance(text, str)):
                raise RileyError(f"{row.place}: expected a story's 'text' and its 'emotion', not {quote(row.fields)}")
            with located(row.place):
                check_unicode(word + text)
            stories.setdefault(folded(word), []).append(text)
    return stories


def bundled_stories() -> Stories:
    return {word: texts for word, texts in read_stories(BUNDLED, MORE_BUNDLED).items() if word != NEUTRAL}


def read_words(path: Path) -> list[str]:
    words = (row.fields.get("word") or row.fields.get("emotion") for row in read_rows(path, ("word", "emotion")))
    return list(dict.fromkeys(folded(str(word)) for word in words if word))


def write_stories(write: Writer, words: Sequence[str], count: int) -> Stories:
    """On the bundled stories' topics."""
    topics = sorted({row.fields["topic"] for row in read_rows(BUNDLED, needs=("topic",))})
    tasks = [
        # Once the topics run out, a number keeps each task its own.
        (ACCOUNT if word == NEUTRAL else STORY).format(topic=topic, word=word)
        + (f" (Version {number // len(topics) + 1}.)" if number >= len(topics) else "")
        for word in words
        for number, topic in enumerate(itertools.islice(itertools.cycle(topics), count))
    ]
    texts = iter(write(tasks))
    return {word: list(filter(None, itertools.islice(texts, count))) for word in words}


def repetition_figures(stories: Stories) -> dict[str, Any]:
    """Whatever a corpus's stories share is averaged into its vectors."""
    texts = [text for own in stories.values() for text in own]
    used = [set(re.findall(r"[^\W\d_]{3,}", text)) for text in texts]
    # A name has a capital even inside a sentence, and is never written without one.
    inside = {word for text in texts for word in re.findall(r"(?<=[a-z,] )[^\W\d_]{3,}", text) if word.istitle()}
    everywhere = Counter(word for own in used for word in own)
    names = {
        word: everywhere[word] for word in sorted(inside - {*day_name, *month_name}) if word.lower() not in everywhere
    }
    name = max(names, key=names.__getitem__, default=None)
    five_grams = Counter(phrase for text in texts for phrase in set(phrases(text, 5)))
    phrase, share = commonest_phrase(texts, 5)
    return {
        "stories": len(texts),
        "words": len(stories),
        "commonest_name": name,
        "commonest_name_share": names[name] / len(texts) if name else 0.0,
        "commonest_5_gram": phrase,
        "commonest_5_gram_share": share,
        "recurring_5_grams": sum(count for count in five_grams.values() if count > 1) / max(five_grams.total(), 1),
    }
