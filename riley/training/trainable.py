"""How Riley fits into TRL's trainers. All that it assumes of their private parts is here."""

import copy
import math
from collections.abc import Sequence
from datetime import timedelta
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from torch import Tensor, nn
from torch.utils.data import SequentialSampler
from transformers import PrinterCallback, Trainer

from riley.base.loading import pick_device
from riley.config import RunConfig
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prefix import Prefixes, SteeredReply, reply_logits
from riley.runs import is_whole
from riley.steered import SteeredModel

# How long processes wait for one whose judge is slow.
PATIENCE = timedelta(hours=2)


class Trainable(nn.Module):
    """The fp32 neurons are its only registered child, so checkpoints, DDP and DeepSpeed handle megabytes."""

    is_activation_checkpointing = False

    def __init__(self, model: SteeredModel, neurons: Neurons) -> None:
        super().__init__()
        self.neurons = neurons
        self.steered = model
        # Copies, since trainers write to both.
        self.config = copy.deepcopy(model.config)
        self.generation_config = copy.deepcopy(model.network.generation_config)

    def forward(self, replies: Sequence[SteeredReply], prefixes: Prefixes) -> Tensor:
        return reply_logits(self.steered, self.neurons, prefixes, replies)

    def add_model_tags(self, tags: Any) -> None:
        """TRL calls this for a model card that Riley does not write."""


class ModuleTrainer:
    """What SFT and GRPO share. It goes before a TRL trainer among a class's bases."""

    loss_is_scaled_for_ga = True
    accelerator: Any
    args: Any
    callback_handler: Any
    control: Any
    state: Any

    def __init__(self, model: Trainable, **arguments: Any) -> None:
        self._trainable = model
        super().__init__(model=model, **arguments)  # type: ignore[call-arg]
        self.callback_handler.remove_callback(PrinterCallback)

    def run(self: Any, callback: Any, checkpoint: Path | None, measure_first: bool = False) -> None:
        plugin = self.accelerator.state.deepspeed_plugin
        if plugin and (plugin.zero_stage > 2 or self.accelerator.mixed_precision != "no"):
            raise RileyError(
                "DeepSpeed must leave the module whole and in fp32: use ZeRO 0 to 2, with no mixed precision"
            )
        if checkpoint:
            shards = len(list(checkpoint.glob("*/*optim_states.pt")))
            if (checkpoint / "optimizer.pt").exists() == bool(plugin) or shards not in (0, self.args.world_size):
                raise RileyError(
                    f"{checkpoint} must be resumed as it was made: with DeepSpeed on as many processes, or without it"
                )
        self.add_callback(callback)
        self.args.eval_on_start = self.args.eval_strategy != "no" and (checkpoint is None or measure_first)
        self.train(resume_from_checkpoint=str(checkpoint) if checkpoint else None)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        groups = self._trainable.neurons.parameter_groups(self.args.learning_rate)
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        return self.optimizer

    def token_mean(self, losses_T: Tensor, tokens: Tensor) -> Tensor:
        """This micro-batch's part of the mean over all of an update's `tokens`."""
        # Gradients are averaged over processes, where the mean per token needs their sum.
        loss = losses_T.sum() * self.accelerator.num_processes / tokens
        if not loss.isfinite():
            raise RileyError(f"the loss is not finite at step {self.state.global_step + 1}; lower the learning rate")
        return loss

    def held_out_figures(self) -> dict[str, float]:
        raise NotImplementedError

    def evaluate(self: Any, *args: Any, **kwargs: Any) -> dict[str, float]:
        metrics = {f"eval_{name}": value for name, value in self.held_out_figures().items()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics

    def _send_telemetry(self) -> None:
        pass

    def create_model_card(self, *args: Any, **kwargs: Any) -> None:
        pass


class GroupRows:
    """GRPOTrainer repeats each prompt, shuffles the replies and samples them itself. Here a row is a whole group."""

    get_train_dataloader = Trainer.get_train_dataloader

    def _get_train_sampler(self, dataset: Any) -> SequentialSampler:
        return SequentialSampler(dataset)

    def _prepare_inputs(self, inputs: Any) -> Any:
        return inputs

    def save_now(self: Any) -> None:
        """A checkpoint between two updates. One that is already whole is not written over."""
        step = self.state.global_step
        if step and not is_whole(Path(self.args.output_dir, f"checkpoint-{step}")):
            self._save_checkpoint(self.model_wrapped, None)
            self.callback_handler.on_save(self.args, self.state, self.control)
        PartialState().wait_for_everyone()


def training_device(config: RunConfig) -> torch.device:
    """This process's device."""
    device = pick_device(config.device)
    own = torch.empty(0, device=PartialState(cpu=device.type == "cpu", timeout=PATIENCE).device).device
    if device.index is not None and device != own:
        raise RileyError(f"to train on {device}, name it in CUDA_VISIBLE_DEVICES and set device to cuda")
    return own


def micro_batch_size(rows: int, most: int, key: str) -> int:
    """The most rows per pass that leave an update's `rows` the same on any number of processes."""
    processes = PartialState().num_processes
    share, rest = divmod(rows, processes)
    if rest:
        nearest = math.ceil(rows / processes) * processes
        raise RileyError(f"{key} must be a multiple of the {processes} processes, such as {nearest}")
    return max(size for size in range(1, min(share, most) + 1) if share % size == 0)


def trainer_arguments(
    kind: Any, config: RunConfig, checkpoints: Path, device: torch.device, rows: tuple[int, int], **own: Any
) -> Any:
    """`rows` are those of an update, and of a pass."""
    arguments = kind(
        output_dir=str(checkpoints),
        per_device_train_batch_size=rows[1],
        gradient_accumulation_steps=rows[0] // (rows[1] * PartialState().num_processes),
        seed=config.seed,
        report_to="none",
        disable_tqdm=True,
        use_cpu=device.type == "cpu",
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        remove_unused_columns=False,
        pad_to_multiple_of=None,
        # The base keeps its own dtype. Replaying layers in the backward pass would run them outside their pass.
        bf16=False,
        activation_checkpointing=False,
        **own,
    )
    # Started without a launcher on a machine with several GPUs, train on the one that holds the base.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments
