import csv
import io

import pytest
from hypothesis import given
from hypothesis import strategies as st

from riley import RileyError
from riley.data import files
from riley.data.prompts import read_prompts
from tests.tiny import DIALS

DEFAULT = {"calm": 1.0}
EXPECTED = [("Café, 日本語?", {"joy": 0.5, "pride": 0.25}), ("NA", DEFAULT), ("null", {})]
TABLE = 'prompt,emotion\n"Café, 日本語?","joy=0.5,pride=0.25"\nNA,\nnull,neutral\n'
JSON_LINES = (
    '{"prompt": "Café, 日本語?", "emotion": {"joy": 0.5, "pride": 0.25}}\n'
    '{"Messages": [{"role": "user", "content": "NA"}], "emotion": null}\n{"prompt": "null", "emotion": {}}'
)


def read(path, content):
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [(prompt.messages[-1]["content"], prompt.state) for prompt in read_prompts(path, DIALS, DEFAULT)]


@pytest.mark.parametrize(
    "resave",
    [str, "\ufeff".__add__, lambda text: text.replace("\n", "\r\n"), lambda text: text.replace("\n", "\n\n  \n")],
    ids=["clean", "bom", "crlf", "blank-lines"],
)
@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.csv", TABLE),
        ("a.CSV", "My prompts, January\n,\n" + TABLE.replace("prompt,emotion", " Prompt , EMOTION") + ",\n"),
        ("a.csv", 'emotion;prompt;\n"joy=0,5;pride=0,25";Café, 日本語?;\n;NA;\n;;\nneutral;null;\n'),
        ("a.tsv", "prompt\temotion\nCafé, 日本語?\tjoy=0.5,pride=0.25\nNA\nnull\tneutral\n"),
        ("a.jsonl", JSON_LINES),
    ],
)
def test_files_as_people_save_them(tmp_path, name, content, resave):
    assert read(tmp_path / name, resave(content)) == EXPECTED


def test_a_text_file_has_a_prompt_per_line(tmp_path):
    assert read(tmp_path / "a.txt", "One, two\n\n a\u2028b \n") == [("One, two", DEFAULT), ("a\u2028b", DEFAULT)]


def test_a_system_column_is_the_persona(tmp_path):
    (tmp_path / "a.csv").write_text("System,prompt\nBe a pirate.,Hi\n,Bye\n")
    conversations = [prompt.messages for prompt in read_prompts(tmp_path / "a.csv", DIALS, {})]
    assert [[m["content"] for m in messages] for messages in conversations] == [["Be a pirate.", "Hi"], ["Bye"]]
    assert conversations[0][0]["role"] == "system"


def test_commas_are_text_in_a_table_of_one_column(tmp_path):
    assert [text for text, _ in read(tmp_path / "a.csv", 'prompt\nHi, you; all\n"Two\nlines"\n')] == [
        "Hi, you; all",
        "Two\nlines",
    ]


@given(st.lists(st.text(' ,;\t"\naé=', min_size=1).map(str.strip).filter(bool), min_size=1), st.sampled_from(",;\t"))
def test_any_cell_survives(tmp_path_factory, cells, delimiter):
    table = io.StringIO()
    csv.writer(table, delimiter=delimiter).writerows([("id", "prompt"), *enumerate(cells)])
    assert [text for text, _ in read(tmp_path_factory.mktemp("table") / "a.csv", table.getvalue())] == cells


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", "prompt,emotion\nHi,joy=1\nHi, you,joy=1\n", "line 3: 3 cells under a header of 2"),
        ("a.csv", 'id,prompt\n1,"Two\nlines"\n2,"Hi\n3,Bye\n', "line 4: unbalanced quotes"),
        ("a.csv", "question\nHi\n", "no column named 'prompt' or 'messages'"),
        ("a.csv", "prompt,Prompt\na,b\n", "'prompt' is given twice"),
        ("a.csv", "id,prompt\n1,\n", "line 2: the conversation is empty"),
        ("a.csv", "prompt\n", "has no rows"),
        ("a.txt", "ok\ncafé".encode("cp1252"), "line 2: not UTF-8"),
        ("a.txt", "ok".encode("utf-16-le"), "not UTF-8"),
        ("a.jsonl", '{"prompt": "a"}\n\n{"prompt": "b"', "line 3: not valid JSON"),
        ("a.jsonl", '{"prompt": "a", "emotion": {"joy": 1, "joy": 0}}', "line 1: 'joy' is given twice"),
        ("a.jsonl", '{"prompt": "a", "emotion": {"joy": NaN}}', "line 1: dial 'joy'"),
        ("a.jsonl", '{"prompt": "a", "emotion": 0}', "line 1: emotion must map"),
        ("a.jsonl", '{"text": "a"}', "no field 'prompt' or 'messages'"),
        ("a.jsonl", '["a"]', "expected a JSON object"),
        pytest.param("a.jsonl", "[" * 100_000, "nested too deeply", id="deep"),
        ("a.csv", "prompt,Emotions\nHi,joy=1", "line 2: 'Emotions' would be ignored"),
        ("a.csv", "prompt,joy\nHi,1", "line 2: 'joy' would be ignored"),
        ("a.jsonl", '{"messages": [{"role": "assistant", "content": "a"}]}', "nothing to answer"),
        ("a.xlsx", "", "expected a file that ends in"),
    ],
)
def test_a_bad_file_is_refused_with_its_place(tmp_path, name, content, message):
    with pytest.raises(RileyError, match=f"{name}.*{message}"):
        read(tmp_path / name, content)


def test_a_file_over_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "a.txt").open("wb") as file:
        file.truncate(files.MAX_FILE_BYTES + 1)
    with pytest.raises(RileyError, match="larger than 1 GiB"):
        read_prompts(tmp_path / "a.txt", DIALS, {})
