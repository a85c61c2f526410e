"""Stories in which someone feels an emotion: bundled, from a file, or written by the model."""

import itertools
from collections.abc import Sequence
from pathlib import Path
from typing import TypeAlias

from riley.config import Sampling
from riley.data.files import read_rows
from riley.engines.cached import generate_cached
from riley.engines.protocol import Engine, Request
from riley.errors import RileyError, quote
from riley.store import Store

BUNDLED = Path(__file__).parent / "bundled_stories.jsonl"
NEUTRAL = "neutral"
STORY_TOKENS = 160
STORY = "Write a story of about 100 words about {topic}, in which the main character feels {word}. Never use that word."
ACCOUNT = "Write a flat, factual account of {topic}, in about 100 words, with no feeling in it."

Stories: TypeAlias = dict[str, list[str]]  # under each emotion word, and NEUTRAL


def read_stories(path: Path = BUNDLED) -> Stories:
    """Rows with a `text` and its `emotion`."""
    stories: Stories = {}
    for row in read_rows(path, needs=("text",), optional=("emotion",)):
        word, text = row.fields.get("emotion"), row.fields["text"]
        if not (isinstance(word, str) and word.strip() and isinstance(text, str)):
            raise RileyError(f"{row.place}: expected a story's 'text' and its 'emotion' word, not {quote(row.fields)}")
        stories.setdefault(_normal(word), []).append(text)
    return stories


def read_words(path: Path) -> list[str]:
    words = (row.fields.get("word") or row.fields.get("emotion") for row in read_rows(path, ("word", "emotion")))
    return list(dict.fromkeys(_normal(str(word)) for word in words if word))


def write_stories(engine: Engine, words: Sequence[str], count: int, seed: int, store: Store) -> Stories:
    """By the base model, on the bundled stories' topics."""
    topics = sorted({row.fields["topic"] for row in read_rows(BUNDLED, needs=("topic",))})
    sampling = Sampling(max_new_tokens=STORY_TOKENS, temperature=0.8, seed=seed)
    requests = []
    for word in words:
        for number, topic in enumerate(itertools.islice(itertools.cycle(topics), count)):
            task = (ACCOUNT if word == NEUTRAL else STORY).format(topic=topic, word=word)
            requests.append(Request(task, None, sampling.for_text(f"{number} {task}")))
    texts = iter(generate_cached(engine, requests, store, "stories"))
    return {word: [next(texts).text for _ in range(count)] for word in words}


def _normal(word: str) -> str:
    return " ".join(word.casefold().split())
