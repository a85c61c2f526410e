"""GRPO with rollouts from a real vLLM. `make test-vllm` runs this last, with a transformers that both allow."""

import json

from riley.config import load_config
from riley.training.grpo.stage import train_grpo
from tests.training import EACH_PROCESS, grpo_settings, metrics, on_two_processes
from tests.vllm import harness


def test_rollouts_follow_the_trainer_after_each_update(tmp_path):
    harness.tiny_oracle(tmp_path, "qwen3")
    sizes = {"max_steps": 3, "groups": 2, "max_new_tokens": 6, "learning_rate": 0.2}
    overrides = {"engine": "vllm", "vllm": harness.OPTIONS, **{f"grpo.{key}": value for key, value in sizes.items()}}
    folder = train_grpo(load_config(grpo_settings(tmp_path, tmp_path / "module"), overrides), tmp_path / "run")
    steps = [row for row in metrics(folder) if "loss" in row]
    assert steps[-1]["kl"] > 0.01
    assert [row["logprob_gap"] < 1e-3 for row in steps] == [True] * 3


def test_each_of_two_processes_has_its_own_replica(tmp_path):
    harness.tiny_oracle(tmp_path, "qwen3")
    settings, out = grpo_settings(tmp_path, tmp_path / "module"), tmp_path / "run"
    sizes = ["--grpo.max_steps", 3, "--grpo.groups", 2, "--grpo.max_new_tokens", 6, "--grpo.learning_rate", 0.2]
    options = ["--engine", "vllm", "--vllm", json.dumps(harness.OPTIONS), *sizes]
    on_two_processes(EACH_PROCESS, out, "--config", settings, "--out", out, *options, OMP_NUM_THREADS="1")
    steps = [row for row in metrics(out / "grpo") if "loss" in row]
    assert (out / "0.safetensors").read_bytes() == (out / "1.safetensors").read_bytes()
    assert steps[-1]["kl"] > 0.01
    assert [row["logprob_gap"] < 1e-3 for row in steps] == [True] * 3
