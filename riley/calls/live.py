"""Calls to a running endpoint, several at once."""

import os
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor

import openai

from riley.calls.caller import Caller, Failed, Question
from riley.calls.ledger import LimitReached
from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.endpoint import client, describe
from riley.errors import RileyError
from riley.progress import bar
from riley.store import Store

# A wrong key, a forbidden model or a wrong address: no later call would do better.
FATAL_STATUSES = (401, 403, 404)
MAX_FAILURES_IN_A_ROW = 25


class LiveCaller(Caller):
    def __init__(self, name: str, endpoint: EndpointConfig, budget: BudgetConfig, store: Store) -> None:
        super().__init__(name, endpoint, budget, store)
        self._client = client(self.url, os.environ.get(endpoint.key_variable, "").strip()).with_options(
            timeout=endpoint.timeout, max_retries=endpoint.retries
        )
        self._settled = threading.Condition()
        self._in_flight = 0
        self._failures_in_a_row = 0
        self._stop: BaseException | None = None

    def close(self) -> None:
        self._client.close()

    def _fetch(self, bodies: Iterable[tuple[str, Question]], parse: Callable[[str], object]) -> list[str]:
        self._stop, self._failures_in_a_row = None, 0
        pool = ThreadPoolExecutor(self._endpoint.concurrency)
        calls: list[Future[str | None]] = []
        try:
            for key, body in bodies:
                if self._stop:
                    raise self._stop
                calls.append(pool.submit(self._answer, key, body, parse))
            causes = []
            with bar(self.name, total=len(calls)) as progress:
                for call in calls:
                    causes.append(call.result())
                    progress.update()
            return [cause for cause in causes if cause]
        finally:
            # Calls under way are paid for, so their answers are waited for and kept.
            pool.shutdown(cancel_futures=True)

    def _answer(self, key: str, body: Question, parse: Callable[[str], object]) -> str | None:
        call = uuid.uuid4().hex
        try:
            self._hold(call, body)
            try:
                self._keep(key, call, self._post(call, body), parse)
            finally:
                with self._settled:
                    self._in_flight -= 1
                    self._settled.notify_all()
        except Failed as failure:
            self._failures_in_a_row += 1
            if self._failures_in_a_row >= MAX_FAILURES_IN_A_ROW:
                self._stop = TooManyFailures(f"{self.name}: {MAX_FAILURES_IN_A_ROW} calls in a row failed: {failure}")
                raise self._stop from None
            return str(failure)
        except RileyError as error:
            self._stop = error
            raise
        self._failures_in_a_row = 0
        return None

    def _hold(self, call: str, body: Question) -> None:
        with self._settled:
            while not self._stop:
                try:
                    self._ledger.hold(call, body)
                except LimitReached:
                    if not self._in_flight:
                        raise
                    self._settled.wait()  # a call under way will cost less than it holds
                else:
                    self._in_flight += 1
                    return
            raise self._stop

    def _post(self, call: str, body: Question) -> object:
        try:
            return self._client.post("/chat/completions", cast_to=object, body=body)
        except openai.APIError as error:
            if not _may_be_billed(error):
                self._ledger.settle(call, 0, 0)
            if isinstance(error, openai.APIStatusError) and error.status_code in FATAL_STATUSES:
                raise RileyError(f"{self.name}: {describe(self._client, error)}") from None
            raise Failed(describe(self._client, error)) from None
        except ValueError:
            raise Failed("the endpoint's response is not JSON") from None


class TooManyFailures(RileyError):
    """The endpoint seems to be down, or unfit for the job."""


def _may_be_billed(error: openai.APIError) -> bool:
    never_sent = type(error.__cause__).__name__ in ("ConnectError", "ConnectTimeout", "UnsupportedProtocol")
    return not (never_sent or isinstance(error, openai.APIStatusError))
