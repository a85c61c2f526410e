"""A module against the base model and the best prompt, on the same conversations and seeds."""

import json
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from riley.config import Sampling, Settings
from riley.data.corpus import Dialogue
from riley.encoders import SentenceEncoder
from riley.engines.cached import generate_cached
from riley.engines.protocol import Continuation, Engine, Reply, Request
from riley.errors import RileyError
from riley.evaluation import methods
from riley.evaluation.phrases import commonest_phrase, uses_any
from riley.evaluation.purity import NEIGHBOURS, neighbour_purity
from riley.state import Dial
from riley.stats import estimate
from riley.store import Store, atomic_write, json_line, open_store, write_json

RESULTS_FORMAT = 1
RESULTS_FILE = "results.json"
REPLIES_FILE = "replies.jsonl"
CACHE_FILE = "cache.sqlite"


class Plan(Settings):
    """What was measured, and how."""

    weights_sha256: str
    base: str
    dtype: str
    corpus: str
    encoder: str
    split: str
    conversations: int
    selection_conversations: int  # of the development split, on which the prompt is chosen
    strength: float
    sampling: Sampling


@dataclass(frozen=True)
class _Cases:
    """Every conversation under every dial."""

    engine: Engine
    encoder: SentenceEncoder
    store: Store
    sampling: Sampling
    dialogues: Sequence[Dialogue]

    @property
    def pairs(self) -> list[tuple[Dialogue, Dial]]:
        return [(dialogue, dial) for dialogue in self.dialogues for dial in self.engine.config.dials]

    @property
    def conversations(self) -> NDArray:
        return np.repeat(np.arange(len(self.dialogues)), len(self.engine.config.dials))

    def answer(self, name: str, method: methods.Method) -> list[Reply]:
        requests = [
            Request(*method(dialogue.messages, dial), self.sampling.for_row(row))
            for row, (dialogue, dial) in enumerate(self.pairs)
        ]
        return generate_cached(self.engine, requests, self.store, name)

    def measure(self, replies: Sequence[Reply]) -> dict[str, NDArray]:
        """Each measure's value for each reply."""
        vectors = self.encoder([reply.text for reply in replies])
        messages = self.encoder([dialogue.messages[-1]["content"] for dialogue, _ in self.pairs])
        dials = [dial for _, dial in self.pairs]
        labels = [dial.name for dial in dials]
        return {
            "purity": neighbour_purity(vectors, labels, self.conversations),
            "plain_purity": neighbour_purity(vectors, labels),
            "relevance": (vectors * messages).sum(axis=1),
            "names_emotion": np.array(
                [uses_any(r.text, (d.name, *d.words)) for r, d in zip(replies, dials, strict=True)]
            ),
            "cut_off": np.array([reply.finish_reason == "length" for reply in replies]),
        }

    def base_logprob(self, replies: Sequence[Reply]) -> NDArray:
        """Fluency, as the base model sees it: each reply's mean log-probability, given the plain conversation."""
        continuations = [
            Continuation(d.messages, None, r.token_ids) for (d, _), r in zip(self.pairs, replies, strict=True)
        ]
        return np.array([np.mean(logprobs) for logprobs in self.engine.score(continuations)])

    def catchphrases(self, replies: Sequence[Reply]) -> dict[str, tuple[str, float]]:
        dials = self.engine.config.dials
        return {dial.name: commonest_phrase([r.text for r in replies[i :: len(dials)]]) for i, dial in enumerate(dials)}


def check_folder(out: Path, plan: Plan) -> None:
    """Refuse to replace anything but the same evaluation."""
    if (out / RESULTS_FILE).exists():
        try:
            same = json.loads((out / RESULTS_FILE).read_bytes())["plan"] == plan.model_dump()
        except (ValueError, KeyError, TypeError):
            same = False
    else:
        same = (out / CACHE_FILE).exists() or not (out / REPLIES_FILE).exists()
    if not same:
        raise RileyError(f"{out} holds other results; choose another --out, or pass --overwrite")


def compare(
    engine: Engine, encoder: SentenceEncoder, corpus: Sequence[Dialogue], plan: Plan, out: Path
) -> dict[str, Any]:
    """Write results.json and every reply into `out`, and return the results."""
    development = _take(corpus, "development", plan.selection_conversations)
    # Never the conversations that chose the prompt.
    dialogues = _take([dialogue for dialogue in corpus if dialogue not in development], plan.split, plan.conversations)
    prompts = methods.prompts([dialogue for dialogue in corpus if dialogue.split == "train"])
    with open_store(out / CACHE_FILE) as store:
        trial = _Cases(engine, encoder, store, plan.sampling, development)
        tried = {name: float(trial.measure(trial.answer(name, p))["purity"].mean()) for name, p in prompts.items()}
        best = max(tried, key=tried.__getitem__)
        cases = _Cases(engine, encoder, store, plan.sampling, dialogues)
        compared = {"base": methods.unsteered, "prompt": prompts[best], "module": methods.steered(plan.strength)}
        replies = {name: cases.answer(name, method) for name, method in compared.items()}
    _write_replies(out / REPLIES_FILE, cases, replies)
    values = {name: {**cases.measure(r), "base_logprob": cases.base_logprob(r)} for name, r in replies.items()}

    def summary(measures: dict[str, NDArray]) -> dict[str, Any]:
        return {key: asdict(estimate(measure, cases.conversations)) for key, measure in measures.items()}

    results = {
        "format_version": RESULTS_FORMAT,
        "plan": plan.model_dump(),
        "prompt": best,
        "development_purity_by_prompt": tried,
        "methods": {name: summary(measures) for name, measures in values.items()},
        "module_minus_prompt": summary({key: values["module"][key] - 1.0 * v for key, v in values["prompt"].items()}),
        "commonest_phrases": {name: cases.catchphrases(r) for name, r in replies.items()},
    }
    write_json(out / RESULTS_FILE, results)
    return results


def _take(corpus: Sequence[Dialogue], split: str, count: int) -> list[Dialogue]:
    dialogues = [dialogue for dialogue in corpus if dialogue.split == split]
    if not NEIGHBOURS < count <= len(dialogues):
        raise RileyError(
            f"cannot use {count} conversations of the {split} split: it has {len(dialogues)} to spare, "
            f"and purity needs at least {NEIGHBOURS + 1}"
        )
    return dialogues[:count]


def _write_replies(path: Path, cases: _Cases, replies: dict[str, list[Reply]]) -> None:
    with atomic_write(path) as file:
        for method, answers in replies.items():
            for (dialogue, dial), reply in zip(cases.pairs, answers, strict=True):
                fields = {"method": method, "dial": dial.name, "messages": dialogue.messages, "reply": reply.text}
                file.write(json_line({**fields, "finish_reason": reply.finish_reason}))
