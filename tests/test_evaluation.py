import json

import numpy as np
import pytest
from scipy.stats import sem

from riley.data.corpus import load_corpus
from riley.evaluation import methods
from riley.evaluation.phrases import commonest_phrase, uses_any
from riley.evaluation.purity import neighbour_purity
from riley.stats import estimate
from tests.tiny import DIALS

CONVERSATIONS, LABELS = np.divmod(np.arange(800), 8)


def planted(label_weight, conversation_weight):
    rng = np.random.default_rng(0)
    labels, conversations = rng.normal(size=(8, 256))[LABELS], rng.normal(size=(100, 256))[CONVERSATIONS]
    return label_weight * labels + conversation_weight * conversations + 0.1 * rng.normal(size=(800, 256))


def test_purity_finds_planted_clusters_and_gives_chance_on_shuffled_labels():
    assert neighbour_purity(planted(1, 0), LABELS, CONVERSATIONS).mean() == 1
    shuffled = np.random.default_rng(1).permutation(LABELS)
    assert neighbour_purity(planted(1, 0), shuffled, CONVERSATIONS).mean() == pytest.approx(1 / 8, abs=0.025)


def test_only_the_plain_kind_punishes_answering_the_message():
    relevant = planted(1, 1.5)
    assert neighbour_purity(relevant, LABELS).mean() == 0
    assert neighbour_purity(relevant, LABELS, CONVERSATIONS).mean() == 1


def test_identical_replies_score_chance():
    assert neighbour_purity(np.ones((800, 4)), LABELS, CONVERSATIONS).mean() == pytest.approx(1 / 8, abs=0.01)


def test_error_bars_resample_conversations():
    per_conversation = np.random.default_rng(0).normal(size=100)
    found = estimate(per_conversation[CONVERSATIONS], CONVERSATIONS)
    assert found.mean == pytest.approx(per_conversation.mean())
    assert found.high - found.low == pytest.approx(2 * 1.96 * sem(per_conversation), rel=0.1)


def test_phrases():
    texts = ["What if it's late? What if it's lost?", "Oh, what if it's fine.", "No.", "Saddle up"]
    assert commonest_phrase(texts) == ("what if it's", 0.5)
    assert [uses_any(text, ["sad", "No"]) for text in texts] == [False, False, True, False]


def test_prompts_keep_the_persona_and_the_turns():
    messages = [{"role": role, "content": role.upper()} for role in ("system", "user", "assistant", "user")]
    train = [dialogue for dialogue in load_corpus(None, DIALS) if dialogue.split == "train"]
    for name, method in methods.prompts(train).items():
        prompt, state = method(messages, DIALS[0])
        assert state == {}
        assert len(prompt) == 4 + (2 * methods.SHOTS if "examples" in name else 0)
        assert [m["content"].split()[0] for m in [prompt[0], *prompt[-3:]]] == ["SYSTEM", "USER", "ASSISTANT", "USER"]
        assert DIALS[0].description in prompt[-1 if "instruction" in name else 0]["content"]


@pytest.mark.download
def test_the_command_compares_three_methods_and_reruns_from_its_cache(cli, module_folder, tmp_path, monkeypatch):
    command = ["eval", "--module", module_folder, "--out", tmp_path, "--max-new-tokens", 4, "--conversations", 6]
    command += ["--selection-conversations", 6, "--encoder", "sentence-transformers/all-MiniLM-L6-v2"]
    monkeypatch.setattr(methods, "SHOTS", 1)  # the tiny model's context holds no more
    status, table, _ = cli(*command)
    results = json.loads((tmp_path / "results.json").read_text())
    tried = results["development_purity_by_prompt"]
    purity = {name: measures["purity"]["mean"] for name, measures in results["methods"].items()}

    assert status == 0
    assert tried[results["prompt"]] == max(tried.values())
    assert results["module_minus_prompt"]["purity"]["mean"] == pytest.approx(purity["module"] - purity["prompt"])
    assert len((tmp_path / "replies.jsonl").read_bytes().splitlines()) == 3 * 6 * 8
    monkeypatch.setattr("riley.engines.transformers.batch.sample", None)
    assert cli(*command)[:2] == (0, table)
    assert "holds other results" in cli(*command, "--strength", 0.5)[2]
