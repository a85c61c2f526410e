import io
import json
import os
import shutil
import subprocess
import sys

import pytest

from riley.checkpoint import WEIGHTS_FILE
from riley.cli.terminal import printable
from riley.store import Store
from tests import tiny

SAMPLING = {"max_new_tokens": 12, "seed": 3}


@pytest.fixture
def flags(module_folder):
    return ["--module", module_folder, "--device", "cpu", "--max-new-tokens", 12, "--seed", 3]


@pytest.mark.parametrize("command", [[], ["chat"], ["generate"], ["train"], ["eval"]])
def test_help_imports_no_torch(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "riley", *command, "--help"], capture_output=True, text=True
    )
    assert done.returncode == 0
    assert done.stdout.startswith("usage: riley")
    assert " torch" not in done.stderr


def test_one_reply(cli, flags, model):
    status, out, err = cli("chat", "Hello", "--emotion", "JOY=0.8", "--emotion", "calm=0.2", *flags)
    assert (status, out) == (0, printable(model.chat("Hello", {"joy": 0.8, "calm": 0.2}, **SAMPLING)) + "\n")
    assert "cut off at 12 tokens" in err


def test_an_interactive_chat_keeps_history_and_changes_state(cli, flags, model, monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.StringIO("One\n/Emotion: sadness=1\nTwo\n\n/reset\nThree\n/quit\nFour\n"))
    status, out, _ = cli("chat", "--emotion", "joy=1", "--system", "Be brief.", *flags)

    def turns(*texts):
        roles = ["system", "user", "assistant", "user"]
        return [{"role": role, "content": text} for role, text in zip(roles, ["Be brief.", *texts], strict=False)]

    first = model.chat(turns("One"), "joy", **SAMPLING)
    later = [model.chat(chat, "sadness", **SAMPLING) for chat in (turns("One", first, "Two"), turns("Three"))]
    assert (status, out) == (0, "".join(f"{printable(reply)}\n" for reply in [first, *later]))


def test_a_reply_cannot_command_the_terminal():
    assert printable("a\x1b[2J\r\tb\n") == "a\\x1b[2J\\r\tb\n"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["Hi", "--emotion", "joy=1.5"], "from 0 to 1"),
        (["Hi", "--emotion", "joy=nan"], "not nan"),
        (["Hi", "--emotion", "jyo=1"], "did you mean 'joy'"),
        (["Hi", "--emotion", "joy=1", "--emotion", "Joy=0"], "given twice"),
        ([""], "conversation is empty"),
        (["x" * 2000], "context of 1024"),
        (["Hi", "--temperature", "-1"], "temperature"),
        (["Hi", "--top-p", "high"], "top_p"),
        (["Hi", "--feeling", "joy"], "unrecognized arguments"),
    ],
)
def test_bad_input_gets_one_line(refusal, flags, arguments, message):
    assert message in refusal("chat", *flags, *arguments)


def test_a_bad_base_or_checkpoint_gets_one_line(refusal, flags, module_folder, tmp_path):
    tiny.make_base(hidden_size=32).save_pretrained(tmp_path / "base")
    assert "wrong shape" in refusal("chat", "Hi", *flags, "--base", tmp_path / "base")
    os.truncate(shutil.copytree(module_folder, tmp_path / "module") / WEIGHTS_FILE, 1000)
    assert "truncated" in refusal("chat", "Hi", "--module", tmp_path / "module")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"intermediate_size": 32}, "of the shape"),
        ({"attention_bias": True}, "has no"),
        ({"hidden_size": "64"}, "hidden_size"),
    ],
)
def test_a_base_that_contradicts_its_config_gets_one_line(refusal, flags, base_folder, tmp_path, change, message):
    config = shutil.copytree(base_folder, tmp_path / "base") / "config.json"
    config.write_text(json.dumps({**json.loads(config.read_text()), **change}))
    assert message in refusal("chat", "Hi", *flags, "--base", tmp_path / "base")


def test_generate_keeps_order_and_columns_and_a_rows_own_emotion_wins(cli, refusal, flags, model, tmp_path):
    source, out = tmp_path / "in.csv", tmp_path / "out.jsonl"
    source.write_text("id,prompt,emotion,reply\n007,A much longer prompt,,Mine\n2,Short,pride=1,\n")
    assert cli("generate", source, "--emotion", "joy=0.5", "--out", out, *flags)[:2] == (0, "")

    rows = [json.loads(line) for line in out.read_bytes().splitlines()]
    assert [(row["id"], row["emotion"]) for row in rows] == [("007", {"joy": 0.5}), ("2", {"pride": 1})]
    assert [row["input_reply"] for row in rows] == ["Mine", ""]
    expected = model.generate(["A much longer prompt", "Short"], ["joy=0.5", "pride=1"], **SAMPLING)
    assert [row["reply"] for row in rows] == expected
    assert sorted(path.name for path in tmp_path.iterdir()) == ["in.csv", "out.jsonl"]
    assert cli("generate", source, "--emotion", "joy=0.5", *flags)[1] == out.read_text(encoding="utf-8")
    assert "--overwrite" in refusal("generate", source, "--out", out, *flags)
    assert cli("generate", source, "--out", out, "--overwrite", *flags)[0] == 0


def test_generate_names_the_line_of_a_prompt_that_is_too_long(refusal, flags, tmp_path):
    (tmp_path / "in.txt").write_text("Hi\n\n" + "x" * 2000)
    assert "in.txt, line 3: the prompt" in refusal("generate", tmp_path / "in.txt", *flags)


@pytest.mark.parametrize(("rerun", "reused"), [([], True), (["--emotion", "calm=1"], False), (["--seed", 99], False)])
def test_generate_carries_on_after_an_interruption(cli, flags, tmp_path, monkeypatch, rerun, reused):
    source, out = tmp_path / "in.txt", tmp_path / "out.jsonl"
    source.write_text("\n".join(f"Prompt {n}" for n in range(6)))
    command = ["generate", source, "--emotion", "joy=1", *flags]
    kept, put = [], Store.put

    def interrupt_the_fifth(store, key, value):
        kept.append(key)
        if len(kept) == 5:
            raise KeyboardInterrupt
        put(store, key, value)

    monkeypatch.setattr(Store, "put", interrupt_the_fifth)
    assert cli(*command, "--out", out)[0] == 130
    assert not out.exists()
    assert cli(*command, *rerun, "--out", out)[0] == 0
    assert len(kept) - 5 == (2 if reused else 6)
    assert out.read_text(encoding="utf-8") == cli(*command, *rerun)[1]
