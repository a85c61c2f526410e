"""Continuous batching: rows join when there is room and leave when they finish."""

from collections import deque
from dataclasses import dataclass, field
from random import Random

import torch

from riley.engines.encoding import EncodedRequest
from riley.engines.protocol import FinishReason
from riley.engines.transformers.cache import RowCache
from riley.engines.transformers.sampler import sample
from riley.neurons import Neurons
from riley.prefix import Prefixes, Tokens, prefill, prefill_groups
from riley.steered import SteeredModel, Steering

# The logits of more rows cost memory and gain no speed.
MAX_ROWS = 256


@dataclass(eq=False)
class Row:
    request: EncodedRequest
    random: Random
    token_ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    finish_reason: FinishReason | None = None

    @property
    def reach(self) -> int:
        return len(self.request.prompt) + self.request.sampling.max_new_tokens

    def stop(self) -> None:
        """End the reply here. The batch drops the row at its next step."""
        self.finish_reason = self.finish_reason or "stop"


class Batch:
    """A row waits with the others of its prompt, is ready once that is prefilled, and then runs."""

    def __init__(self, model: SteeredModel, neurons: Neurons, stop_ids: frozenset[int], max_kv_tokens: int) -> None:
        self._model = model
        self.neurons = neurons
        self._stop_ids = stop_ids
        self._cache = RowCache(max_kv_tokens, model.device)
        self._prefixes: Prefixes | None = None
        self._waiting: dict[Tokens, list[Row]] = {}
        self._ready: deque[Row] = deque()
        self._running: list[Row] = []

    def add(self, request: EncodedRequest) -> Row:
        row = Row(request, Random(request.sampling.for_row(0).seed))  # Random would drop a seed's sign
        self._waiting.setdefault(request.prompt, []).append(row)
        return row

    @torch.inference_mode()
    def step(self) -> list[Row]:
        """Give every running row one more token, and return those rows: none when all have finished."""
        finished = {index for index, row in enumerate(self._running) if row.finish_reason}
        if finished:
            self._running = [self._running[index] for index in self._cache.remove(finished)]
        self._admit()
        if self._running:
            self._decode(self._running)
        return list(self._running)

    def _admit(self) -> None:
        while len(self._running) < MAX_ROWS and (self._ready or self._prefill_next()):
            joining: list[Row] = []
            reaches: list[int] = []
            while self._ready and len(self._running) + len(joining) < MAX_ROWS:
                if self._ready[0].finish_reason:
                    self._ready.popleft()
                elif self._cache.fits([*reaches, self._ready[0].reach]):
                    joining.append(self._ready.popleft())
                    reaches.append(joining[-1].reach)
                else:
                    break
            if joining:
                assert self._prefixes is not None
                self._cache.add(self._prefixes, [row.request.prompt for row in joining], reaches)
                self._running += joining
            if self._ready:
                return

    def _prefill_next(self) -> bool:
        self._prefixes = None
        while self._waiting and not self._ready:
            prompts = next(prefill_groups(self._waiting))
            self._ready.extend(row for p in prompts for row in self._waiting.pop(p) if not row.finish_reason)
        if self._ready:
            self._prefixes = prefill(self._model, (row.request.prompt for row in self._ready))
        return bool(self._ready)

    def _decode(self, rows: list[Row]) -> None:
        device = self._model.device
        inputs = torch.tensor([(row.token_ids or row.request.prompt)[-1] for row in rows], device=device)
        states = torch.tensor([row.request.state for row in rows], dtype=torch.float32, device=device)
        logits = self._model.logits(inputs, *self._cache.advance(), Steering(self.neurons, states)).float()
        tokens = sample(logits, [row.request.sampling for row in rows], [row.random for row in rows])
        logprobs = logits.log_softmax(dim=-1).gather(1, torch.tensor(tokens, device=device)[:, None])
        for row, token, logprob in zip(rows, tokens, logprobs[:, 0].tolist(), strict=True):
            row.token_ids.append(token)
            row.logprobs.append(logprob)
            if token in self._stop_ids:
                row.finish_reason = "stop"
            elif len(row.token_ids) == row.request.sampling.max_new_tokens:
                row.finish_reason = "length"
