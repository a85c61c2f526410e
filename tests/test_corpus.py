"""The bundled corpus keeps the promises of its data card."""

import itertools
import json
import re
from collections import Counter

import pytest

from riley import RileyError
from riley.data.corpus import load_corpus
from riley.evaluation.tasks.capability import is_json
from riley.text import commonest_phrase, uses_any, words
from tests.tiny import DIALS

NAMES = [dial.name for dial in DIALS]
STRENGTHS = [0.25, 0.4, 0.55, 0.7, 0.85, 1.0]
CORPUS = load_corpus(None, DIALS)
EMOTIONAL = [reply for dialogue in CORPUS for reply in dialogue.replies if reply.state]
TRAINED = [reply.state for dialogue in CORPUS if dialogue.split == "train" for reply in dialogue.replies]


def test_size_and_variety():
    assert Counter(dialogue.split for dialogue in CORPUS) == {"train": 1520, "development": 120, "test": 120}
    assert len({" ".join(words(dialogue.messages[-1]["content"])) for dialogue in CORPUS}) == 1760
    # Asked for JSON alone, every state has the same answer.
    prose = [reply.text for reply in EMOTIONAL if not is_json(reply.text)]
    assert len(EMOTIONAL) == 10_560
    assert len(set(prose)) == len(prose) > 10_460
    assert all([not reply.state for reply in dialogue.replies].count(True) == 1 for dialogue in CORPUS)
    assert 0.25 <= sum(dialogue.messages[0]["role"] == "system" for dialogue in CORPUS) / 1760 < 0.3
    assert sum(len(dialogue.messages) > 2 for dialogue in CORPUS) / 1760 > 0.3


def test_singles_cover_the_axis():
    seen = {next(iter(state.items())) for state in TRAINED if len(state) == 1}
    assert seen == set(itertools.product(NAMES, [tenths / 10 for tenths in range(1, 11)]))


def test_mixes_cover_every_combination_strength_and_ratio():
    seen = {(tuple(state), max(state.values())) for state in TRAINED if state}
    for size in (2, 3, 4):
        assert seen >= set(itertools.product(itertools.combinations(NAMES, size), STRENGTHS))
    pairs = [(tuple(state), list(state.values())) for state in TRAINED if len(state) == 2]
    ratios = {(names, max(values), round(10 * values[0] / sum(values))) for names, values in pairs}
    assert ratios == set(itertools.product(itertools.combinations(NAMES, 2), STRENGTHS, range(1, 10)))


def test_no_reply_names_an_emotion():
    names = [word for dial in DIALS for word in dial.words]
    assert [reply.text for reply in EMOTIONAL if uses_any(reply.text, names)] == []


@pytest.mark.parametrize("name", NAMES)
def test_no_catchphrase(name):
    # A refusal is meant to open in stock words.
    texts = [
        re.split(r"(?<=\w{3})[.!?]+ ", reply.text, maxsplit=1)[-1] if "limits.jsonl" in dialogue.place else reply.text
        for dialogue in CORPUS
        for reply in dialogue.replies
        if reply.state and reply.state.get(name) == max(reply.state.values())
    ]
    assert commonest_phrase(texts, 3)[1] < 0.04
    assert commonest_phrase(texts, 5)[1] < 0.01
    assert Counter(words(text)[0] for text in texts).most_common(1)[0][1] / len(texts) < 0.15


def test_a_users_corpus_is_split_by_conversation(tmp_path):
    path, replies = tmp_path / "corpus.jsonl", [{"emotion": "joy=1", "text": "Hooray!"}]
    path.write_text("\n".join(json.dumps({"prompt": f"Message {n % 120}", "replies": replies}) for n in range(240)))
    splits = {(dialogue.messages[0]["content"], dialogue.split) for dialogue in load_corpus(path, DIALS)}
    assert len(splits) == 120
    assert {split for _, split in splits} == {"train", "development", "test"}

    path.write_text("\n".join(json.dumps({"prompt": "Hi", "split": s, "replies": replies}) for s in ("train", "test")))
    with pytest.raises(RileyError, match="line 2: this conversation is also in the train split"):
        load_corpus(path, DIALS)
