"""Fitting a LoRA adapter on an encoder to scores from 0 to 1."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from random import Random
from typing import Any

import torch
from peft import LoraConfig, get_peft_model
from peft.helpers import disable_input_dtype_casting
from torch import Tensor, nn
from torch.nn.functional import binary_cross_entropy_with_logits
from transformers import get_linear_schedule_with_warmup

from riley.base.loading import BaseSource, has_fast_bf16
from riley.config.training import JudgeTrainingConfig
from riley.encoders import load_pretrained
from riley.judges.reader import Encoded
from riley.progress import bar

# Texts are sorted by length within this many batches, which pads little and leaves the order random.
BATCHES_PER_SORT = 40
WARMUP_SHARE = 0.05


@dataclass(frozen=True)
class Target:
    text: Encoded
    scores: Sequence[float]
    weights: Sequence[float]  # 0 where a score is not known


def load_for_fitting(kind: Any, source: BaseSource, **options: Any) -> tuple[Any, Any]:
    # On a CPU, the fused attention's bf16 backward pass is slower than plain products.
    return load_pretrained(kind, source.name, source.revision, attn_implementation="eager", **options)


def with_adapter(model: nn.Module, head: str, rank: int) -> Any:
    """LoRA on every projection in the encoder's layers. The head is trained whole, and saved with the adapter."""
    projections = {
        name for name, module in model.named_modules() if isinstance(module, nn.Linear) and ".layer" in f".{name}"
    }
    config = LoraConfig(r=rank, lora_alpha=2 * rank, target_modules=sorted(projections), modules_to_save=[head])
    return get_peft_model(model, config)


def fit(
    model: nn.Module,
    logits: Callable[[list[Encoded]], Tensor],
    rounds: Sequence[Sequence[Target]],
    settings: JudgeTrainingConfig,
    seed: int,
) -> None:
    """One pass over each round, in order, under a single schedule."""
    random = Random(seed)
    batches = [batch for targets in rounds for batch in _batches(targets, settings.batch_size, random)]
    trained = [parameter for parameter in model.parameters() if parameter.requires_grad]
    device = trained[0].device
    optimizer = torch.optim.AdamW(trained, lr=settings.learning_rate, betas=(0.9, 0.98), fused=device.type != "mps")
    schedule = get_linear_schedule_with_warmup(optimizer, int(WARMUP_SHARE * len(batches)), len(batches))
    fast = has_fast_bf16(device)
    model.eval()  # dropout would double a CPU's time, and an adapter has little to overfit with
    with bar("training", total=len(batches)) as progress:
        for batch in batches:
            with torch.autocast(device.type, torch.bfloat16, enabled=fast), disable_input_dtype_casting(model, fast):
                outputs = logits([target.text for target in batch]).float()
            scores = torch.tensor([target.scores for target in batch], dtype=torch.float32, device=device)
            weights = torch.tensor([target.weights for target in batch], dtype=torch.float32, device=device)
            loss = binary_cross_entropy_with_logits(outputs, scores, weights, reduction="sum") / settings.batch_size
            loss.backward()
            nn.utils.clip_grad_norm_(trained, 1.0)
            optimizer.step()
            schedule.step()
            optimizer.zero_grad()
            progress.set_postfix(loss=f"{loss.item():.3f}", refresh=False)
            progress.update()


def _batches(targets: Sequence[Target], size: int, random: Random) -> list[list[Target]]:
    shuffled, batches = random.sample(targets, len(targets)), []
    for start in range(0, len(shuffled), size * BATCHES_PER_SORT):
        run = sorted(shuffled[start : start + size * BATCHES_PER_SORT], key=lambda target: len(target.text[0]))
        batches += [run[first : first + size] for first in range(0, len(run), size)]
    return random.sample(batches, len(batches))
