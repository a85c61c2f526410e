"""Changing the module's weights between requests."""

import asyncio
import hashlib
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from riley.checkpoint import decode_weights, weights_hash
from riley.config import ServeConfig
from riley.errors import RileyError, one_line
from riley.neurons import Neurons
from riley.serving.backend import Backend
from riley.serving.errors import ApiError

logger = logging.getLogger(__name__)


class WeightSwap:
    """Requests are counted here, and not in the engine, where a preempted one looks like one not yet begun."""

    def __init__(self, backend: Backend, neurons: Neurons, limits: ServeConfig) -> None:
        self.neurons = neurons
        self.sha256 = weights_hash(neurons.state_dict())
        # Set when replicas may hold different weights, until a swap succeeds.
        self.fault: ApiError | None = None
        self._backend = backend
        self._timeout = limits.swap_timeout
        self._max_waiting = limits.max_queue
        self._waiting = 0
        self._door = asyncio.Lock()
        self._running = 0
        self._idle = asyncio.Event()
        self._idle.set()

    @asynccontextmanager
    async def admitted(self) -> AsyncIterator[None]:
        if self._waiting >= self._max_waiting:
            raise ApiError(429, "too many requests are waiting for a weight swap; try again shortly")
        self._waiting += 1
        try:
            await self._door.acquire()
        finally:
            self._waiting -= 1
        self._door.release()
        if self.fault:
            raise self.fault
        self._running += 1
        self._idle.clear()
        try:
            yield
        finally:
            self._running -= 1
            if not self._running:
                self._idle.set()

    async def swap(self, data: bytes, sha256: str | None) -> str:
        if sha256 is not None and (received := hashlib.sha256(data).hexdigest()) != sha256.lower():
            raise ApiError(400, f"the body's SHA-256 is {received}, not the one given", "sha256")
        try:
            neurons = await asyncio.to_thread(lambda: Neurons.from_tensors(self.neurons.config, decode_weights(data)))
        except RileyError as error:
            raise ApiError(400, str(error)) from None
        async with self._door:
            try:
                await asyncio.wait_for(self._idle.wait(), self._timeout)
            except TimeoutError:
                raise ApiError(503, f"requests still ran after {self._timeout:g} s; the old weights serve on") from None
            try:
                await self._load(neurons)
            except Exception as error:
                await self._roll_back()
                raise self.fault or ApiError(503, f"{one_line(error)}; the old weights serve on") from error
            return self.sha256

    async def _load(self, neurons: Neurons) -> None:
        self.sha256 = await asyncio.wait_for(self._backend.load(neurons), self._timeout)
        self.neurons, self.fault = neurons, None

    async def _roll_back(self) -> None:
        try:
            await self._load(self.neurons)
        except Exception:
            logger.exception("could not restore the module's weights")
            self.fault = ApiError(503, "a weight swap failed and could not be undone; swap again, or restart")
