import gzip
import json

import datasets
import pytest

from riley import RileyError
from riley.data.dialogues import load_dialogues
from riley.data.files import Row
from riley.data.layouts import dialogue_of

TURNS = ["Hi.", "Hello.", "Tea?", "Please."]
CHAT = [{"role": role, "content": text} for role, text in zip(["user", "assistant"] * 2, TURNS, strict=True)]
LAYOUTS = {
    "SODA": {"dialogue": TURNS, "speakers": ["Ann", "Bo", "Ann", "Bo"], "narrative": "Ann meets Bo."},
    "BlendedSkillTalk, simplified": {"dialogue": TURNS, "speaker persona": ["I like tea."]},
    "BlendedSkillTalk": {"previous_utterance": TURNS[:2], "free_messages": ["Tea?"], "guided_messages": ["Please."]},
    "EmpatheticDialogues": {"prompt": "I made tea.", "utterence": TURNS},
    "Schema-Guided": {"turns": [{"speaker": m["role"], "utterance": m["content"]} for m in CHAT]},
    "Topical-Chat": {"content": [{"agent": m["role"], "message": m["content"]} for m in CHAT]},
    "Persona-Chat": {
        "Best Generated Conversation": "User 1: Hi.\nUser 2: Hello.\n(Later)\nUser 1: Tea?\nUser 2: Please."
    },
    "a table's cell": {"dialogue": json.dumps(TURNS)},
    "chat": {"messages": CHAT},
}


def soda(split, count):
    return [{"dialogue": [f"{split} {n}", "Yes.", "And?", "No."], "speakers": list("ABAB")} for n in range(count)]


def openings(dialogues):
    return {dialogue.messages[0]["content"] for dialogue in dialogues}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_layout_gives_the_same_dialogue(layout):
    assert dialogue_of(Row("here", LAYOUTS[layout])) == CHAT


def test_a_speakers_turns_in_a_row_are_one_message():
    dialogue = dialogue_of(Row("here", {"dialogue": ["Hi.", "You there?", "Yes."], "speakers": ["A", "A", "B"]}))
    assert [message["content"] for message in dialogue] == ["Hi.\nYou there?", "Yes."]


def test_a_dialogue_ends_where_a_third_speaker_joins():
    assert dialogue_of(Row("here", {"dialogue": TURNS, "speakers": list("ABCA")})) == CHAT[:2]


def test_a_folder_is_one_set_unless_its_files_are_named_after_splits(tmp_path, capsys):
    for name in ("a.json", "b.jsonl"):
        (tmp_path / name).write_text(json.dumps({**soda(name, 1)[0], "split": "train"}))
    assert len(load_dialogues([str(tmp_path)], "train", 9)) == 2
    (tmp_path / "a.json").rename(tmp_path / "train.json")
    assert [len(load_dialogues([str(tmp_path)], split, 9)) for split in ("train", "test")] == [1, 0]
    assert "left out b.jsonl" in capsys.readouterr().err


def test_a_chat_is_answered_at_its_last_user_turn(tmp_path):
    (tmp_path / "chats.jsonl").write_text(json.dumps({"messages": CHAT * 3, "split": "train"}))
    [dialogue] = load_dialogues([str(tmp_path / "chats.jsonl")], "train", 5)
    assert dialogue.messages == (CHAT * 3)[:-1]


def test_a_file_is_split_by_conversation_unless_it_is_wanted_whole(tmp_path):
    (path := tmp_path / "soda.json.gz").write_bytes(gzip.compress(json.dumps(soda("any", 120)).encode()))
    parts = [load_dialogues([str(path)], split, 999) for split in ("train", "development", "test")]
    assert sum(map(len, parts)) == len(set().union(*map(openings, parts))) == 120
    assert all(parts)
    assert {len(dialogue.messages) for dialogue in parts[0]} == {1, 3}
    assert len(load_dialogues([str(path)], "test", 999, whole=[str(path)])) == 120
    assert load_dialogues([str(path)], "train", 10) == parts[0][:10]


@pytest.mark.parametrize("by_hub_id", [False, True])
def test_a_set_in_the_hubs_layout_keeps_its_own_splits(tmp_path, monkeypatch, by_hub_id):
    for split in ("train", "validation", "test"):
        datasets.Dataset.from_list(soda(split, 9)).to_parquet(tmp_path / "data" / f"{split}-00000-of-00001.parquet")
    asked, load = [], datasets.load_dataset
    monkeypatch.setattr(
        datasets, "load_dataset", lambda name, *a, **k: asked.append(name) or load(str(tmp_path), *a, **k)
    )
    dialogues = load_dialogues(["soda" if by_hub_id else str(tmp_path)], "development", 99)
    assert openings(dialogues) == {f"validation {n}" for n in range(9)}
    assert asked == ["allenai/soda"] * by_hub_id


def test_sources_take_turns(tmp_path):
    (tmp_path / "test.json").write_text(json.dumps(soda("own", 50)))
    dialogues = load_dialogues([str(tmp_path), "bundled"], "test", 20)
    assert [dialogue.messages[0]["content"].startswith("own ") for dialogue in dialogues] == [True, False] * 10


def test_the_bundled_corpus_keeps_its_splits():
    assert [len(load_dialogues(["bundled"], split, 9999)) for split in ("train", "test")] == [1520, 120]


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.json", b'[{"dialogue": [1, 2]}]', "item 1: 'dialogue' is not laid out as expected"),
        ("a.json", b'[{"dialogue": ["a"]},\n{"dialogue"}]', "line 2"),
        ("a.json", b'[{"words": []}]', "no field"),
        ("a.json.gz", gzip.compress(b"[]")[:-4], "damaged"),
        ("a.parquet", b"not parquet", "cannot read the data set"),
        ("a.jsonl", b'{"prompt": "Hi", "split": "held"}', "'split' must be one of"),
    ],
)
def test_bad_files_are_refused(tmp_path, name, content, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(RileyError, match=cause):
        load_dialogues([str(tmp_path / name)], "train", 5)


def test_a_mistyped_path_is_not_sent_to_the_hub():
    with pytest.raises(RileyError, match="no such file"):
        load_dialogues(["private/chats.jsonl"], "train", 5)


def test_a_small_archive_of_a_huge_file_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr("riley.data.files.MAX_FILE_BYTES", 10_000)
    (tmp_path / "a.txt.gz").write_bytes(gzip.compress(b"a\n" * 10**5))
    with pytest.raises(RileyError, match="larger than"):
        load_dialogues([str(tmp_path / "a.txt.gz")], "train", 5)
