"""`riley synthesize`: the base's own replies, rewritten for sampled states and curated by the judge."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from riley.base.loading import BaseSource
from riley.calls.opening import open_caller
from riley.config import RunConfig, Sampling
from riley.data.corpus import Dialogue
from riley.engines.cached import generate_cached
from riley.engines.opening import open_engines
from riley.engines.protocol import BadRequest, Request
from riley.errors import RileyError
from riley.judges.folder import fitting_judge
from riley.judges.match import match
from riley.judges.opening import open_judge
from riley.judges.protocol import Case, Judge, Judgement
from riley.progress import note
from riley.runs import CACHE_FILE, CORPUS_FILE, locked, write_recipe
from riley.state import State
from riley.store import Store, bytes_hash, digest, file_hash, json_line, open_store, write_json_lines
from riley.text import LOOPING, repetition, sentences
from riley.training.synthesis.plan import dialogues_for, states_for, synthesis_recipe
from riley.training.synthesis.review import KEPT, Candidate, final_text, read_reviews, write_sheet
from riley.training.synthesis.teachers import EndpointTeacher, EngineTeacher, Teacher, rewriting_task


def synthesize(config: RunConfig, out: Path, teacher: Teacher | None = None) -> Path:
    """Write the corpus into `out`, and return its path. Nothing that an earlier run there got is asked for again."""
    dialogues, path = dialogues_for(config), out / CORPUS_FILE
    with locked(out), open_store(out / CACHE_FILE) as store, _curator(config, out) as judge:
        if path.exists() and store.get(f"corpus-{file_hash(path)}") is None:
            raise RileyError(f"{path} is not as Riley left it; move it away, and train on it with --corpus")
        reviews = read_reviews(path.parent)
        anchors = _anchors(config, dialogues, store)
        jobs = [
            (d, anchor, s)
            for d, anchor in zip(dialogues, anchors, strict=True)
            if anchor
            for s in states_for(d, config)
        ]
        with _teacher(config, out, store, teacher) as writer:
            texts = writer.write([rewriting_task(d.messages, anchor, s, config.dials) for d, anchor, s in jobs])
        # With no judge, nothing else would catch a copy or a loop.
        written = [
            (d, state, text)
            for (d, anchor, state), text in zip(jobs, texts, strict=True)
            if text and (judge or (text != anchor and repetition(text) < LOOPING))
        ]
        candidates = _curate(config, judge, written)
        write_sheet(path.parent, candidates, reviews)

        replies = defaultdict(list)
        for candidate in candidates:
            if text := final_text(candidate, reviews.get(candidate.id)):
                replies[digest(candidate.messages)].append({"emotion": candidate.state, "text": text})
        verdicts = Counter(candidate.verdict for candidate in candidates) + Counter(unwritten=len(jobs) - len(written))
        note(f"of {len(jobs)} replies: " + ", ".join(f"{count} {verdict}" for verdict, count in verdicts.most_common()))
        if not replies:
            raise RileyError("no reply was kept; use a stronger teacher, or accept some in the sheet")
        rows = [
            {"split": d.split, "messages": d.messages, "replies": [{"emotion": {}, "text": anchor}, *kept]}
            for d, anchor in zip(dialogues, anchors, strict=True)
            if (kept := replies.get(digest(d.messages)))
        ]
        _write_corpus(path, rows, store)
        write_recipe(path.parent, synthesis_recipe(config, path.parent))
        note(f"the corpus has {sum(map(len, replies.values()))} emotional replies to {len(rows)} conversations")
    return path


def _write_corpus(path: Path, rows: Sequence[dict[str, Any]], store: Store) -> None:
    """An earlier corpus is set aside, since a module may have been trained on it."""
    new = bytes_hash(b"".join(map(json_line, rows)))
    store.put(f"corpus-{new}", True)
    if path.exists() and (old := file_hash(path)) != new:
        (path.parent / "earlier").mkdir(exist_ok=True)
        path.replace(path.parent / "earlier" / f"{old[:12]}.jsonl")
    write_json_lines(path, rows)


def _anchors(config: RunConfig, dialogues: Sequence[Dialogue], store: Store) -> list[str]:
    """The base's likeliest reply, up to its last whole sentence."""
    sampling = Sampling(max_new_tokens=config.synthesis.max_new_tokens, temperature=0)
    requests = [Request(dialogue.messages, None, sampling) for dialogue in dialogues]
    with open_engines(config, BaseSource(config.base).pinned()) as engines:
        try:
            replies = generate_cached(engines.unsteered(config.chat_template_kwargs), requests, store, "base replies")
        except BadRequest as error:
            raise RileyError(f"{dialogues[error.index].place}: {error.cause}") from None
    return [
        (r.text if r.finish_reason == "stop" else "".join(sentences(r.text)[:-1]) or r.text).strip() for r in replies
    ]


@contextmanager
def _teacher(config: RunConfig, out: Path, store: Store, given: Teacher | None) -> Iterator[Teacher]:
    settings = config.teacher
    if given is not None:
        yield given
    elif settings.model:
        with open_caller(config, "teacher", out) as caller:
            yield EndpointTeacher(caller)
    else:
        temperature = Sampling().temperature if settings.temperature is None else settings.temperature
        sampling = Sampling(max_new_tokens=config.synthesis.max_new_tokens, temperature=temperature, seed=config.seed)
        with open_engines(config, BaseSource(settings.local or config.base, role="teacher").pinned()) as engines:
            yield EngineTeacher(engines.unsteered(config.chat_template_kwargs), sampling, store)


@contextmanager
def _curator(config: RunConfig, out: Path) -> Iterator[Judge | None]:
    """Never the run's own judge, which learns from this corpus."""
    if config.judge.model or fitting_judge(config.judge.local, config.dials, ()):
        with open_judge(config, out) as judge:
            yield judge
    else:
        note("no judge reads these dials yet, so only replies that name a dial, copy the base or loop are dropped")
        yield None


def _curate(config: RunConfig, judge: Judge | None, written: Sequence[tuple[Dialogue, State, str]]) -> list[Candidate]:
    """A reply that names an emotion is not worth a call to the judge."""
    naming = [any(dial.is_named_in(text) for dial in config.dials) for _, _, text in written]
    cases = [Case(d.messages, text) for (d, _, text), names in zip(written, naming, strict=True) if not names]
    judgements = iter(judge.judge(cases) if judge else ())

    def verdict(state: State, names: bool) -> str:
        return "naming an emotion" if names else _verdict(state, next(judgements), config) if judge else KEPT

    return [
        Candidate(d.messages, s, text, verdict(s, names)) for (d, s, text), names in zip(written, naming, strict=True)
    ]


def _verdict(state: State, judgement: Judgement | None, config: RunConfig) -> str:
    if judgement is None:
        return "unjudged"
    if not judgement.passed:
        return next(flag for flag, raised in judgement.flags.items() if raised).replace("_", " ")
    return KEPT if match(state, judgement.emotions).overall >= config.synthesis.min_match else "showing another state"
