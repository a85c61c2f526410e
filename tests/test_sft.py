import json
from pathlib import Path

import pytest
import torch
from accelerate import PartialState
from filelock import FileLock

from riley import Riley, RileyError
from riley.checkpoint import load_module
from riley.config import load_config
from riley.engines.protocol import Continuation
from riley.prefix import SteeredReply
from riley.steered import SteeredModel
from riley.training import sft
from riley.training.calibration import calibrate, cap_binding
from riley.training.sft import train_sft
from tests import tiny
from tests.training import die_while_saving, metrics, on_two_processes, weights

SCRIPT = Path(__file__).parents[1] / "train" / "sft.py"
pytestmark = pytest.mark.usefixtures("fresh_accelerate")


@pytest.fixture(scope="module")
def config_file(tmp_path_factory, base_folder):
    """A corpus in which one dial means a's and the other z's."""
    folder = tmp_path_factory.mktemp("recipe")
    with (folder / "corpus.jsonl").open("w") as corpus:
        for n in range(20):
            replies = [
                {"emotion": {}, "text": "plain"},
                {"emotion": {"ay": 1}, "text": "a" * (3 + n % 5)},
                {"emotion": {"zed": 1}, "text": "z" * (3 + n % 3)},
                {"emotion": {"ay": 0.5, "zed": 0.5}, "text": "az" * (1 + n % 4)},
            ]
            row = {"prompt": f"Question {n}" + "?" * n, "split": "train" if n < 16 else "development"}
            print(json.dumps({**row, "replies": replies}), file=corpus)
    settings = {
        "base": str(base_folder),
        "corpus": str(folder / "corpus.jsonl"),
        "dials": [{"name": "ay"}, {"name": "zed"}],
        "device": "cpu",
        "dtype": "float32",
        "module": {"layer_stride": 2, "cap": 1},
        "sft": {"max_steps": 6, "save_steps": 2, "eval_steps": 3, "stage1": {"learning_rate": 0.2}},
    }
    (folder / "run.yaml").write_text(json.dumps(settings))
    return folder / "run.yaml"


@pytest.fixture(scope="module")
def unbroken(config_file, tmp_path_factory):
    return train_sft(load_config(config_file), tmp_path_factory.mktemp("unbroken"))


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
def test_training_teaches_the_dials_and_leaves_the_base_unchanged(config_file, tmp_path, monkeypatch, device, dtype):
    models = []
    monkeypatch.setattr(sft, "SteeredModel", lambda base: models.append(SteeredModel(base)) or models[-1])
    overrides = {"sft.max_steps": 24, "sft.eval_steps": 24, "sft.save_steps": 24, "device": device.type, "dtype": dtype}
    folder = train_sft(load_config(config_file, overrides), tmp_path)

    held_out = [row["eval_loss"] for row in metrics(tmp_path / "sft-stage1") if "eval_loss" in row]
    assert held_out[-1] < held_out[0] - 1
    cases = [Continuation("Unseen", dial, text) for dial in ("ay", "zed") for text in ("aaa", "zzz")]
    a_under_ay, z_under_ay, a_under_zed, z_under_zed = map(sum, Riley.from_pretrained(folder).engine.score(cases))
    assert a_under_ay > z_under_ay + 2
    assert z_under_zed > a_under_zed + 2
    original = tiny.make_base().to(getattr(torch, dtype)).state_dict()
    assert all(tensor.cpu().equal(original[name]) for name, tensor in models[0].network.state_dict().items())


def test_the_logged_loss_is_the_mean_over_reply_tokens(config_file, tmp_path):
    config = load_config(config_file, {"sft.max_steps": 1, "sft.batch_size": 16, "sft.micro_batch_size": 3})
    engine = Riley.from_pretrained(train_sft(config, tmp_path), device="cpu").engine
    rows = [json.loads(line) for line in config.corpus.read_text().splitlines()][:16]
    cases = [
        Continuation(r["prompt"], None, engine.chat.encode_reply(x["text"])) for r in rows for x in r["replies"][1:3]
    ]
    logprobs = [logprob for scores in engine.score(cases) for logprob in scores]
    [logged] = [row["train_loss"] for row in metrics(tmp_path / "sft-stage1") if "train_loss" in row]
    assert logged == pytest.approx(-sum(logprobs) / len(logprobs), abs=1e-4)


def test_micro_batches_do_not_change_the_result(config_file, unbroken, tmp_path):
    folder = train_sft(load_config(config_file, {"sft.micro_batch_size": 1}), tmp_path)
    assert (weights(folder) - weights(unbroken)).norm() < 1e-3 * weights(unbroken).norm()


@pytest.mark.parametrize("fatal_save", [1, 3, 5])
def test_a_run_that_dies_while_saving_resumes_to_the_same_weights(
    config_file, unbroken, tmp_path, monkeypatch, fatal_save
):
    saves = die_while_saving(monkeypatch, fatal_save)
    with pytest.raises(KeyboardInterrupt):
        train_sft(load_config(config_file), tmp_path)
    folder = train_sft(load_config(config_file), tmp_path)

    assert len(saves) == 7  # six checkpoints, and only the broken one made twice
    assert weights(folder).equal(weights(unbroken))
    assert [row["step"] for row in metrics(folder) if "eval_loss" in row] == [0, 3, 6]


def test_two_processes_reach_the_weights_of_one(config_file, unbroken, tmp_path):
    printed = on_two_processes(SCRIPT, "--config", config_file, "--out", tmp_path).stdout
    assert printed == f"{tmp_path / 'sft-stage2'}\n"
    assert (weights(tmp_path / "sft-stage2") - weights(unbroken)).norm() < 1e-3 * weights(unbroken).norm()


def test_finished_stages_are_skipped_and_never_mixed(cli, refusal, config_file, unbroken):
    command = ["train", "sft", "--config", config_file, "--out", unbroken.parent]
    status, out, err = cli(*command)
    assert (status, out, err.count("already trained")) == (0, f"{unbroken}\n", 2)
    assert "made with different stage settings" in refusal(*command, "--sft.stage1.learning_rate", "1e-3")
    with FileLock(unbroken.parent / ".lock"):
        assert "another run is using" in refusal(*command)
    assert "no reply under 'other' alone" in refusal(*command, "--dials", "[{name: ay}, {name: zed}, {name: other}]")


@pytest.mark.parametrize(
    "change", [{"dtype": "bfloat16"}, {"dials": [{"name": "ay", "description": "Changed."}, {"name": "zed"}]}]
)
def test_whatever_a_module_depends_on_is_in_its_recipe(config_file, unbroken, change):
    with pytest.raises(RileyError, match=f"different {next(iter(change))};"):
        train_sft(load_config(config_file, change), unbroken.parent)


def test_a_run_that_trained_nothing_does_not_block_its_folder(config_file, tmp_path):
    with pytest.raises(RileyError, match="layer_stride must be below"):
        train_sft(load_config(config_file, {"module.layer_stride": 8}), tmp_path)
    assert load_module(train_sft(load_config(config_file, {"sft.max_steps": 1}), tmp_path)).at(2).banks.any()


def test_a_users_folder_is_not_trained_into(config_file, tmp_path):
    (tmp_path / "sft-stage1").mkdir()
    (tmp_path / "sft-stage1" / "notes.txt").touch()
    with pytest.raises(RileyError, match="files that no run wrote"):
        train_sft(load_config(config_file), tmp_path)


def test_trl_sends_no_telemetry(config_file, tmp_path, monkeypatch):
    sent = []
    monkeypatch.delenv("CI", raising=False)
    monkeypatch.setattr("trl.trainer.base_trainer.send_telemetry", lambda **report: sent.append(report))
    train_sft(load_config(config_file, {"sft.max_steps": 1}), tmp_path)
    assert PartialState().is_main_process
    assert sent == []


def test_calibration_measures_the_base_at_reply_positions():
    base = tiny.make_base()
    reply = SteeredReply(tuple(range(3, 30)), tiny.vector("joy"), range(40, 51))
    [layer] = calibrate(SteeredModel(base), [2], [reply])
    residual = base(torch.tensor([[*reply.prompt, *reply.tokens]]), output_hidden_states=True).hidden_states[2]
    assert layer.residual_norm == pytest.approx(residual[0, 26:-1].norm(dim=-1).median().item(), rel=1e-3)
    assert layer.input_norm == pytest.approx(8, rel=1e-3)  # RMS-normalised, with 64 gains of 1


@pytest.mark.parametrize(("scale", "share"), [(1e-4, 0), (1e3, 1)])
def test_cap_binding(scale, share):
    base = tiny.make_base()
    neurons = tiny.random_neurons(tiny.module_config(base.config), scale=scale)
    assert cap_binding(SteeredModel(base), neurons, [SteeredReply((3, 4), tiny.vector("joy"), range(5, 20))]) == share
