"""`Riley.generate` against transformers' `generate`, which does not steer."""

import argparse
import copy
import dataclasses
import random
from collections.abc import Callable, Sequence
from typing import Any

import torch

from benchmarks.timing import interleave, report, tokens_per_second
from riley import Riley
from riley.base.loading import BaseSource
from riley.config import Sampling
from riley.data.corpus import Dialogue, load_corpus
from riley.engines.protocol import Request
from riley.engines.transformers import TransformersEngine
from riley.messages import Message
from riley.prompts import ChatFormat

PEER = "transformers"
Conversations = Callable[[int], list[list[Message]]]


class _NeverStops(ChatFormat):
    stop_ids = frozenset[int]()


def long_conversation(corpus: Sequence[Dialogue], chat: ChatFormat, seed: int) -> list[Message]:
    """Turns from the corpus, up to about 1,000 tokens."""
    messages: list[Message] = []
    for dialogue in random.Random(seed).sample(corpus, 100):
        messages.append(dialogue.messages[-1])
        if len(chat.encode_prompt(messages, 1)) >= 975:
            break
        messages.append({"role": "assistant", "content": dialogue.replies[0].text})
    return messages


def race(
    title: str,
    engine: TransformersEngine,
    base: Any,
    conversations: Conversations,
    fixed_length: int | None,
    rounds: int,
) -> None:
    sampling = Sampling(max_new_tokens=fixed_length or 128)
    dials, tokenizer = engine.config.dials, copy.deepcopy(engine.chat.tokenizer)
    tokenizer.padding_side = "left"
    if fixed_length:
        engine = TransformersEngine(engine.model, engine.neurons, _NeverStops(**_fields(engine.chat)))

    def ours(number: int) -> int:
        requests = [
            # At natural length the dials are only just on, or their shorter replies would win the race.
            Request(messages, {dials[row % len(dials)].name: 1 if fixed_length else 1e-3}, sampling)
            for row, messages in enumerate(conversations(number))
        ]
        return sum(len(reply.token_ids) for reply in engine.generate(requests))

    def theirs(number: int) -> int:
        inputs = tokenizer.apply_chat_template(
            conversations(number), add_generation_prompt=True, padding=True, return_tensors="pt", return_dict=True
        ).to(base.device)
        replies = base.generate(
            **inputs,
            do_sample=True,
            temperature=sampling.temperature,
            top_p=sampling.top_p,
            max_new_tokens=sampling.max_new_tokens,
            min_new_tokens=fixed_length,
        )[:, inputs["input_ids"].shape[1] :]
        stops = torch.isin(replies, torch.tensor(list(engine.chat.stop_ids), device=base.device, dtype=torch.long))
        return int((stops.cumsum(dim=1) - stops.long() == 0).sum())

    runs = {PEER: theirs, f"{PEER} (control)": theirs, "Riley": ours}
    report(title, interleave({name: tokens_per_second(run) for name, run in runs.items()}, rounds), PEER)


def _fields(chat: ChatFormat) -> dict[str, Any]:
    return {field.name: getattr(chat, field.name) for field in dataclasses.fields(chat)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--module", default="smollm2-135m")
    parser.add_argument("--dtype")
    parser.add_argument("--rounds", type=int, default=3)
    arguments = parser.parse_args()
    engine = Riley.from_pretrained(arguments.module, dtype=arguments.dtype).engine
    base = BaseSource.of(engine.config).model(engine.model.device, engine.model.dtype)
    corpus = load_corpus(None, engine.config.dials)

    def fan_out(number: int) -> list[list[Message]]:
        return [long_conversation(corpus, engine.chat, number)] * 8

    def different(number: int) -> list[list[Message]]:
        return [dialogue.messages for dialogue in random.Random(number).sample(corpus, 64)]

    race("one 1,000-token conversation under 8 states, 48 tokens", engine, base, fan_out, 48, arguments.rounds)
    race("64 different prompts, natural length up to 128 tokens", engine, base, different, None, arguments.rounds)


if __name__ == "__main__":
    main()
