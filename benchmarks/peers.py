"""What the benchmarks against LoRA share."""

import time
from collections.abc import Callable
from typing import Any

import torch
from peft import LoraConfig
from transformers import TrainerCallback

from benchmarks.timing import peak_memory
from riley.base.loading import BaseSource
from riley.config import ModuleConfig, RunConfig, SteeredLayer
from riley.neurons import Neurons
from riley.steered import twin


class Stopwatch(TrainerCallback):
    """From the end of a trainer's first step, which also warms it up."""

    def __init__(self) -> None:
        self._ends: list[float] = []

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        if torch.cuda.is_available():
            torch.cuda.synchronize()
        self._ends.append(time.perf_counter())

    def seconds(self) -> float:
        return self._ends[-1] - self._ends[0]


def measured(train: Callable[..., dict[str, float]], *arguments: Any) -> dict[str, float]:
    with peak_memory() as memory:
        if torch.cuda.is_available():
            torch.cuda.reset_peak_memory_stats()
        figures = train(*arguments)
    return figures | ({"peak GiB": torch.cuda.max_memory_allocated() / 2**30} if torch.cuda.is_available() else memory)


def blank_module(config: RunConfig, source: BaseSource) -> ModuleConfig:
    fields = source.module_fields()
    numbers = config.module.layer_numbers(fields["num_hidden_layers"])
    layers = tuple(SteeredLayer(number=number, input_norm=30, residual_norm=30) for number in numbers)
    return ModuleConfig(
        **fields, layers=layers, dials=config.dials, neurons=config.module.neurons, cap=config.module.cap
    )


def equal_lora(module: ModuleConfig, base: Any) -> LoraConfig:
    """On PEFT's default projections, with as many parameters as the module. `base` is a transformers config."""
    size = sum(parameter.numel() for parameter in Neurons(module).parameters())
    widths = 2 * base.hidden_size + (base.num_attention_heads + base.num_key_value_heads) * base.head_dim
    return LoraConfig(r=round(size / (base.num_hidden_layers * widths)), target_modules=["q_proj", "v_proj"])


def for_training(base: Any) -> Any:
    """On a CPU, plain attention's bf16 backward pass is the faster, and Riley's own is of that kind too."""
    model = twin(base)
    if model.device.type == "cpu":
        model.set_attn_implementation("eager")
    return model


def tuned(base: Any) -> dict[str, Any]:
    """TRL's default padding and activation checkpointing would hand Riley a false win."""
    quiet = {"report_to": "none", "save_strategy": "no", "disable_tqdm": True}
    return {
        "use_cpu": base.device.type == "cpu",
        "bf16": False,
        "activation_checkpointing": False,
        "pad_to_multiple_of": None,
        **quiet,
    }
