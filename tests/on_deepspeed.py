"""`make test-deepspeed` runs this, with DeepSpeed on the path."""

import os
import subprocess
import sys

from riley.config import load_config
from riley.config.run import PRESETS
from riley.training.grpo.stage import train_grpo
from tests.servers import free_port
from tests.training import EACH_PROCESS, grpo_settings, weights


def test_zero_2_on_two_processes_resumes_and_reaches_the_weights_of_one(module_folder, tmp_path):
    config = grpo_settings(tmp_path, module_folder)
    for steps in (2, 4):
        launch = ["launch", "--config_file", PRESETS / "accelerate/deepspeed.yaml", "--main_process_port", free_port()]
        script = [EACH_PROCESS, tmp_path, "--config", config, "--out", tmp_path / "two"]
        command = [
            sys.executable,
            "-m",
            "accelerate.commands.accelerate_cli",
            *launch,
            *script,
            "--grpo.max_steps",
            steps,
        ]
        subprocess.run(list(map(str, command)), env={**os.environ, "GLOO_SOCKET_IFNAME": "lo"}, check=True, timeout=900)
    assert list(tmp_path.glob("two/grpo/checkpoints/checkpoint-4/global_step4/*zero_pp_rank_1*"))
    assert (tmp_path / "0.safetensors").read_bytes() == (tmp_path / "1.safetensors").read_bytes()
    one = weights(train_grpo(load_config(config, {"grpo.max_steps": 4}), tmp_path / "one"))
    assert (weights(tmp_path / "two/grpo") - one).norm() < 0.01 * (one - weights(module_folder)).norm()
