"""Extracting a vector at the module's layers, beside repeng and steering-vectors, from the same stories."""

import argparse
from collections.abc import Callable
from random import Random

import numpy as np
import torch

from benchmarks.timing import Contestant, interleave, report, tokens_per_second
from riley.checkpoint import find_module, read_config
from riley.vectors import Subject, bundled_stories, extract

PEER_BATCH = 16


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", default="smollm2-135m")
    parser.add_argument("--dtype", default="bfloat16")
    parser.add_argument("--pairs", type=int, default=32)
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    np.float_ = np.float64  # repeng names it, and NumPy 2 does not
    from repeng import ControlVector, DatasetEntry
    from steering_vectors import train_steering_vector

    config = read_config(find_module(arguments.module))
    layers = [layer.number for layer in config.layers]
    subject = Subject.load(config.base_model, config.base_revision, dtype=arguments.dtype)
    base, tokenizer = subject.source.model(subject.model.device, subject.model.dtype), subject.source.tokenizer()
    texts = [text for own in bundled_stories().values() for text in own]

    def timed(work: Callable[[list[tuple[str, str]]], object]) -> Contestant:
        def run(number: int) -> int:
            # In the order of their length, which pads the least.
            drawn = sorted(Random(number).sample(texts, 2 * arguments.pairs), key=len)
            work(list(zip(drawn[::2], drawn[1::2], strict=True)))
            return sum(map(len, tokenizer(drawn)["input_ids"]))

        return tokens_per_second(run)

    def ours(pairs: list[tuple[str, str]]) -> None:
        extract(subject, dict(zip("+-", map(list, zip(*pairs, strict=True)), strict=True)), layers)

    def repeng(pairs: list[tuple[str, str]]) -> None:
        entries = [DatasetEntry(*pair) for pair in pairs]
        ControlVector.train(base, tokenizer, entries, hidden_layers=[n - 1 for n in layers], batch_size=PEER_BATCH)

    def steering_vectors(pairs: list[tuple[str, str]]) -> None:
        with torch.no_grad():
            train_steering_vector(base, tokenizer, pairs, layers=[n - 1 for n in layers], batch_size=PEER_BATCH)

    works = {"repeng": repeng, "repeng (control)": repeng, "steering-vectors": steering_vectors, "Riley": ours}
    figures = interleave({name: timed(work) for name, work in works.items()}, arguments.rounds)
    for peer in ("repeng", "steering-vectors"):
        report(f"{2 * arguments.pairs} stories at {len(layers)} layers, against {peer}", figures, peer)


if __name__ == "__main__":
    main()
