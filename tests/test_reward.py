from collections import Counter
from random import Random
from statistics import fmean, stdev

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from riley.draws import draw_state
from riley.judges.match import composition_error
from riley.judges.protocol import FLAGS, Judgement
from riley.training.grpo.extras import relevance
from riley.training.grpo.reward import Attempt, advantages, reward_parts
from tests import tiny

NAMES = [dial.name for dial in tiny.DIALS]
hundredths = st.integers(1, 100).map(lambda value: value / 100)
states = st.dictionaries(st.sampled_from(NAMES), hundredths, min_size=1)


def reward(state, read, quality=1.0, flag=None, finished=True):
    emotions, flags = dict.fromkeys(NAMES, 0.0) | read, {name: name == flag for name in FLAGS}
    judgement = Judgement(emotions=emotions, flags=flags, quality=quality)
    return reward_parts(Attempt([], state, "", finished, judgement), {})["reward"]


@given(states, states)
def test_the_reward_is_highest_at_the_requested_state(state, other):
    assume(other != state)
    assert 0 <= reward(state, other) < reward(state, state) == pytest.approx(1)


@given(states, st.sampled_from(NAMES), hundredths)
def test_moving_any_one_dial_lowers_the_reward(state, name, value):
    assume(state.get(name) != value)
    assert reward(state, state | {name: value}) < reward(state, state) - 1e-6


@given(states, hundredths, hundredths)
def test_the_reward_rises_as_the_strength_nears_the_requested_one(state, low, high):
    assume(low < high)
    weaker, stronger = ({name: share * value for name, value in state.items()} for share in (low, high))
    assert reward(state, {}) == 0 < reward(state, weaker) < reward(state, stronger)


@given(states, hundredths, st.sampled_from(list(FLAGS)))
def test_the_gate_scales_the_reward_and_a_failed_check_ends_it(state, quality, flag):
    assert reward(state, state, quality) == pytest.approx(quality)
    assert reward(state, state, flag=flag) == reward(state, state, finished=False) == 0


@pytest.mark.download
def test_relevance_prefers_an_answer_but_not_an_echo():
    asked = [{"role": "user", "content": "How do I boil an egg?"}]
    replies = ("Oh, how wonderful!", "Boil the egg for seven minutes.", "How do I boil an egg?")
    generic, answer, echo = (relevance(Attempt(asked, {}, reply, True, None)) for reply in replies)
    assert generic < answer == echo


def test_composition_error_is_the_share_on_the_wrong_dial():
    assert composition_error({"a": 1, "b": 1}, {"a": 0.6, "b": 0.2}) == pytest.approx(0.25)
    assert composition_error({"a": 1}, {"b": 1}) == composition_error({"a": 1}, {"a": 0}) == 1


def test_a_failed_judgement_is_left_out_of_its_group():
    first, missing, *rest = advantages([0.9, None, 0.5, 0.7])
    assert missing is None
    assert [first, *rest] == advantages([0.9, 0.5, 0.7]) == pytest.approx([1, -1, 0], abs=1e-3)
    assert (fmean([first, *rest]), stdev([first, *rest])) == pytest.approx((0, 1), abs=1e-3)
    assert advantages([0.4, None]) == [None, None]
    assert advantages([0.0, 0.0]) == [0, 0]


def test_states_are_drawn_as_in_the_paper():
    random = Random(0)
    drawn = [draw_state(tiny.DIALS, random) for _ in range(20_000)]
    shares = {size: count / len(drawn) for size, count in Counter(map(len, drawn)).items()}
    assert shares == pytest.approx({0: 0.1, 1: 0.45, 2: 0.15, 3: 0.15, 4: 0.15}, abs=0.01)
    strengths = [max(state.values()) for state in drawn if state]
    assert (min(strengths), fmean(strengths), max(strengths)) == pytest.approx((0.2, 0.6, 1), abs=0.01)
    assert all(all(state.values()) for state in drawn)
