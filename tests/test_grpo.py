import json
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from datasets import Dataset
from trl import GRPOConfig, GRPOTrainer

from riley import Riley, RileyError
from riley.checkpoint import load_module
from riley.config import load_config
from riley.engines.transformers import TransformersEngine
from riley.training import runs
from riley.training.grpo.objective import token_losses
from riley.training.grpo.prompts import Prompts, grpo_forecasts
from riley.training.grpo.stage import train_grpo
from riley.training.grpo.trainer import SteeredGrpoTrainer
from tests import reference, tiny
from tests.mock_endpoint import completion, material, rating
from tests.servers import wait_until
from tests.training import EACH_PROCESS, die_while_saving, grpo_settings, json_lines, metrics, on_two_processes, weights

SCRIPT = Path(__file__).parents[1] / "train" / "grpo.py"
pytestmark = [pytest.mark.usefixtures("fresh_accelerate"), pytest.mark.download]


@pytest.fixture(scope="module")
def config_file(tmp_path_factory, module_folder):
    return grpo_settings(tmp_path_factory.mktemp("grpo"), module_folder)


@pytest.fixture(scope="module")
def unbroken(config_file, tmp_path_factory):
    return train_grpo(load_config(config_file), tmp_path_factory.mktemp("unbroken"))


def updates(folder):
    return [row for row in metrics(folder) if "loss" in row]


def distance(folder, other, start):
    """As a share of how far training moved the other."""
    return (weights(folder) - weights(other)).norm() / (weights(other) - weights(start)).norm()


def test_training_raises_the_held_out_reward(config_file, module_folder, endpoint, tmp_path, device):
    overrides = {
        "judge.model": "reader",
        "device": device.type,
        "grpo.max_steps": 20,
        "grpo.group_size": 8,
        "grpo.eval_conversations": 8,
    }
    folder = train_grpo(
        load_config(config_file, overrides | {"grpo.save_steps": 20, "grpo.learning_rate": 0.3}), tmp_path
    )
    [final] = [row for row in metrics(folder) if "eval_gain" in row]
    assert final["eval_gain_low"] > 0
    steps = updates(folder)
    assert steps[0]["kl"] == 0 < steps[-1]["kl"]
    # Rollouts come from the weights of the moment, or the gap would grow with the KL.
    assert max(row["logprob_gap"] for row in steps) < 1e-3
    assert steps[0].keys() >= {
        "reward",
        "match",
        "strength_match",
        "proportion_match",
        "quality",
        "pass_rate",
        "length",
    }
    assert {key for row in steps for key in row} >= {f"match/{dial.name}" for dial in tiny.DIALS}
    assert len(json_lines(folder / "samples" / "step-19.jsonl")) == 4
    assert Riley.from_pretrained(folder).config == Riley.from_pretrained(module_folder).config


def test_the_loss_and_its_gradient_match_trls(config_file, module_folder, tmp_path, monkeypatch):
    """TRL's own `_compute_loss`, given the same policy as a plain function of whole sequences."""
    compared, ours = [], SteeredGrpoTrainer.compute_loss
    arguments = GRPOConfig(tmp_path / "trl", beta=0.0, use_cpu=True, bf16=False, report_to="none", temperature=0.7)
    rows = Dataset.from_dict({"prompt": ["a"] * 8})
    stock = GRPOTrainer(tiny.make_base(), len, arguments, rows, processing_class=tiny.make_tokenizer())
    stock.beta, stock.epsilon_low, stock.epsilon_high = 0.5, 0.05, 0.05
    stock.current_gradient_accumulation_steps = 1

    def compare(trainer, model, inputs, num_items_in_batch):
        loss, batch = ours(trainer, model, inputs, num_items_in_batch=num_items_in_batch), inputs["batch"]
        neurons, lengths = trainer.model.neurons, [len(reply.tokens) for reply in batch.replies]

        def padded(values_T):
            return torch.nn.utils.rnn.pad_sequence(list(values_T.split(lengths)), batch_first=True)

        base = tiny.make_base()
        policy, frozen = (
            padded(
                torch.cat(
                    [
                        reference.logprobs(base, module, r.prompt, r.state, r.tokens, temperature=0.7)
                        for r in batch.replies
                    ]
                )
            )
            for module in (neurons, load_module(module_folder))
        )
        monkeypatch.setattr(
            stock, "_get_per_token_logps_and_entropies", lambda *a, **k: (policy, policy.detach(), None)
        )
        ids = torch.zeros_like(policy, dtype=torch.long)
        given = {
            **dict.fromkeys(("prompt_ids", "prompt_mask", "completion_ids"), ids),
            "completion_mask": padded(batch.counted_T).long(),
            "advantages": padded(batch.advantages_T)[:, 0],
            "old_per_token_logps": padded(batch.old_T),
            "ref_per_token_logps": frozen.detach(),
            "num_items_in_batch": num_items_in_batch,
        }
        theirs = stock._compute_loss(stock.model, given)
        gradients = [torch.autograd.grad(x, list(neurons.parameters()), retain_graph=True) for x in (loss, theirs)]
        compared.append((loss.item(), theirs.item(), *(torch.cat([g.flatten() for g in each]) for each in gradients)))
        return loss

    monkeypatch.setattr(SteeredGrpoTrainer, "compute_loss", compare)
    overrides = {"grpo.max_steps": 2, "grpo.updates_per_rollout": 2, "grpo.beta": 0.5, "grpo.epsilon": 0.05}
    folder = train_grpo(load_config(config_file, overrides), tmp_path / "ours")
    assert len(compared) == 4
    for our_loss, their_loss, our_gradient, their_gradient in compared:
        assert our_loss == pytest.approx(their_loss, abs=1e-5)
        assert (our_gradient - their_gradient).norm() < 1e-3 * their_gradient.norm()
    first, second = updates(folder)
    assert first["clipped"] == 0 < second["clipped"]
    assert first["reward"] == second["reward"]  # one rollout


def test_a_clipped_token_has_no_gradient():
    policy = torch.tensor([0.5, 0.5, -0.5, -0.5], requires_grad=True)
    losses = token_losses(policy, torch.zeros(4), policy.detach(), torch.tensor([1.0, -1, 1, -1]), epsilon=0.2, beta=0)
    losses.loss_T.sum().backward()
    assert (policy.grad == 0).tolist() == losses.clipped_T.tolist() == [True, False, False, True]


def test_no_rollout_is_spent_on_a_neutral_state(config_file):
    prompts = Prompts.load(load_config(config_file))
    groups = [prompts.group(number) for number in range(200)]
    assert all(request.emotion == group[0].emotion != {} for group in groups for request in group)
    assert len({request.sampling.seed for group in groups for request in group}) == 200 * 4
    assert not any(held.messages == group[0].conversation for held in prompts.development for group in groups)


def test_micro_batches_do_not_change_the_result(config_file, unbroken, module_folder, tmp_path):
    folder = train_grpo(load_config(config_file, {"grpo.micro_batch_size": 1}), tmp_path)
    assert distance(folder, unbroken, module_folder) < 0.01


def test_a_raised_step_count_carries_on(config_file, unbroken, cli, refusal, tmp_path):
    command = ["train", "grpo", "--config", config_file, "--out", tmp_path]
    assert cli(*command, "--grpo.max_steps", 3)[0] == cli(*command)[0] == 0
    assert weights(tmp_path / "grpo").equal(weights(unbroken))
    assert [row["step"] for row in updates(tmp_path / "grpo")] == [1, 2, 3, 4, 5, 6]
    assert "already trained" in cli(*command)[2]
    assert "more than grpo.max_steps" in refusal(*command, "--grpo.max_steps", 2)
    assert "different grpo settings" in refusal(*command, "--grpo.beta", 1)
    assert "different reward functions" in refusal(*command, "--grpo.rewards", "[]")
    assert "different starting weights" in refusal(*command, "--module", unbroken)


@pytest.mark.parametrize("fatal_save", [1, 2, 3])
def test_a_run_that_dies_while_saving_resumes_to_the_same_weights(
    config_file, unbroken, tmp_path, monkeypatch, fatal_save
):
    die_while_saving(monkeypatch, fatal_save)
    with pytest.raises(KeyboardInterrupt):
        train_grpo(load_config(config_file), tmp_path)
    assert weights(train_grpo(load_config(config_file), tmp_path)).equal(weights(unbroken))


def test_a_killed_process_resumes_to_the_same_weights(config_file, unbroken, tmp_path):
    with subprocess.Popen([sys.executable, SCRIPT, "--config", config_file, "--out", tmp_path]) as process:
        try:
            wait_until((tmp_path / "grpo/checkpoints/checkpoint-4").exists, 200, interval=0.001)
        finally:
            process.kill()
    assert not (tmp_path / "grpo/riley_config.json").exists()
    assert weights(train_grpo(load_config(config_file), tmp_path)).equal(weights(unbroken))


def run_on_two(config_file, out, *options):
    """Through a script that also saves each process's own weights."""
    on_two_processes(EACH_PROCESS, out, "--config", config_file, "--out", out, *options)
    assert (out / "0.safetensors").read_bytes() == (out / "1.safetensors").read_bytes()
    return out / "grpo"


def test_two_processes_reach_the_weights_of_one(config_file, unbroken, module_folder, tmp_path):
    folder = run_on_two(config_file, tmp_path)
    assert distance(folder, unbroken, module_folder) < 0.01
    assert [row["reward"] for row in updates(folder)] == pytest.approx([row["reward"] for row in updates(unbroken)])


def test_a_process_without_usable_judgements_keeps_step(config_file, module_folder, tmp_path):
    rewards = "[tests.rewards:vowels, tests.rewards:not_on_the_second_process]"
    folder = run_on_two(config_file, tmp_path, "--grpo.rewards", rewards)
    assert [row["unjudged"] for row in updates(folder)] == [0.5] * 6
    assert not weights(folder).equal(weights(module_folder))


def test_the_limit_or_failures_stop_the_run_after_a_checkpoint(config_file, endpoint, tmp_path):
    def configured(**overrides):
        return load_config(
            config_file, {"judge.model": "reader", "judge.retries": 0, "grpo.save_steps": 6, **overrides}
        )

    with pytest.raises(RileyError, match="stopped after step 1: the spending limit"):
        train_grpo(configured(**{"budget.max_tokens": 17_000}), tmp_path)
    assert runs.last_checkpoint(tmp_path / "grpo").name == "checkpoint-1"

    endpoint.answer = lambda body: (500, {}) if len(endpoint.requests) > 48 else completion(rating(body))
    with pytest.raises(RileyError, match="stopped after step 3: 16 of 16 replies have no judgement"):
        train_grpo(configured(), tmp_path)
    assert runs.last_checkpoint(tmp_path / "grpo").name == "checkpoint-3"

    endpoint.answer, endpoint.requests = lambda body: completion(rating(body)), []
    resumed, unstopped = train_grpo(configured(), tmp_path), train_grpo(configured(), tmp_path / "again")
    assert weights(resumed).equal(weights(unstopped))
    assert len(endpoint.requests) == 1.5 * grpo_forecasts(configured())[0].calls
    assert all(material(body).keys() == {"conversation", "reply"} for body in endpoint.requests)


def test_a_measurement_that_was_cut_short_is_made_up_for(config_file, endpoint, tmp_path):
    config = load_config(
        config_file, {"judge.model": "reader", "judge.retries": 0, "grpo.max_steps": 2, "grpo.eval_conversations": 4}
    )
    endpoint.answer = lambda body: (500, {}) if len(endpoint.requests) > 48 else completion(rating(body))
    with pytest.raises(RileyError, match="stopped after step 2"):
        train_grpo(config, tmp_path)
    stopped, endpoint.answer = (
        weights(tmp_path / "grpo/checkpoints/checkpoint-2"),
        lambda body: completion(rating(body)),
    )
    folder = train_grpo(config, tmp_path)
    assert [row["step"] for row in metrics(folder) if "eval_reward" in row] == [0, 2]
    assert weights(folder).equal(stopped)


def test_a_rollout_waits_for_the_matching_hash(config_file, tmp_path, monkeypatch):
    monkeypatch.setattr(TransformersEngine, "load_weights", lambda engine, tensors: engine.weights_hash)
    with pytest.raises(RileyError, match="stopped after step 1: the engine holds weights"):
        train_grpo(load_config(config_file), tmp_path)


def test_wandb_gets_the_figures_of_the_file_and_only_when_asked(config_file, unbroken, tmp_path, monkeypatch):
    for name in ("CONFIG", "CACHE", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path / "home"))
    folder = train_grpo(load_config(config_file, {"wandb.project": "trial", "wandb.offline": True}), tmp_path)
    [log] = folder.glob("wandb/offline-run-*/*.wandb")
    assert all(name.encode() in log.read_bytes() for name in updates(folder)[-1])
    [table, *_] = folder.glob("wandb/offline-run-*/files/media/table/*.json")
    assert json.loads(table.read_text())["columns"] == ["message", "state", "reply", "reward"]
    assert not (unbroken / "wandb").exists()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        (["--grpo.rewards", "tests.rewards:absent"], "cannot import tests.rewards:absent"),
        (["--grpo.rewards", "tests.rewards:broken"], "returned nan"),
        (["--grpo.updates_per_rollout", 4], "must be a multiple of updates_per_rollout"),
        (["--grpo.max_new_tokens", 1020], "dialogues.jsonl, line"),
        (["--grpo.start", "null", "--base", "other/base"], "none ships for other/base"),
    ],
)
def test_bad_settings_are_refused(config_file, cli, tmp_path, options, cause):
    status, _, err = cli("train", "grpo", "--config", config_file, "--out", tmp_path, *options)
    assert status == 1
    assert cause in err.splitlines()[-1]
