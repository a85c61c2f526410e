import math
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

import riley
from riley import RileyError
from riley.state import Dial, format_state, parse_state, state_vector
from tests.tiny import DIALS

states = st.dictionaries(st.sampled_from([dial.name for dial in DIALS]), st.integers(0, 100).map(lambda n: n / 100))


@pytest.mark.parametrize(
    "emotion",
    [
        {"joy": 0.8, "calm": 0.2},
        {"CALM": 0.2, " Joy ": 0.8, "pride": 0},
        "joy=0.8,calm=0.2",
        " Joy = .8, calm=0.2, ",
        "joy=0,8,calm=0,2",
        "joy: 0,8; calm: 0,2",
        "joy=0.8 calm=0.2",
        '{"joy": 0.8, "calm": 0.2}',
    ],
)
def test_ways_to_write_a_state(emotion):
    assert list(parse_state(emotion, DIALS).items()) == [("joy", 0.8), ("calm", 0.2)]


def test_a_bare_name_is_full_strength():
    assert parse_state("joy", DIALS) == {"joy": 1.0}


@pytest.mark.parametrize("emotion", [None, {}, "", "Neutral", "joy=0"])
def test_zero_states_have_no_valence_or_arousal(emotion):
    assert state_vector(parse_state(emotion, DIALS), DIALS) == [0.0] * 10


@pytest.mark.parametrize(
    ("emotion", "message"),
    [
        ({"joy": 1.01}, "from 0 to 1, not 1.01"),
        ({"joy": -0.1}, "from 0 to 1"),
        ({"joy": math.nan}, "not nan"),
        ({"joy": 10**400}, "from 0 to 1"),
        ({"joy": True}, "not True"),
        ({"joy": "0.5"}, "not '0.5'"),
        ({"joy": None}, "not None"),
        ("joy=nan", "not nan"),
        ("joy=", "not ''"),
        ("joy=80%", "not '80%'"),
        ({"anxious": 1}, "did you mean 'anxiety'"),
        ("sad=1", "did you mean 'sadness'"),
        ({"valence": 1}, "unknown dial 'valence'"),
        ({"joy": 0, "JOY": 1}, "'joy' is given twice"),
        ("joy=0.1,joy=0.1", "given twice"),
        ('{"joy": 0.1, "joy": 0.2}', "given twice"),
        ('{"joy": 0.1', "not valid JSON"),
        ([0.1] * 8, "must map dial names"),
        pytest.param("joy=1," * 10_000, "longer than", id="huge"),
    ],
)
def test_bad_states_are_refused(emotion, message):
    with pytest.raises(RileyError, match=message):
        parse_state(emotion, DIALS)


@given(states)
def test_a_state_survives_being_written_out(emotion):
    state = parse_state(emotion, DIALS)
    assert parse_state(format_state(state), DIALS) == state


@given(states)
def test_valence_and_arousal_are_bounded_by_the_dials(emotion):
    *dials, valence, arousal = state_vector(parse_state(emotion, DIALS), DIALS)
    assert max(abs(valence), abs(arousal)) <= min(1, sum(dials))


def test_valence_and_arousal_are_weighted_by_the_state():
    dials = [Dial(name="up", valence=1, arousal=0.5), Dial(name="down", valence=-0.5, arousal=1)]
    assert state_vector({"up": 0.5}, dials) == [0.5, 0, 0.5, 0.25]
    assert state_vector({"up": 1, "down": 1}, dials) == [1, 1, 0.25, 0.75]


def test_no_code_names_an_emotion():
    for path in Path(riley.__file__).parent.rglob("*.py"):
        source = path.read_text(encoding="utf-8")
        assert not [dial.name for dial in DIALS if f'"{dial.name}"' in source or f"'{dial.name}'" in source], path
