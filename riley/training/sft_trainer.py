"""TRL's SFTTrainer, with a row per conversation and each prompt run once."""

import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState
from datasets import Dataset
from torch import Tensor
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from riley.config import RunConfig, Stage1Config, Stage2Config
from riley.errors import RileyError
from riley.prefix import SteeredReply, score_replies
from riley.training.examples import Example
from riley.training.trainable import Quiet, Trainable

WARMUP_SHARE = 0.04


class SharedPromptTrainer(Quiet, SFTTrainer):
    loss_is_scaled_for_ga = True
    control: Any

    def __init__(
        self,
        model: Trainable,
        tokenizer: Any,
        examples: Sequence[Example],
        held_out: Sequence[SteeredReply],
        config: RunConfig,
        stage: Stage1Config | Stage2Config,
        checkpoints: Path,
    ) -> None:
        self._held_out = held_out
        rows = Dataset.from_dict({"example": range(len(examples))})
        super().__init__(
            model=model,
            args=_arguments(config, stage, checkpoints, model.steered.device, len(examples), evaluate=bool(held_out)),
            data_collator=lambda rows: {"replies": [reply for row in rows for reply in examples[row["example"]]]},
            train_dataset=rows,
            eval_dataset=rows,  # the trainer insists on one; `evaluate` does not read it
            processing_class=tokenizer,
        )
        self.remove_callback(PrinterCallback)

    def create_optimizer(self, model: Any = None) -> torch.optim.Optimizer:
        groups = self.model.neurons.parameter_groups(self.args.learning_rate)
        self.optimizer = torch.optim.Adam(groups, betas=(0.9, 0.99))
        return self.optimizer

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Tensor]:
        """One update's micro-batches, and how many reply tokens they hold over all processes."""
        batches, _ = super().get_batch_samples(*args, **kwargs)
        tokens = sum(len(reply.tokens) for batch in batches for reply in batch["replies"])
        return batches, self.accelerator.reduce(torch.tensor(tokens, device=self.args.device), "sum")

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        # Gradients are averaged over processes, where the mean per token needs their sum.
        loss = -model(inputs["replies"]).sum() * self.accelerator.num_processes / num_items_in_batch
        if not loss.isfinite():
            raise RileyError(f"the loss is not finite at step {self.state.global_step + 1}; lower the learning rate")
        return loss

    def evaluate(self, *args: Any, **kwargs: Any) -> dict[str, float]:
        logprobs = torch.cat(score_replies(self.model.steered, self.model.neurons, self._held_out))
        metrics = {"eval_loss": -logprobs.mean().item()}
        self.log(dict(metrics))
        self.control = self.callback_handler.on_evaluate(self.args, self.state, self.control, metrics)
        return metrics


def micro_batch_size(config: RunConfig) -> int:
    """The largest that keeps an update at `batch_size` conversations, however many processes share it."""
    processes = PartialState().num_processes
    share, rest = divmod(config.sft.batch_size, processes)
    if rest:
        nearest = math.ceil(config.sft.batch_size / processes) * processes
        raise RileyError(f"sft.batch_size must be a multiple of the {processes} processes, such as {nearest}")
    return max(size for size in range(1, min(share, config.sft.micro_batch_size) + 1) if share % size == 0)


def _arguments(
    config: RunConfig,
    stage: Stage1Config | Stage2Config,
    checkpoints: Path,
    device: torch.device,
    rows: int,
    evaluate: bool,
) -> SFTConfig:
    micro = micro_batch_size(config)
    steps = config.sft.max_steps or stage.epochs * rows / config.sft.batch_size
    arguments = SFTConfig(
        output_dir=str(checkpoints),
        per_device_train_batch_size=micro,
        gradient_accumulation_steps=config.sft.batch_size // (micro * PartialState().num_processes),
        num_train_epochs=stage.epochs,
        max_steps=config.sft.max_steps or -1,
        learning_rate=stage.learning_rate,
        # Warm-up starts at a rate of zero, which a very short run cannot afford.
        warmup_steps=WARMUP_SHARE if steps * WARMUP_SHARE >= 1 else 0,
        lr_scheduler_type="linear",
        seed=config.seed,
        save_steps=config.sft.save_steps,
        eval_strategy="steps" if evaluate else "no",
        eval_steps=config.sft.eval_steps,
        logging_steps=10,
        report_to="none",
        disable_tqdm=True,
        use_cpu=device.type == "cpu",
        dataloader_pin_memory=False,
        ddp_find_unused_parameters=False,
        remove_unused_columns=False,
        dataset_kwargs={"skip_prepare_dataset": True},
        pad_to_multiple_of=None,
        # The base keeps its own dtype. Replaying layers in the backward pass would run them outside their pass.
        bf16=False,
        activation_checkpointing=False,
    )
    # Started without a launcher on a machine with several GPUs, train on the one that holds the base.
    arguments._n_gpu = min(arguments.n_gpu, 1)
    return arguments
