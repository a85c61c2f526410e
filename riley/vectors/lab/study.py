"""What every experiment works with: the model, its stories, and the vectors that they give."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riley.base.loading import BaseSource
from riley.calls.opening import open_caller
from riley.checkpoint import find_module
from riley.config import RunConfig
from riley.config.lab import LabConfig
from riley.data.ratings import SCALES, Ratings, read_ratings
from riley.errors import RileyError
from riley.progress import note
from riley.report.page import Part
from riley.runs import CACHE_FILE, locked
from riley.store import Store, cached, digest, open_store
from riley.vectors.emotion_vectors import usual_layer
from riley.vectors.extraction import StorySums, sum_stories
from riley.vectors.lab.probes import Probes, read_arcs, read_probes
from riley.vectors.stories import NEUTRAL, SAMPLING, Stories, bundled_stories, read_stories, read_words, write_stories
from riley.vectors.subject import MAX_WRITING_ROWS, Subject

FOLDS = 8
WRITERS = ("model", "teacher")
MIN_RATED = 4


class Skipped(Exception):
    """An experiment lacks something that it needs."""


@dataclass(frozen=True)
class Outcome:
    about: Sequence[str]
    figures: dict[str, Any]  # for results.json
    parts: Sequence[Part]  # for the report
    warnings: Sequence[str] = ()


@dataclass
class Study:
    config: RunConfig
    out: Path
    store: Store
    probes: Probes
    ratings: Ratings
    given: dict[str, Stories] = field(default_factory=dict)  # by source, where no model has to write them

    @property
    def settings(self) -> LabConfig:
        return self.config.lab

    @property
    def emotions(self) -> list[str]:
        return list(self.probes.emotions)

    @cached_property
    def subject(self) -> Subject:
        return self.load(self.config.base)

    @cached_property
    def layers(self) -> list[int]:
        asked = {*self.settings.layers, *filter(None, [self.settings.layer])}
        self.subject.check_layers(list(asked))
        return sorted(asked) if self.settings.layers else self.subject.layers

    @cached_property
    def layer(self) -> int:
        return self.settings.layer or usual_layer(self.layers, len(self.subject.layers))

    @cached_property
    def words(self) -> list[str]:
        if self.settings.words:
            return read_words(self.settings.words)
        sources = [self.given[source] for source in self.settings.stories if source in self.given]
        return sorted({word for stories in sources or [bundled_stories()] for word in stories} - {NEUTRAL})

    @cached_property
    def corpus(self) -> Stories:
        return self.stories(self.settings.stories, self.words, self.settings.stories_per_word)

    @cached_property
    def sums(self) -> StorySums:
        sums = self.read(self.corpus, self.settings.stories_per_word)
        if sums.origin.too_short:
            note(f"left out {sums.origin.too_short} stories of under {self.settings.first_token} tokens")
        return sums

    @cached_property
    def probe_sums(self) -> StorySums:
        return self.read_for_probes(self.settings.stories)

    def name(self, sources: Sequence[str]) -> str:
        """Files go by their names alone, unless two have the same."""
        names = [Path(source).name for source in {*self.settings.stories, *self.settings.rival_stories}]
        return " + ".join(source if names.count(Path(source).name) > 1 else Path(source).name for source in sources)

    def load(self, name: str) -> Subject:
        config = self.config
        subject = Subject.load(name, None, config.device, config.dtype, config.chat_template_kwargs)
        subject.batch_tokens = self.settings.batch_tokens
        return subject

    def stories(self, sources: Sequence[str], words: Sequence[str], count: int) -> Stories:
        """From each source in turn, and by their hashes, so that a word's first n are a fair sample."""
        found = [self.given.get(source) or self._written(source, words, count) for source in sources]
        columns = {word: [sorted(stories.get(word, []), key=digest) for stories in found] for word in words}
        return {w: list(filter(None, itertools.chain(*itertools.zip_longest(*own)))) for w, own in columns.items()}

    def read(
        self,
        stories: Stories,
        per_word: int,
        folds: int = FOLDS,
        subject: Subject | None = None,
        layers: Sequence[int] = (),
    ) -> StorySums:
        first_token, cache = self.settings.first_token, self.out / "sums"
        return sum_stories(subject or self.subject, stories, layers or self.layers, first_token, per_word, folds, cache)

    def read_for_probes(self, sources: Sequence[str]) -> StorySums:
        """The probes' emotions, centred on each other, with each story in a fold of its own."""
        count = self.settings.detection_stories
        stories = self.stories(sources, self.emotions, count)
        try:
            sums = self.read(stories, count, folds=max(1, min(count, max(map(len, stories.values())))))
        except RileyError as error:
            raise Skipped(f"{self.name(sources)}: {error}") from None
        if missing := [word for word in self.emotions if word not in sums.origin.pool]:
            first = self.settings.first_token
            raise Skipped(f"{self.name(sources)} has no story of {first} tokens or more for {', '.join(missing)}")
        return sums

    def rated(self, words: Sequence[str]) -> tuple[list[int], NDArray]:
        """Which of the words people have rated, and those ratings. It is none, unless it is enough to correlate."""
        rows = [row for row, word in enumerate(words) if word in self.ratings]
        rows = rows if len(rows) >= MIN_RATED else []
        return rows, np.array([self.ratings[words[row]] for row in rows]).reshape(-1, len(SCALES))

    def _written(self, writer: str, words: Sequence[str], count: int) -> Stories:
        if writer == "teacher":
            with open_caller(self.config, "teacher", self.out) as caller:

                def ask(tasks: list[str]) -> list[str | None]:
                    return caller.ask(({"messages": [{"role": "user", "content": t}]} for t in tasks), str.strip)

                return write_stories(ask, words, count)
        subject, sampling = self.subject, SAMPLING.model_copy(update={"seed": self.config.seed})

        def write(tasks: list[str]) -> list[str]:
            return subject.write(tasks, sampling.for_text(tasks[0]))

        def write_once(tasks: list[str]) -> list[str]:
            keys = [
                digest(subject.fingerprint, str(subject.model.dtype), subject.prompt(task), sampling.model_dump())
                for task in tasks
            ]
            return cached(self.store, keys, tasks, write, "writing stories", MAX_WRITING_ROWS)

        return write_stories(write_once, words, count)


@contextmanager
def open_study(config: RunConfig, out: Path) -> Iterator[Study]:
    """Users' files are read before any model is."""
    settings = config.lab
    sources = {*settings.stories, *settings.rival_stories}
    if "teacher" in sources and not config.teacher.model:
        raise RileyError("stories from the teacher need a teacher.model")
    given = {s: bundled_stories() if s == "bundled" else read_stories(s) for s in sorted(sources - set(WRITERS))}
    probes, ratings = read_probes(settings.probes), read_ratings(settings.ratings) if settings.ratings else {}
    if settings.arcs:
        read_arcs(settings.arcs, list(probes.emotions))
    if settings.module:
        find_module(settings.module)
    if settings.pretrained:
        check_same_shape(*(BaseSource(name, role="model") for name in (config.base, settings.pretrained)))
    with locked(out), open_store(out / CACHE_FILE) as store:
        yield Study(config, out, store, probes, ratings, given)


def check_same_shape(tuned: BaseSource, pretrained: BaseSource) -> None:
    ours, theirs = (source.config().get_text_config() for source in (tuned, pretrained))
    if (ours.num_hidden_layers, ours.hidden_size) != (theirs.num_hidden_layers, theirs.hidden_size):
        raise RileyError(f"lab.pretrained: {pretrained.name} is not of the same shape as {tuned.name}")
