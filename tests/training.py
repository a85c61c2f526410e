"""Reading a training run, and launching one."""

import json
import os
import subprocess
import sys
from pathlib import Path

import torch

from riley.checkpoint import load_module
from riley.training import runs

EACH_PROCESS = Path(__file__).parent / "scripts" / "each_process.py"


def weights(folder):
    return torch.cat([tensor.flatten() for tensor in load_module(folder).state_dict().values()])


def json_lines(path):
    return [json.loads(line) for line in path.read_bytes().splitlines()]


def metrics(folder):
    return json_lines(folder / "metrics.jsonl")


def on_two_processes(script, *arguments, check=True, **environment):
    launch = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--local-addr", "127.0.0.1"]
    launch += ["--rdzv-backend", "c10d", "--rdzv-endpoint", "127.0.0.1:0"]
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", **environment}
    command = list(map(str, [*launch, script, *arguments]))
    done = subprocess.run(command, env=environment, text=True, capture_output=True, timeout=400)
    assert not check or done.returncode == 0, done.stderr[-4000:]
    return done


def grpo_settings(folder, module):
    """A few steps in which a random model is rewarded for vowels. Returns the config's file."""
    splits = {"train": 10, "development": 8}
    rows = [{"prompt": f"{split} {n}" + "?" * n, "split": split} for split in splits for n in range(splits[split])]
    (folder / "dialogues.jsonl").write_text("\n".join(map(json.dumps, rows)))
    grpo = {
        "start": str(module),
        "rewards": "tests.rewards:vowels",
        "max_steps": 6,
        "save_steps": 2,
        "group_size": 4,
        "max_new_tokens": 12,
        "learning_rate": 0.05,
        "eval_conversations": 0,
    }
    settings = {"dialogues": str(folder / "dialogues.jsonl"), "device": "cpu", "dtype": "float32", "grpo": grpo}
    (folder / "run.yaml").write_text(json.dumps(settings))
    return folder / "run.yaml"


def die_while_saving(monkeypatch, fatal_save):
    """Returns the checkpoints that saving has begun on."""
    saves, save = [], runs.save_module

    def die_once(neurons, folder):
        saves.append(folder.name)
        if len(saves) == fatal_save:
            (folder / "optimizer.pt").write_bytes(b"half")
            raise KeyboardInterrupt
        save(neurons, folder)

    monkeypatch.setattr(runs, "save_module", die_once)
    return saves
