"""The modules in the package, and the 135M one on its real base."""

from pathlib import Path

import pytest

from riley import Riley
from riley.checkpoint import CARD_FILE, find_module, load_module, shipped_names, weights_hash
from riley.config import Sampling, load_config
from riley.data.corpus import load_corpus
from riley.engines.protocol import Continuation, Request
from tests.oracle import Oracle
from tests.tiny import DIALS

TONE = Path(__file__).parents[1] / "examples/tone/run.yaml"


def test_which_modules_ship():
    assert shipped_names() == ["smollm2-135m", "smollm2-135m-tone", "smollm2-360m"]


@pytest.mark.parametrize("name", shipped_names())
def test_a_shipped_module_matches_its_preset_and_its_card(name):
    neurons, preset = load_module(find_module(name)), load_config(TONE if name.endswith("tone") else name)
    assert (neurons.config.base_model, neurons.config.dials) == (preset.base, preset.dials)
    assert len(neurons.config.base_revision) == 40
    assert weights_hash(neurons.state_dict()) in (find_module(name) / CARD_FILE).read_text(encoding="utf-8")


@pytest.mark.download
class TestOnTheRealBase:
    @pytest.fixture(scope="class")
    @classmethod
    def engine(cls):
        return Riley.from_pretrained("smollm2-135m", device="cpu").engine

    def test_a_mixed_batch_agrees_with_the_formula(self, engine):
        oracle, sampling = Oracle(find_module("smollm2-135m")), Sampling(max_new_tokens=12, seed=0)
        requests = [Request("Hi" + "!" * n, e, sampling) for n, e in enumerate(["joy=1", None, "calm=0.5,pride=0.9"])]
        for reply in engine.generate(requests):
            oracle.check_reply(requests[reply.index], reply)

    def test_a_held_out_reply_is_likeliest_under_its_own_dial(self, engine):
        development = [dialogue for dialogue in load_corpus(None, DIALS) if dialogue.split == "development"]
        for dial in DIALS:
            dialogue, reply = next((d, r) for d in development for r in d.replies if r.state == {dial.name: 1})
            scores = engine.score([Continuation(dialogue.messages, other.name, reply.text) for other in DIALS])
            assert DIALS[max(range(8), key=lambda row: sum(scores[row]))] == dial

    def test_the_demo(self, cli):
        status, out, _ = cli("demo", "--module", "smollm2-135m", "--max-new-tokens", 10)
        blocks = [block.split("\n", 1) for block in out.split("\n\n")[1:]]
        assert status == 0
        assert [title for title, _ in blocks[:9]] == ["neutral", *(f"{dial.name}=1" for dial in DIALS)]
        assert len({reply for _, reply in blocks}) == 10

    def test_the_tone_module_moves_its_dials_and_brings_its_judge(self):
        model = Riley.from_pretrained("smollm2-135m-tone", device="cpu")
        replies = model.generate(["How do I boil an egg?"] * 3, model.dials, temperature=0, max_new_tokens=40)
        states = [model.next_mood({}, reply).state for reply in replies]
        assert [max(state, key=state.get) for state in states] == model.dials == ["formal", "sarcastic", "terse"]
