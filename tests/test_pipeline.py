import gzip
import json

import pytest
from filelock import FileLock

from riley import Riley
from riley.config import load_config, preset_names
from riley.judges.folder import find_judge, read_judge_config
from tests.mock_endpoint import completion, rating

pytestmark = pytest.mark.usefixtures("fresh_accelerate")


@pytest.fixture
def command(base_folder, encoder_folder, endpoint, tmp_path):
    def answer(body):
        return completion(rating(body, {"ay": 0.5}) if "response_format" in body else "Aaa.")

    endpoint.answer = answer
    splits = {"train": 8, "development": 8, "test": 8}
    rows = [{"prompt": f"{split} {n}", "split": split} for split in splits for n in range(splits[split])]
    (tmp_path / "dialogues.jsonl.gz").write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    settings = {
        "base": str(base_folder),
        "dials": [{"name": "ay"}, {"name": "zed"}],
        "dialogues": str(tmp_path / "dialogues.jsonl.gz"),
        "device": "cpu",
        **{name: {"model": name, "input_price": 1, "output_price": 2} for name in ("teacher", "judge", "eval_judge")},
        "synthesis": {"states": 4, "max_new_tokens": 6, "min_match": 0},
        "module": {"layer_stride": 2},
        "sft": {"max_steps": 2},
        "grpo": {"max_steps": 2, "group_size": 2, "max_new_tokens": 6, "eval_conversations": 2},
        "eval": {"tasks": ["composition"], "baselines": ["base"], "max_new_tokens": 4, "encoder": str(encoder_folder)},
    }
    (tmp_path / "run.yaml").write_text(json.dumps(settings))
    return ["run", "--config", tmp_path / "run.yaml", "--out", tmp_path / "run"]


def test_one_command_goes_from_dialogues_to_a_module_and_a_report(cli, refusal, command, endpoint, tmp_path):
    status, table, _ = cli(*command, "--dry-run")
    assert (status, endpoint.requests, (tmp_path / "run").exists()) == (0, [], False)
    assert [line.split()[0] for line in table.splitlines()[1:]] == ["synthesis"] * 2 + [
        "grpo",
        "evaluation",
        "AxBench",
        "total",
    ]

    assert "spending limit" in cli(*command, "--budget.max_cost", 0.02)[2]
    status, printed, err = cli(*command, "--budget.max_cost", 10)
    assert status == 0, err
    module, report = printed.split()
    assert Riley.from_pretrained(module).dials == ["ay", "zed"]
    assert report == str(tmp_path / "run/report.html")
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["methods"] == ["base", "sft-stage1", "sft-stage2", "grpo"]
    calls = len(endpoint.requests)
    assert calls <= int(table.splitlines()[-1].split()[1].replace(",", ""))

    status, again, err = cli(*command)
    assert (status, again, err.count("already trained"), len(endpoint.requests)) == (0, printed, 3, calls)
    assert cli(*command, "--grpo.max_steps", 3)[2].count("already trained") == 2
    calls = len(endpoint.requests)
    assert "made with different synthesis" in cli(*command, "--synthesis.states", 5)[2]
    assert len(endpoint.requests) == calls
    with FileLock(tmp_path / "run/.lock"):
        assert "another run is using" in refusal(*command)


def test_a_named_judge_that_does_not_fit_is_refused_before_training(refusal, command, tmp_path):
    assert "cannot read 'ay'" in refusal(*command, "--judge.model", "null", "--judge.local", find_judge("emotions"))
    assert not (tmp_path / "run").exists()


def test_dials_that_no_judge_reads_get_their_own(cli, command, encoder_folder, tmp_path):
    options = ["--judge.model", "null", "--eval_judge.model", "null", "--judge_training.encoder", encoder_folder]
    status, printed, err = cli(*command, *options)
    assert status == 0, err
    assert read_judge_config(tmp_path / "run/judge").dials == ("ay", "zed")
    assert "also the reward judge of grpo" in (tmp_path / "run/results.json").read_text()
    assert cli(*command, *options)[2].count("already trained") == 4
    model = Riley.from_pretrained(printed.split()[0])
    model.save_pretrained(tmp_path / "elsewhere/module")
    assert Riley.from_pretrained(tmp_path / "elsewhere/module").next_mood({}, "Aaa.").state.keys() == {"ay", "zed"}
    assert json.loads((tmp_path / "run/judge/agreement.json").read_text())["test"]["replies"] > 0


def test_own_dials_need_examples_or_a_teacher(refusal, command):
    assert "give your own examples as `corpus`" in refusal(*command, "--teacher.model", "null")


def test_only_the_papers_preset_names_an_endpoint():
    configs = {name: load_config(name) for name in preset_names()}
    assert [name for name, c in configs.items() if c.teacher.model or c.judge.model or c.eval_judge.model] == [
        "qwen3-8b-paper"
    ]
    paper = configs["qwen3-8b-paper"].grpo
    assert (paper.max_steps, paper.groups * paper.group_size) == (389, 1920)
