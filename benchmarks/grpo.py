"""One GRPO step beside TRL's GRPOTrainer with a LoRA of equal size, on random weights that never end a reply.

The shape is Qwen3-8B's on a GPU, and SmolLM2-135M's on a CPU. Neither side spends time on a judge.
"""

import argparse
import string
import tempfile
from collections.abc import Iterable
from pathlib import Path
from random import Random
from typing import Any

import torch
from datasets import Dataset
from transformers import AutoModelForCausalLM, LlamaConfig, PrinterCallback, Qwen3Config
from trl import GRPOConfig, GRPOTrainer

from benchmarks.gpu import QWEN3_8B
from benchmarks.peers import Stopwatch, blank_module, equal_lora, for_training, measured, tuned
from benchmarks.timing import interleave, report
from riley.base.loading import BaseSource, pick_device
from riley.config import RunConfig, load_config
from riley.data.corpus import Dialogue
from riley.engines.encoding import RequestEncoder
from riley.engines.opening import open_engines
from riley.judges.protocol import Case, Judgement
from riley.neurons import Neurons
from riley.prompts import ChatFormat
from riley.steered import SteeredModel
from riley.training.grpo.prompts import Prompts
from riley.training.grpo.rollouts import Sampler
from riley.training.grpo.trainer import SteeredGrpoTrainer
from riley.training.trainable import Trainable
from tests.tiny import make_tokenizer

SMOLLM2_135M = {
    "hidden_size": 576,
    "intermediate_size": 1536,
    "num_hidden_layers": 30,
    "vocab_size": 49152,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "tie_word_embeddings": True,
}
TEMPLATE_TOKENS = 19
STEPS = 2  # the last is timed


class NoJudge:
    identity = ""

    def judge(self, cases: Iterable[Case]) -> list[Judgement | None]:
        return [Judgement(emotions={}, flags={}, quality=1.0) for _ in cases]


def riley_step(config: RunConfig, source: BaseSource, base: Any, conversations: list[Any]) -> dict[str, float]:
    module, stopwatch = blank_module(config, source), Stopwatch()
    neurons, reference = (Neurons.untrained(module, seed=0).to(base.device) for _ in range(2))
    prompts = Prompts(config, [Dialogue("", "train", messages, []) for messages in conversations], [])
    encoder = RequestEncoder(module, ChatFormat.for_model(base, source.tokenizer(), {}))
    with open_engines(config, source, base) as engines:
        sampler = Sampler(engines, NoJudge(), {"noise": lambda attempt: Random().random()})
        model, folder = Trainable(SteeredModel(base), neurons), Path(source.name, "riley")
        trainer = SteeredGrpoTrainer(model, reference, encoder, prompts, sampler, folder, lambda *_: {})
        trainer.run(stopwatch, None)
    return {"steps/minute": 60 / stopwatch.seconds()}


def trl_step(config: RunConfig, source: BaseSource, base: Any, conversations: list[Any]) -> dict[str, float]:
    settings, stopwatch = config.grpo, Stopwatch()
    arguments = GRPOConfig(
        Path(source.name, "trl"),
        max_steps=STEPS,
        num_generations=settings.group_size,
        per_device_train_batch_size=settings.micro_batch_size * settings.group_size,
        gradient_accumulation_steps=settings.groups // settings.micro_batch_size,
        max_completion_length=settings.max_new_tokens,
        temperature=settings.temperature,
        beta=settings.beta,
        **tuned(base),
    )
    trainer = GRPOTrainer(
        for_training(base),
        lambda completions, **_: [Random().random() for _ in completions],
        arguments,
        Dataset.from_dict({"prompt": conversations}),
        processing_class=source.tokenizer(),
        peft_config=equal_lora(blank_module(config, source), base.config),
        callbacks=[stopwatch],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return {"steps/minute": 60 / stopwatch.seconds()}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for name, default in {"groups": 4, "micro-batch-size": 2, "prompt-tokens": 150, "tokens": 48, "rounds": 3}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--alone", action="store_true", help="without the peer, for Riley's own time and memory")
    arguments = parser.parse_args()
    sizes = {
        "groups": arguments.groups,
        "micro_batch_size": arguments.micro_batch_size,
        "max_new_tokens": arguments.tokens,
    }
    config = load_config(overrides={f"grpo.{key}": value for key, value in {**sizes, "max_steps": STEPS}.items()})
    device, random = pick_device(), Random(0)
    with device:
        shape = Qwen3Config(**QWEN3_8B) if device.type == "cuda" else LlamaConfig(**SMOLLM2_135M)
        base = AutoModelForCausalLM.from_config(shape, dtype=torch.bfloat16).eval()

    def conversations() -> list[Any]:
        """The tokenizer has a token for each character."""
        texts = (
            random.choices(string.ascii_letters, k=arguments.prompt_tokens - TEMPLATE_TOKENS)
            for _ in range(STEPS * arguments.groups)
        )
        return [[{"role": "user", "content": "".join(text)}] for text in texts]

    with tempfile.TemporaryDirectory() as folder:
        shape.save_pretrained(folder)
        make_tokenizer().save_pretrained(folder)
        steps = {"Riley": riley_step} | ({} if arguments.alone else {"TRL": trl_step, "TRL again": trl_step})
        contestants = {
            n: lambda _, s=step: measured(s, config, BaseSource(folder), base, conversations())
            for n, step in steps.items()
        }
        title = f"{arguments.groups} groups of {config.grpo.group_size} replies, on {device}"
        report(title, interleave(contestants, arguments.rounds), "Riley" if arguments.alone else "TRL")


if __name__ == "__main__":
    main()
