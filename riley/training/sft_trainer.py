"""TRL's SFTTrainer, with a row per conversation and each prompt run once."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import torch
from datasets import Dataset
from torch import Tensor
from trl import SFTConfig, SFTTrainer

from riley.config import RunConfig
from riley.config.training import Stage1Config, Stage2Config
from riley.prefix import SteeredReply, prefill, score_replies, token_logprobs
from riley.training.examples import Example
from riley.training.trainable import ModuleTrainer, Trainable, micro_batch_size, trainer_arguments

WARMUP_SHARE = 0.04


class SharedPromptTrainer(ModuleTrainer, SFTTrainer):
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

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> tuple[list[Any], Tensor]:
        """One update's micro-batches, and how many reply tokens they hold over all processes."""
        batches, _ = super().get_batch_samples(*args, **kwargs)
        tokens = sum(len(reply.tokens) for batch in batches for reply in batch["replies"])
        return batches, self.accelerator.reduce(torch.tensor(tokens, device=self.args.device), "sum")

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        replies = inputs["replies"]
        logits = model(replies, prefill(self._trainable.steered, (reply.prompt for reply in replies)))
        return self.token_mean(-token_logprobs(logits, replies), num_items_in_batch)

    def held_out_figures(self) -> dict[str, float]:
        logprobs = torch.cat(score_replies(self._trainable.steered, self._trainable.neurons, self._held_out))
        return {"loss": -logprobs.mean().item()}


def _arguments(
    config: RunConfig,
    stage: Stage1Config | Stage2Config,
    checkpoints: Path,
    device: torch.device,
    rows: int,
    evaluate: bool,
) -> SFTConfig:
    settings = config.sft
    steps = settings.max_steps or stage.epochs * rows / settings.batch_size
    return trainer_arguments(
        SFTConfig,
        config,
        checkpoints,
        device,
        rows=(settings.batch_size, micro_batch_size(settings.batch_size, settings.micro_batch_size, "sft.batch_size")),
        num_train_epochs=stage.epochs,
        max_steps=settings.max_steps or -1,
        learning_rate=stage.learning_rate,
        # Warm-up starts at a rate of zero, which a very short run cannot afford.
        warmup_steps=WARMUP_SHARE if steps * WARMUP_SHARE >= 1 else 0,
        lr_scheduler_type="linear",
        save_steps=settings.save_steps,
        eval_strategy="steps" if evaluate else "no",
        eval_steps=settings.eval_steps,
        logging_steps=10,
        dataset_kwargs={"skip_prepare_dataset": True},
    )
