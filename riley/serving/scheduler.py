"""One thread that runs the transformers engine's batch for every HTTP request."""

import asyncio
import logging
import queue
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field

from prometheus_client import CollectorRegistry, Counter, Gauge

from riley.engines.encoding import EncodedRequest
from riley.engines.protocol import FinishReason
from riley.engines.transformers import TransformersEngine
from riley.engines.transformers.batch import Batch, Row
from riley.serving.errors import ApiError

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Token:
    choice: int
    id: int
    logprob: float
    finish_reason: FinishReason | None


@dataclass(eq=False)
class Job:
    """One HTTP request's replies. Its queue gets their tokens, or the error that ended them."""

    requests: Sequence[EncodedRequest]
    tokens: asyncio.Queue[Token | ApiError] = field(default_factory=asyncio.Queue)
    stopped: set[int] = field(default_factory=set)  # choices that are no longer wanted


class Scheduler:
    def __init__(self, engine: TransformersEngine, max_queue: int) -> None:
        self._engine = engine
        self._max_queue = max_queue
        self._loop = asyncio.get_running_loop()
        self._arrivals: queue.SimpleQueue[Job] = queue.SimpleQueue()
        self._jobs: set[Job] = set()
        self._places = 0
        self._fault: ApiError | None = None
        self.metrics = CollectorRegistry()
        self._tokens = Counter("riley_generated_tokens", "Tokens generated.", registry=self.metrics)
        self._running = Gauge("riley_running_replies", "Replies in the batch.", registry=self.metrics)
        accepted = Gauge("riley_accepted_replies", "Replies running or waiting.", registry=self.metrics)
        accepted.set_function(lambda: self._places)
        threading.Thread(target=self._run, name="riley-batch", daemon=True).start()

    def check_alive(self) -> None:
        if self._fault:
            raise ApiError(self._fault.status, str(self._fault))

    @contextmanager
    def places(self, count: int) -> Iterator[None]:
        self.check_alive()
        if self._places + count > self._max_queue:
            raise ApiError(429, f"the queue is full ({self._max_queue} replies); try again shortly")
        self._places += count
        try:
            yield
        finally:
            self._places -= count

    @contextmanager
    def running(self, requests: Sequence[EncodedRequest]) -> Iterator[Job]:
        """Leaving the block cancels whatever has not finished."""
        job = Job(requests)
        with self.places(len(requests)):
            self._jobs.add(job)
            self._arrivals.put(job)
            try:
                yield job
            finally:
                job.stopped.update(range(len(requests)))
                self._jobs.discard(job)

    def _run(self) -> None:
        try:
            while True:
                self._run_batch(self._arrivals.get())
        except Exception:
            logger.exception("the engine has stopped")
            self._loop.call_soon_threadsafe(self._fail)

    def _run_batch(self, first: Job) -> None:
        """Run until idle, when the batch goes and frees its cache."""
        batch: Batch | None = None
        owners: dict[Row, tuple[Job, int]] = {}
        arrivals = [first]
        while arrivals or owners:
            # Weights change only when no job is wanted any more, so nothing in the old batch is lost.
            if batch is None or batch.neurons is not self._engine.neurons:
                batch, owners = self._engine.new_batch(), {}
            for job in arrivals:
                owners.update({batch.add(request): (job, choice) for choice, request in enumerate(job.requests)})
            for row, (job, choice) in owners.items():
                if choice in job.stopped:
                    row.stop()
            rows = batch.step()
            tokens = [
                (owners[row][0], Token(owners[row][1], row.token_ids[-1], row.logprobs[-1], row.finish_reason))
                for row in rows
            ]
            self._loop.call_soon_threadsafe(_deliver, tokens)
            self._tokens.inc(len(rows))
            owners = {row: owner for row, owner in owners.items() if not row.finish_reason}
            self._running.set(sum(not row.finish_reason for row in rows))
            arrivals = [self._arrivals.get() for _ in range(self._arrivals.qsize())]

    def _fail(self) -> None:
        self._fault = ApiError(503, "the engine has stopped; see the server's log")
        for job in self._jobs:
            job.tokens.put_nowait(self._fault)


def _deliver(tokens: list[tuple[Job, Token]]) -> None:
    for job, token in tokens:
        job.tokens.put_nowait(token)
