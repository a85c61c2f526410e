"""SFT on the bundled corpus, beside TRL's SFTTrainer with a LoRA of equal size. Both take the same updates."""

import argparse
import tempfile
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from random import Random
from typing import Any

from datasets import Dataset
from transformers import PrinterCallback
from trl import SFTConfig, SFTTrainer

from benchmarks.peers import Stopwatch, blank_module, equal_lora, for_training, measured, tuned
from benchmarks.timing import interleave, report
from riley.base.loading import BaseSource, pick_device, stage_dtype
from riley.config import RunConfig, load_config
from riley.data.corpus import load_corpus
from riley.neurons import Neurons
from riley.prompts import ChatFormat
from riley.steered import SteeredModel
from riley.training.examples import Example, encode_examples, singles
from riley.training.sft_trainer import SharedPromptTrainer
from riley.training.trainable import Trainable


def riley(config: RunConfig, source: BaseSource, base: Any, examples: Sequence[Example], folder: Path) -> Stopwatch:
    model = Trainable(SteeredModel(base), Neurons.untrained(blank_module(config, source), seed=0).to(base.device))
    trainer = SharedPromptTrainer(model, source.tokenizer(), examples, [], config, config.sft.stage1, folder)
    trainer.run(stopwatch := Stopwatch(), None)
    return stopwatch


def trl(config: RunConfig, source: BaseSource, base: Any, examples: Sequence[Example], folder: Path) -> Stopwatch:
    """In the order of their length, which pads the least."""
    replies = sorted((reply for example in examples for reply in example), key=lambda r: len(r.prompt) + len(r.tokens))
    size = len(replies) * config.sft.batch_size // len(examples)
    batches = [replies[start : start + size] for start in range(0, len(replies), size)]
    batches.insert(0, batches.pop(len(batches) // 2))  # the step that is not timed is a typical one
    rows = [
        {"input_ids": [*r.prompt, *r.tokens], "completion_mask": [0] * len(r.prompt) + [1] * len(r.tokens)}
        for batch in batches
        for r in batch
    ]
    arguments = SFTConfig(
        folder,
        num_train_epochs=1,
        per_device_train_batch_size=size,
        train_sampling_strategy="sequential",
        completion_only_loss=True,
        **tuned(base),
    )
    lora, stopwatch = equal_lora(blank_module(config, source), base.config), Stopwatch()
    trainer = SFTTrainer(
        for_training(base),
        arguments,
        None,
        Dataset.from_list(rows),
        None,
        source.tokenizer(),
        peft_config=lora,
        callbacks=[stopwatch],
    )
    trainer.remove_callback(PrinterCallback)
    trainer.train()
    return stopwatch


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--config", default="smollm2-135m")
    parser.add_argument("--conversations", type=int, default=32, help="drawn afresh each round; 1520 is an epoch")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    config, device = load_config(arguments.config, {"sft.save_steps": 10**9}), pick_device()
    source = BaseSource(config.base).pinned()
    base = source.model(device, stage_dtype(config.dtype, device))
    chat = ChatFormat.for_model(base, source.tokenizer(), config.chat_template_kwargs)
    corpus = [dialogue for dialogue in load_corpus(None, config.dials) if dialogue.split == "train"]

    def run(train: Any, number: int) -> dict[str, float]:
        examples = encode_examples(Random(number).sample(corpus, arguments.conversations), singles, chat, config.dials)
        with tempfile.TemporaryDirectory() as folder:
            seconds = train(config, source, base, examples, Path(folder)).seconds()
        return {"conversations/minute": 60 * (len(examples) - config.sft.batch_size) / seconds}

    contestants = {n: partial(measured, run, t) for n, t in {"Riley": riley, "TRL": trl, "TRL again": trl}.items()}
    report(f"stage 1 on {arguments.conversations} conversations", interleave(contestants, arguments.rounds), "TRL")


if __name__ == "__main__":
    main()
