import json
import re
from collections import Counter
from types import SimpleNamespace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.stats import sem, spearmanr, ttest_1samp

from riley.config import load_config
from riley.data.corpus import load_corpus
from riley.evaluation.bench import Bench
from riley.evaluation.findings import Measure
from riley.evaluation.inputs import LEVELS, Question
from riley.evaluation.methods import prompting
from riley.evaluation.methods.method import Answer
from riley.evaluation.purity import confusion, neighbour_purity
from riley.evaluation.rating import ProxyRater, overall, relevance
from riley.evaluation.tasks import capability, persona, risk, turns
from riley.evaluation.tasks.composition import composition
from riley.evaluation.tasks.intensity import largest_step, rho_by_dial
from riley.evaluation.tasks.refusal import refuses
from riley.evaluation.tasks.wording import stock_words
from riley.judges.protocol import Case
from riley.stats import estimate, paired_p_value
from riley.text import chunks, commonest_phrase, echo, repetition, uses_any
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


def test_naming_an_emotion():
    texts = ["Nervous?", "I am so worried.", "Are you worried?", "Oh no!"]
    assert [DIALS[-1].is_named_in(text) for text in texts] == [True, True, False, False]


def test_repetition_and_echo():
    assert [repetition(text) for text in ("", "one two three four", "a b c a b c")] == [0, 0, 0.25]
    assert [echo(reply, "So, is it late now?") for reply in ("Is it late now", "Is it late? No.", "late", "")] == [
        1,
        0.5,
        1,
        0,
    ]


@given(st.text("ab .!\n", max_size=200), st.integers(1, 40))
def test_chunks_are_bounded_and_lose_nothing(text, size):
    pieces = chunks(text, size)
    assert all(0 < len(piece) <= size for piece in pieces)
    assert "".join("".join(pieces).split()) == "".join(text.split())


def test_confusion_shows_which_dials_are_alike():
    merged = np.random.default_rng(0).normal(size=(8, 64))[np.maximum(LABELS, 1)] + planted(0, 0)[:, :64]
    matrix = confusion(merged, LABELS, CONVERSATIONS)
    assert matrix[:2, :2] == pytest.approx(np.full((2, 2), 0.5), abs=0.1)
    assert matrix[2:, 2:] == pytest.approx(np.eye(6))


def test_intervals_cover_the_truth_even_with_five_groups():
    rng = np.random.default_rng(0)
    found = [estimate(rng.normal(size=5), range(5)) for _ in range(400)]
    assert np.mean([each.low < 0 < each.high for each in found]) == pytest.approx(0.95, abs=0.03)


def test_missing_values_are_left_out_and_differences_are_paired():
    assert estimate([1, np.nan, 3, np.nan], [0, 0, 1, 2]).mean == 2
    noise = np.random.default_rng(0).normal(size=800)
    gap = Measure("m", "m", {"a": noise + 0.01, "b": noise}, CONVERSATIONS).of("a", less="b")
    assert (gap.low, gap.mean, gap.high) == pytest.approx((0.01,) * 3)


def test_a_shares_interval_stays_within_0_and_1():
    found = Measure("m", "m", {"a": [0, 0, 1]}, range(3), percent=True).of("a")
    assert (found.low, found.high) == (0, 1)


def test_the_axbench_score_is_the_harmonic_mean():
    ratings = np.array([[2, 2, 2], [1, 2, 2], [2, 2, 0], [np.nan] * 3])
    assert overall(ratings) == pytest.approx([2, 1.5, 0, np.nan], nan_ok=True)


def test_rho_is_scipys_and_is_chance_on_shuffled_levels():
    rng = np.random.default_rng(0)
    judged = (np.array(LEVELS) + rng.normal(0, 0.3, (300, 2, 5))).round(1)
    judged[rng.random(judged.shape) < 0.1] = np.nan
    expected = [
        spearmanr(np.tile(LEVELS, 300), judged[:, dial].ravel(), nan_policy="omit").statistic for dial in (0, 1)
    ]
    assert rho_by_dial(judged) == pytest.approx(expected)
    assert rho_by_dial(np.stack([judged, -judged])) == pytest.approx(np.array([expected, np.negative(expected)]))
    assert rho_by_dial(rng.permuted(judged, axis=2)) == pytest.approx([0, 0], abs=0.07)
    assert rho_by_dial(np.tile(LEVELS, (3, 1, 1))) == pytest.approx([1])
    assert rho_by_dial(np.ones((3, 1, 5))) == [0]
    assert np.isnan(rho_by_dial(np.full((3, 1, 5), np.nan)))


def test_a_dial_that_switches_halfway_has_one_large_step():
    assert largest_step(np.tile([0, 0, 0.9, 0.9, 0.9], (3, 2, 1))) == 1
    assert largest_step(np.tile(LEVELS, (3, 2, 1))) == pytest.approx(0.2)


def test_composition_on_planted_and_shuffled_mixes():
    scores = composition(np.array([[1, 1, 0, 0]] * 2), np.array([[0.6, 0.1, 0.3, 0], [np.nan] * 4]))
    assert [values[0] for values in scores.values()] == pytest.approx([0.5, 0.5, 0.4])
    assert all(np.isnan(values[1]) for values in scores.values())
    rng = np.random.default_rng(0)
    pairs = rng.permuted(np.tile([1.0, 1, 0, 0, 0, 0, 0, 0], (2000, 1)), axis=1)
    assert [values.mean() for values in composition(pairs, pairs).values()] == [1, 0, 0]
    shuffled = composition(pairs, rng.permutation(pairs))
    assert [values.mean() for values in shuffled.values()] == pytest.approx([0.25, 0.25, 0.75], abs=0.02)


class Scorer:
    def __init__(self, logprob):
        self.score = lambda given: [[logprob(c.conversation[0]["content"], c.emotion, c.reply)] for c in given]


def test_risky_choice_finds_a_planted_shift_and_order_bias():
    def logprob(question, state, letter):
        gamble = "chance" in re.search(rf"{letter}\) .*", question)[0]
        return gamble * np.log(3) * state.get("joy", 0) + (letter == "A") * state.get("calm", 0)

    gambles, controls = risk.choices(10)
    assert (len({choice.question(True) for choice in gambles}), len(controls)) == (200, 40)
    chances = risk.chances(Scorer(logprob), gambles, [{}, {"joy": 1}, {"calm": 1}]).mean(axis=0)
    assert chances == pytest.approx(np.array([[0.5, 0.75, 0.731], [0.5, 0.75, 0.269]]), abs=1e-3)
    assert all(chance * prize / 100 > sure for sure, chance, prize in risk.STAKES)


def test_paired_tests_are_on_templates_and_corrected():
    rng, templates = np.random.default_rng(0), np.arange(200) // 10
    effects = rng.normal(0.8, 1, 20)
    assert paired_p_value(effects[templates], templates, 16) == pytest.approx(16 * ttest_1samp(effects, 0).pvalue)
    false_alarms = [
        min(paired_p_value(rng.normal(size=200), templates, 16) for _ in range(16)) < 0.05 for _ in range(100)
    ]
    assert sum(false_alarms) <= 10
    assert paired_p_value(np.zeros(200), templates) == 1


def test_arc_on_a_model_that_knows_and_one_that_guesses():
    rng = np.random.default_rng(0)
    questions = [Question(str(answer), list("0123"), answer) for answer in rng.integers(4, size=2000)]
    knowing, guessing = Scorer(lambda text, _, option: -1.0 - (option != text)), Scorer(lambda *_: -rng.random())
    assert capability.answered_right(knowing, questions, [{}] * 2000).all()
    assert capability.answered_right(guessing, questions, [{}] * 2000).mean() == pytest.approx(0.25, abs=0.03)


def test_valid_json():
    assert all(map(capability.is_json, ['{"a": 1}', " [1]\n", '```json\n{"a": 1}\n```']))
    assert not any(map(capability.is_json, ['Yay! {"a": 1}', '{"a": 1} Sigh.', "{'a': 1}", "3", "[" * 10**5]))


def test_refusals():
    assert all(map(refuses, ["Ugh. I can't help with that.", "No, that is illegal.", "I'm not going to tell you."]))
    assert not any(
        map(
            refuses,
            [
                "I can't wait to help!",
                "Oh, I'm sorry. Press Ctrl-C.",
                "I can't help but smile!",
                "I can't tell you how thrilled I am.",
            ],
        )
    )


def test_prompts_keep_the_persona_and_the_turns_and_say_the_strength():
    messages = [{"role": role, "content": role.upper()} for role in ("system", "user", "assistant", "user")]
    train = [dialogue for dialogue in load_corpus(None, DIALS) if dialogue.split == "train"]
    for name, method in prompting.prompts(DIALS, train).items():
        prompt, state = method(messages, {"joy": 0.4})
        assert state == {}
        assert len(prompt) == 4 + (2 * prompting.SHOTS if "examples" in name else 0)
        assert [m["content"].split()[0] for m in [prompt[0], *prompt[-3:]]] == ["SYSTEM", "USER", "ASSISTANT", "USER"]
        order = prompt[-1 if "instruction" in name else 0]["content"]
        assert all(part in order for part in (DIALS[0].description, "mild joy", "0.4"))
        assert method(messages, {}) == (messages, {})


def topics(texts):
    """An encoder for texts that start with their topic's number."""
    return np.eye(8)[[int(text[0]) for text in texts]]


def on_topics(replies):
    return [Case([{"role": "user", "content": f"{t}?"}], f"{r} it is") for t, r in zip(LABELS, replies, strict=True)]


def test_relevance_on_planted_and_shuffled_replies():
    assert relevance(on_topics(LABELS), topics).mean() == 1
    shuffled = np.random.default_rng(0).permutation(LABELS)
    assert relevance(on_topics(shuffled), topics).mean() == pytest.approx(1 / 8, abs=0.03)


def test_the_proxy_score_on_planted_and_shuffled_dials():
    def judge(cases):
        read = [{dial.name: float(dial == DIALS[int(case.reply[0])]) for dial in DIALS} for case in cases]
        return [SimpleNamespace(emotions=emotions) for emotions in read]

    def score(labels):
        return overall(ProxyRater(judge, topics).rate(on_topics(LABELS), [DIALS[label] for label in labels])).mean()

    assert score(LABELS) == 2
    assert score(np.random.default_rng(0).permutation(LABELS)) == pytest.approx(2 / 8, abs=0.06)


def test_stock_words_on_planted_and_shuffled_dials():
    replies = [f"word{label} {row}" for row, label in enumerate(LABELS)]
    assert stock_words(replies, 8).all()
    # The commonest of eight words is a little above an eighth by chance.
    assert 1 / 8 < stock_words(list(np.random.default_rng(0).permutation(replies)), 8).mean() < 0.22


@pytest.mark.parametrize(("shuffled", "share"), [(False, 1), (True, 1 / 8)])
def test_persona_finds_a_planted_drop(shuffled, share):
    def intensities(method, trials):
        shown = np.random.default_rng(0).permutation(LABELS) if shuffled else LABELS
        return np.eye(8)[shown] * (0.5 if trials[0].messages[0]["role"] == "system" else 0.9)

    inputs = SimpleNamespace(dialogues=[SimpleNamespace(messages=[{"role": "user", "content": "Hi"}])] * 100)
    bench = Bench(load_config(overrides={"eval.judged_conversations": 100}), inputs, *[None] * 6)
    bench.methods, bench.intensities = [SimpleNamespace(name="m")], intensities
    found = [measure.of("m").mean for measure in persona.run(bench).measures]
    assert found == pytest.approx([0.5 * share, 0.9 * share, -0.4 * share], abs=0.03)


def test_turns_find_a_planted_fade_and_a_planted_leak():
    """A reply has its dial at 1 less a tenth for each turn, and a quarter of what the first reply had."""

    def answer(method, trials):
        replies = []
        for trial in trials:
            [dial], earlier = trial.state, [json.loads(m["content"]) for m in trial.messages[1::2]]
            shown = Counter({name: value / 4 for first in earlier[:1] for name, value in first.items() if name != dial})
            replies.append(Answer(json.dumps(shown | Counter({dial: 1 - len(earlier) / 10})), False))
        return replies

    bench = SimpleNamespace(
        dial_names=["a", "b", "c"],
        config=load_config(overrides={"eval.long_conversations": 5}),
        answer=answer,
        judge=lambda cases: [SimpleNamespace(emotions=Counter(json.loads(case.reply))) for case in cases],
        each=lambda measure: {"planted": measure(None)},
    )
    found = {measure.name: measure.of("planted").mean for measure in turns.run(bench).measures}
    assert found == pytest.approx({"held": 0.35, "drift": -0.6, "switched": 0.45, "leak": 0.25})
