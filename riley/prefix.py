"""The shared prompt: run it once, unsteered and without gradients, then score any replies after it."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import takewhile
from operator import eq
from typing import TypeAlias, TypeVar

import torch
from torch import Tensor
from torch.nn.functional import cross_entropy

from riley.attention import KeyValues, PackedLayout
from riley.neurons import Neurons
from riley.prompts import first_steered_position
from riley.steered import SteeredModel, Steering

Tokens: TypeAlias = tuple[int, ...]
T = TypeVar("T")

# Enough to keep the matrix products efficient; more only costs memory.
TOKENS_PER_PASS = 4096
# A long prompt goes in pieces, so that its attention mask grows with its length and not with the square.
QUERIES_PER_PIECE = 1024
# Even a prompt that adds one token has a whole path to keep.
MIN_TOKENS_PER_PROMPT = 16


@dataclass(frozen=True)
class Prefixes:
    """Keys and values before each prompt's first steered position. They hold for any state and any module."""

    key_values: KeyValues
    paths: dict[Tokens, list[int]]
    slot_count: int


@dataclass(frozen=True)
class SteeredReply:
    prompt: Tokens
    state: Sequence[float]
    tokens: Sequence[int]


@torch.no_grad()
def prefill(model: SteeredModel, prompts: Iterable[Tokens]) -> Prefixes:
    """Run the prompts. A beginning that several share, such as a persona, is run once."""
    slots: dict[tuple[int, int], int] = {}
    paths: dict[Tokens, list[int]] = {}
    pieces: list[tuple[list[int], int]] = []  # a path, and how many of its last slots are new
    for prompt in dict.fromkeys(prompts):
        path, before, slot = [], len(slots), -1
        unsteered = first_steered_position(len(prompt))
        # A one-token prompt has no prefix, but a pass must not be empty.
        for token in prompt[: max(unsteered, 1)]:
            slot = slots.setdefault((slot, token), len(slots))
            path.append(slot)
        paths[prompt] = path[:unsteered]
        for start in range(len(path) - (len(slots) - before), len(path), QUERIES_PER_PIECE):
            pieces.append((path[: start + QUERIES_PER_PIECE], min(QUERIES_PER_PIECE, len(path) - start)))

    tokens = torch.tensor([token for _, token in slots], device=model.device)
    key_values: KeyValues = {}
    for part in passes(pieces, lambda piece: len(piece[0])):
        counts = [count for _, count in part]
        layout = PackedLayout([path for path, _ in part], counts, model.device, key_values, extend=True)
        model.read(tokens[: sum(counts)], layout.positions_T, layout)
        tokens = tokens[sum(counts) :]
    return Prefixes(key_values, paths, len(slots))


def prefill_groups(prompts: Iterable[Tokens]) -> Iterator[list[Tokens]]:
    """Runs of prompts to prefill together. After its first prompt, a run adds a pass's worth of new tokens."""
    run: list[Tokens] = []
    new_tokens = 0
    for prompt in prompts:
        if run:
            shared = sum(1 for _ in takewhile(bool, map(eq, run[-1], prompt)))
            new_tokens += max(len(prompt) - shared, MIN_TOKENS_PER_PROMPT)
        if new_tokens > TOKENS_PER_PASS:
            yield run
            run, new_tokens = [], 0
        run.append(prompt)
    if run:
        yield run


def reply_logprobs(
    model: SteeredModel, neurons: Neurons | None, prefixes: Prefixes, replies: Sequence[SteeredReply]
) -> Tensor:
    """The log-probability of every reply token, end to end. With no neurons, it is the base model's."""
    return token_logprobs(reply_logits(model, neurons, prefixes, replies), replies)


def reply_logits(
    model: SteeredModel, neurons: Neurons | None, prefixes: Prefixes, replies: Sequence[SteeredReply]
) -> Tensor:
    inputs: list[int] = []
    paths = []
    for reply in replies:
        start = prefixes.slot_count + len(inputs)
        paths.append([*prefixes.paths[reply.prompt], *range(start, start + len(reply.tokens))])
        inputs += [reply.prompt[-1], *reply.tokens[:-1]]
    layout = PackedLayout(paths, [len(reply.tokens) for reply in replies], model.device, prefixes.key_values)
    steering = None
    if neurons is not None:
        states = [reply.state for reply in replies for _ in reply.tokens]
        steering = Steering(neurons, torch.tensor(states, dtype=torch.float32, device=model.device))
    return model.logits(torch.tensor(inputs, device=model.device), layout.positions_T, layout, steering)


def token_logprobs(logits_TV: Tensor, replies: Sequence[SteeredReply], temperature: float = 1) -> Tensor:
    targets = torch.tensor([token for reply in replies for token in reply.tokens], device=logits_TV.device)
    tempered_TV = logits_TV.float() if temperature == 1 else logits_TV.float() / temperature
    return -cross_entropy(tempered_TV, targets, reduction="none")


def score_replies(model: SteeredModel, neurons: Neurons | None, replies: Sequence[SteeredReply]) -> list[Tensor]:
    """Any number of replies' log-probabilities, in bounded memory and without gradients."""
    by_prompt: dict[Tokens, list[int]] = {}
    for index, reply in enumerate(replies):
        by_prompt.setdefault(reply.prompt, []).append(index)
    scores: dict[int, Tensor] = {}
    for prompts in prefill_groups(sorted(by_prompt, key=neighbourly)):
        prefixes = prefill(model, prompts)
        indices = [index for prompt in prompts for index in by_prompt[prompt]]
        for part in passes(indices, lambda index: len(replies[index].prompt) + len(replies[index].tokens)):
            with torch.no_grad():
                logprobs = reply_logprobs(model, neurons, prefixes, [replies[index] for index in part])
            scores.update(zip(part, logprobs.cpu().split([len(replies[i].tokens) for i in part]), strict=True))
    return [scores[index] for index in range(len(replies))]


def neighbourly(prompt: Tokens) -> tuple[int, Tokens]:
    """A sort key that brings together prompts of like length, which pad little, and like beginnings."""
    return len(prompt).bit_length(), prompt


def passes(items: Iterable[T], length: Callable[[T], int], tokens: int | None = None) -> Iterator[list[T]]:
    """Runs of items that fit one pass when padded to their longest. A longer item gets a pass of its own."""
    run: list[T] = []
    longest = 0
    for item in items:
        if run and (len(run) + 1) * max(longest, length(item)) > (tokens or TOKENS_PER_PASS):
            yield run
            run, longest = [], 0
        run.append(item)
        longest = max(longest, length(item))
    if run:
        yield run
