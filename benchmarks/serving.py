"""`riley serve` on vLLM, against plain vLLM and against multi-LoRA. Needs vLLM."""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp
import torch
from peft import get_peft_model

from benchmarks.generation import long_conversation
from benchmarks.peers import equal_lora
from benchmarks.timing import interleave, peak_memory, report
from riley.base.loading import BaseSource
from riley.checkpoint import find_module, read_config
from riley.config import ModuleConfig
from riley.data.corpus import load_corpus
from riley.engines.vllm.launch import ENVIRONMENT, ONE_MACHINE
from riley.evaluation.methods.prompting import Prompted
from riley.messages import Message
from riley.prompts import ChatFormat
from riley.state import State
from tests.servers import NAME, Server, running, serving

REQUESTS, REPLY_TOKENS = 256, 48
# Takes a row's number, its messages and its state, and gives the fields with which a contestant asks for that.
Asking = Callable[[int, list[Message], State], dict[str, Any]]
Load = Callable[[int], list[tuple[list[Message], State]]]


def bodies(rows: list[tuple[list[Message], State]], asking: Asking, salt: str) -> list[dict[str, Any]]:
    # Greedy, since sorting for top-p would add a cost that all share. The salt empties the cache each round.
    common = {"model": NAME, "max_tokens": REPLY_TOKENS, "ignore_eos": True, "temperature": 0, "cache_salt": salt}
    common |= {"stream": True, "stream_options": {"include_usage": True}}
    return [
        common | {"messages": messages} | asking(row, messages, state) for row, (messages, state) in enumerate(rows)
    ]


async def load(url: str, requests: list[dict[str, Any]]) -> dict[str, float]:
    async def one(session: aiohttp.ClientSession, body: dict[str, Any]) -> tuple[float, int]:
        async with session.post(f"{url}/v1/chat/completions", json=body, raise_for_status=True) as response:
            await response.content.readline()
            first = time.perf_counter() - start
            events = (await response.read()).split(b"data: ")
        return first, json.loads(events[-2])["usage"]["completion_tokens"]

    timeout, connector = aiohttp.ClientTimeout(total=1800), aiohttp.TCPConnector(limit=0)
    async with aiohttp.ClientSession(timeout=timeout, connector=connector) as session:
        start = time.perf_counter()
        firsts, tokens = zip(*await asyncio.gather(*(one(session, body) for body in requests)), strict=True)
        return {"tokens/s": sum(tokens) / (time.perf_counter() - start), "first token, s": statistics.median(firsts)}


def race(title: str, rows: Load, entries: dict[str, tuple[Server, Asking]], rounds: int) -> None:
    """The first entry is the peer, and is also run against itself."""

    def measure(name: str, server: Server, asking: Asking, number: int) -> dict[str, float]:
        requests = bodies(rows(number), asking, f"{title} {name} {number}")
        with peak_memory(server.process.pid) as memory:
            figures = asyncio.run(load(server.url, requests))
        return figures | memory

    peer = next(iter(entries))
    entries = {f"{peer} (control)": entries[peer], **entries}
    figures = interleave({name: partial(measure, name, *entry) for name, entry in entries.items()}, rounds)
    for name in entries.keys() - {"Riley", f"{peer} (control)"}:
        report(f"{title}, against {name}", figures, name)


def lora_flags(config: ModuleConfig, folder: Path) -> list[str]:
    """An adapter for each state, all resident, as large as the module. Only their projections are wrapped."""
    base = BaseSource.of(config).model(torch.device("cpu"), torch.bfloat16)
    lora = equal_lora(config, base.config)
    lora.init_lora_weights = False
    get_peft_model(base, lora).save_pretrained(folder, save_embedding_layers=False)
    sizes = ["--max-loras", str(REQUESTS), "--max-lora-rank", str(max(8, 1 << (lora.r - 1).bit_length()))]
    adapters = (f"state-{row}={folder}" for row in range(REQUESTS))
    return ["--enable-lora", *sizes, "--lora-target-modules", "qkv_proj", "--lora-modules", *adapters]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every server.")
    parser.add_argument("--module", default="smollm2-135m")
    parser.add_argument("--rounds", type=int, default=5)
    arguments, flags = parser.parse_known_args()
    config = read_config(find_module(arguments.module))
    corpus, source = load_corpus(None, config.dials), BaseSource.of(config)
    chat = ChatFormat(source.tokenizer(), config.chat_template_kwargs, 2048, source.config().vocab_size, None)
    flags = ["--host", "127.0.0.1", "--max-num-seqs", str(REQUESTS), "--max-model-len", "1280", *flags]
    stock = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", config.base_model, "--served-model-name", NAME]

    def many(number: int) -> list[tuple[list[Message], State]]:
        rng = random.Random(number)
        dialogues = rng.sample(corpus, REQUESTS)
        return [
            (d.messages, {dial.name: rng.uniform(0.1, 1) for dial in rng.sample(config.dials, 2)}) for d in dialogues
        ]

    def fan_out(number: int) -> list[tuple[list[Message], State]]:
        return [(long_conversation(corpus, chat, number), {dial.name: 1.0}) for dial in config.dials]

    def prompted(last: bool) -> Asking:
        return lambda row, messages, state: {"messages": Prompted(config.dials, last)(messages, state)[0]}

    with ExitStack() as stack:

        def folder() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        plain, with_lora = (
            stack.enter_context(running(folder(), [*stock, *flags, *more], ENVIRONMENT | ONE_MACHINE))
            for more in ([], lora_flags(config, folder()))
        )
        ours = stack.enter_context(serving(folder(), arguments.module, "--engine", "vllm", *flags))
        both: dict[str, tuple[Server, Asking]] = {
            "multi-LoRA": (with_lora, lambda row, messages, state: {"model": f"state-{row}"}),
            "Riley": (ours, lambda row, messages, state: {"emotion": state}),
        }
        prompts = {"system prompts": (plain, prompted(False)), "prompts placed last": (plain, prompted(True))}
        race("one 1,000-token conversation under each dial", fan_out, prompts | both, arguments.rounds)
        race(f"{REQUESTS} states", many, {"plain vLLM": (plain, lambda *_: {})} | both, arguments.rounds)


if __name__ == "__main__":
    main()
