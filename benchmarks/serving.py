"""256 concurrent chats, each under its own state, against plain vLLM with no steering. Needs vLLM."""

import argparse
import asyncio
import json
import random
import statistics
import sys
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import aiohttp

from benchmarks.timing import interleave, report
from riley.checkpoint import find_module, read_config
from riley.config import ModuleConfig
from riley.data.corpus import load_corpus
from riley.engines.vllm.launch import ENVIRONMENT, ONE_MACHINE
from tests.servers import NAME, running, serving

REQUESTS, REPLY_TOKENS = 256, 48


def bodies(config: ModuleConfig, number: int, steered: bool) -> list[dict[str, Any]]:
    rng = random.Random(number)
    chosen = []
    for dialogue in rng.sample(load_corpus(None, config.dials), REQUESTS):
        state = {dial.name: rng.uniform(0.1, 1) for dial in rng.sample(config.dials, 2)}
        body = {"model": NAME, "messages": dialogue.messages, "max_tokens": REPLY_TOKENS, "ignore_eos": True}
        # Greedy, since sorting for top-p would add a cost that both share. The salt empties the cache each round.
        body |= {"temperature": 0, "cache_salt": str(number), "stream": True, "stream_options": {"include_usage": True}}
        chosen.append({**body, "emotion": state} if steered else body)
    return chosen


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


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other flags go to every server.")
    parser.add_argument("--module", default="smollm2-135m")
    parser.add_argument("--rounds", type=int, default=9)
    arguments, flags = parser.parse_known_args()
    config = read_config(find_module(arguments.module))
    flags = ["--host", "127.0.0.1", "--max-num-seqs", str(REQUESTS), "--max-model-len", "1024", *flags]
    stock = [sys.executable, "-m", "vllm.entrypoints.cli.main", "serve", config.base_model, "--served-model-name", NAME]

    def measure(url: str, steered: bool, number: int) -> dict[str, float]:
        return asyncio.run(load(url, bodies(config, number, steered)))

    with ExitStack() as stack:

        def logs() -> Path:
            return Path(stack.enter_context(tempfile.TemporaryDirectory()))

        servers = {
            name: stack.enter_context(running(logs(), [*stock, *flags], ENVIRONMENT | ONE_MACHINE))
            for name in ("plain vLLM", "plain vLLM (control)")
        }
        servers["Riley"] = stack.enter_context(serving(logs(), arguments.module, "--engine", "vllm", *flags))
        contestants = {name: partial(measure, server.url, name == "Riley") for name, server in servers.items()}
        report(
            f"{REQUESTS} states, {REPLY_TOKENS} tokens each", interleave(contestants, arguments.rounds), "plain vLLM"
        )


if __name__ == "__main__":
    main()
