import io
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riley import Mood, RileyError
from tests.tiny import DIALS

NAMES = st.sampled_from([dial.name for dial in DIALS])
STATES = st.dictionaries(NAMES, st.floats(0, 1))
PUSHES = st.dictionaries(NAMES, st.floats(-1, 1))


def test_it_gets_half_way_back_in_a_half_life_and_then_settles():
    mood = Mood(baseline="calm=0.4", state={"JOY": 0.8, "calm": 1}, half_life=3)
    states = [(mood := mood.after(DIALS)).state for _ in range(40)]
    assert states[2] == pytest.approx({"joy": 0.4, "calm": 0.7}, abs=1e-5)
    assert states[-1] == {"calm": 0.4}


def test_a_reaction_takes_the_place_of_empathy():
    mood = Mood(baseline={"calm": 0.5}, empathy=0.5, reactions={"Irritation": {"anxiety": 1, "calm": -0.5}})
    after = mood.after(DIALS, {"irritation": 0.8, "sadness": 0.6})
    assert after.state == {"calm": 0.3, "sadness": 0.3, "anxiety": 0.8}
    assert mood.state == {"calm": 0.5}


@given(STATES, STATES, STATES, st.lists(PUSHES, max_size=4))
def test_the_order_of_events_and_a_trip_through_json_change_nothing(baseline, state, felt, pushes):
    mood = Mood(baseline=baseline, state=state, events={str(number): push for number, push in enumerate(pushes)})
    after = mood.after(DIALS, felt, list(mood.events))
    stored = Mood.parse(json.loads(mood.model_dump_json()))
    assert stored.after(DIALS, felt, list(mood.events)[::-1]).state == pytest.approx(after.state, abs=2e-6)
    assert Mood.parse(json.loads(after.model_dump_json())) == after


@pytest.mark.parametrize(
    ("fields", "events", "cause"),
    [
        ({"baseline": {"clam": 1}}, [], "baseline: unknown dial 'clam' .did you mean 'calm'"),
        ({"state": {"joy": 1.5}}, [], "state: dial 'joy' must be a number from 0 to 1"),
        ({"events": {"gift": {"joy": 2}}}, [], "events.gift.joy"),
        ({"reactions": {"joy": {"calm": 1, "CALM": 0}}}, [], "given twice"),
        ({"events": {"gift": {}}}, ["gif"], "no event 'gif' .did you mean 'gift'"),
        ({"events": {"gift": {}}}, "gift", "must be a list"),
        ({"half_life": 0}, [], "half_life"),
        ({"format_version": 2}, [], "format_version"),
    ],
)
def test_bad_moods(fields, events, cause):
    with pytest.raises(RileyError, match=cause):
        Mood.parse(fields).after(DIALS, events=events)


@pytest.mark.download
def test_it_takes_in_what_the_judge_reads(model):
    assert model.next_mood(Mood(), "My dog died, and I can't stop crying.").state["sadness"] > 0.2
    assert model.next_mood(Mood(), "The meeting is at three.").state == {}


def test_a_chat_answers_under_its_mood(cli, model, module_folder, tmp_path, monkeypatch):
    (tmp_path / "mood.yaml").write_text("empathy: 0\nhalf_life: 1\nevents: {gift: {joy: 0.8}}\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("/event gift\nHi\nHi again\n/mood\n"))
    options = ["--module", module_folder, "--device", "cpu", "--temperature", 0, "--max-new-tokens", 8]
    status, out, err = cli("chat", "--mood", tmp_path / "mood.yaml", *options)
    assert (status, [line for line in err.splitlines() if "mood" in line]) == (0, ["mood: joy=0.8", "mood: joy=0.4"])
    assert out.startswith(cli("chat", "Hi", "--emotion", "joy=0.8", *options)[1])
    assert not out.startswith(cli("chat", "Hi", *options)[1])
    assert json.loads(out.split("\n")[-2])["state"] == {"joy": 0.4}
