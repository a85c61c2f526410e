"""TRL's GRPOTrainer, with a row per group, Riley's rollouts, and each prompt run once."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch
from accelerate.utils import gather_object
from datasets import Dataset
from torch import Tensor
from trl import GRPOConfig, GRPOTrainer

from riley.config import RunConfig
from riley.engines.encoding import RequestEncoder
from riley.engines.protocol import Continuation, Request
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prefix import SteeredReply, prefill, reply_logits, token_logprobs
from riley.training.grpo.objective import token_losses
from riley.training.grpo.prompts import Prompts
from riley.training.grpo.reward import advantages
from riley.training.grpo.rollouts import Rollout, Sampler, figures
from riley.training.trainable import GroupRows, ModuleTrainer, Trainable, micro_batch_size, trainer_arguments

SAMPLES_PER_STEP = 4


@dataclass
class _MicroBatch:
    replies: list[SteeredReply]
    advantages_T: Tensor
    counted_T: Tensor  # False for a reply without a reward. It still runs, so that no process skips a backward pass
    sampled_T: Tensor  # the engine's log-probabilities
    old_T: Tensor | None = None
    reference_T: Tensor | None = None


class SteeredGrpoTrainer(GroupRows, ModuleTrainer, GRPOTrainer):
    def __init__(
        self,
        model: Trainable,
        reference: Neurons,
        encoder: RequestEncoder,
        prompts: Prompts,
        sampler: Sampler,
        checkpoints: Path,
        keep: Callable[[str, int, list[dict[str, Any]]], dict[str, float]],
    ) -> None:
        """`keep` takes the records of a step's sample or held-out replies, and returns any further figures."""
        self._settings = settings = prompts.config.grpo
        self._reference, self._encoder, self._prompts, self._sampler = reference, encoder, prompts, sampler
        self._keep = keep
        self._batches: list[_MicroBatch] = []
        self._figures: dict[str, float] = {}
        self._sums: Any = Counter()  # over an update's micro-batches
        # A rollout's groups come again for each of its updates.
        firsts = (step // settings.updates_per_rollout * settings.groups for step in range(settings.max_steps))
        rows = Dataset.from_dict({"group": [first + group for first in firsts for group in range(settings.groups)]})
        super().__init__(
            model=model,
            reward_funcs=sampler.roll_out,  # TRL insists on one, and calls it from the method that is replaced below
            args=_arguments(prompts.config, checkpoints, model.steered.device, evaluate=bool(prompts.development)),
            train_dataset=rows,
            eval_dataset=rows,
            processing_class=encoder.chat.tokenizer,
        )

    def get_batch_samples(self, rows: Iterator[Any], count: int, device: torch.device) -> tuple[list[Any], Tensor]:
        """One update's micro-batches, and how many of their tokens count, over all processes."""
        numbers = [[row["group"] for row in next(rows)] for _ in range(count)]
        if self.state.global_step % self._settings.updates_per_rollout == 0:
            groups, records = self._roll_out([self._prompts.group(number) for part in numbers for number in part])
            self._figures = figures(records)
            if self.is_world_process_zero():
                self._keep("samples", self.state.global_step, records[:: self._settings.group_size][:SAMPLES_PER_STEP])
            ready = iter(groups)
            self._batches = [self._micro_batch([next(ready) for _ in part]) for part in numbers]
        tokens = torch.stack([batch.counted_T.sum() for batch in self._batches]).sum()
        return [{"batch": batch} for batch in self._batches], self.accelerator.reduce(tokens, "sum").clamp(min=1)

    def compute_loss(
        self, model: Any, inputs: dict[str, Any], return_outputs: bool = False, num_items_in_batch: Any = None
    ) -> Tensor:
        batch: _MicroBatch = inputs["batch"]
        settings, steered = self._settings, self._trainable.steered
        prefixes = prefill(steered, (reply.prompt for reply in batch.replies))
        logits = model(batch.replies, prefixes)
        policy_T = token_logprobs(logits, batch.replies, settings.temperature)
        if batch.old_T is None or batch.reference_T is None:
            with torch.no_grad():
                batch.old_T = policy_T.detach()
                gaps_T = (token_logprobs(logits, batch.replies) - batch.sampled_T).abs()
                self._sums.update(gap=gaps_T.sum().item(), sampled=len(gaps_T))
                frozen = reply_logits(steered, self._reference, prefixes, batch.replies) if settings.beta else logits
                batch.reference_T = token_logprobs(frozen, batch.replies, settings.temperature)
        losses = token_losses(
            policy_T, batch.old_T, batch.reference_T, batch.advantages_T, settings.epsilon, settings.beta
        )
        counted_T = batch.counted_T
        kl, clipped = losses.kl_T[counted_T].sum().item(), losses.clipped_T[counted_T].sum().item()
        self._sums.update(kl=kl, clipped=clipped, counted=counted_T.sum().item())
        return self.token_mean(losses.loss_T[counted_T], num_items_in_batch)

    def log(self, logs: dict[str, float], start_time: float | None = None) -> None:
        if "loss" in logs:
            sums: Any = sum(gather_object([self._sums]), Counter())
            self._sums = Counter()
            logs |= self._figures | {name: sums[name] / max(sums["counted"], 1) for name in ("kl", "clipped")}
            if sums["sampled"]:  # only a rollout's first update has the weights that sampled it
                logs["logprob_gap"] = sums["gap"] / sums["sampled"]
        super().log(logs, start_time)

    def held_out_figures(self) -> dict[str, float]:
        share = self._prompts.held_out()[self.args.process_index :: self.args.world_size]
        _, records = self._roll_out(share)
        further = self._keep("held_out", self.state.global_step, records) if self.is_world_process_zero() else {}
        return figures(records) | further

    def _roll_out(self, groups: Sequence[Sequence[Request]]) -> tuple[list[list[Rollout]], list[dict[str, Any]]]:
        """This process's rollouts, and the records of all. If one process must stop, all do, after a checkpoint."""
        rollouts, problem = [], None
        try:
            rollouts = self._sampler.roll_out(self._trainable.neurons, groups)
        except RileyError as error:
            problem = str(error)
        shares = gather_object([(problem, [rollout.record() for group in rollouts for rollout in group])])
        records = [record for _, share in shares for record in share]
        problem = next((problem for problem, _ in shares if problem), None)
        failed = sum(record["parts"] is None for record in records)
        if problem is None and failed > self._settings.max_unjudged * len(records):
            problem = f"{failed} of {len(records)} replies have no judgement, which is more than grpo.max_unjudged"
        if problem is None:
            return rollouts, records
        self.save_now()
        raise RileyError(f"stopped after step {self.state.global_step}: {problem}")

    def _micro_batch(self, groups: Sequence[Sequence[Rollout]]) -> _MicroBatch:
        rollouts = [rollout for group in groups for rollout in group]
        gains = [gain for group in groups for gain in advantages([rollout.reward for rollout in group])]
        device = self._trainable.steered.device
        lengths = torch.tensor([len(rollout.reply.token_ids) for rollout in rollouts], device=device)
        continuations = (Continuation(r.request.conversation, r.request.emotion, r.reply.token_ids) for r in rollouts)
        return _MicroBatch(
            replies=list(map(self._encoder.continuation, continuations)),
            advantages_T=torch.tensor([gain or 0.0 for gain in gains], device=device).repeat_interleave(lengths),
            counted_T=torch.tensor([gain is not None for gain in gains], device=device).repeat_interleave(lengths),
            sampled_T=torch.tensor([value for rollout in rollouts for value in rollout.reply.logprobs], device=device),
        )


def _arguments(config: RunConfig, checkpoints: Path, device: torch.device, evaluate: bool) -> GRPOConfig:
    settings = config.grpo
    micro = micro_batch_size(settings.groups, settings.micro_batch_size, "grpo.groups")
    return trainer_arguments(
        GRPOConfig,
        config,
        checkpoints,
        device,
        rows=(settings.groups, micro),
        max_steps=settings.max_steps,
        learning_rate=settings.learning_rate,
        # A schedule that knew the last step would make a longer run another run.
        lr_scheduler_type="constant",
        save_steps=settings.save_steps,
        eval_strategy="steps" if evaluate else "no",
        eval_steps=settings.eval_steps,
        logging_steps=1,
        # With these TRL would load a second base as the reference, and check its own batches of replies.
        beta=0.0,
        num_generations=2,
        num_generations_eval=1,
        generation_batch_size=2 * settings.groups,
    )
