"""Calls to a running endpoint, several at once."""

import json
import os
import threading
import uuid
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

import openai

from riley.calls.caller import Caller, Failed, Question, endpoint_url
from riley.calls.ledger import Ledger, LimitReached
from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.endpoint import client, describe, is_rejection
from riley.errors import RileyError, located
from riley.progress import bar
from riley.store import Store

# A wrong key, a forbidden model or a wrong address: no later call would do better.
FATAL_STATUSES = (401, 403, 404)
NEVER_SENT = ("ConnectError", "ConnectTimeout", "PoolTimeout")
MAX_FAILURES_IN_A_ROW = 25


class _Unavailable(Failed):
    """The fault is the endpoint's, and not this question's."""


class _OverLimit(LimitReached, openai.OpenAIError):
    """The client lets its own kind of error through, and would retry after any other."""


class _MeteredHttp(openai.DefaultHttpxClient):
    """Charges for every attempt, since one that timed out may be billed as well as its retry."""

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self._ledger = ledger
        self._settled = threading.Condition()
        self._in_flight = 0

    def send(self, request: Any, **options: Any) -> Any:
        call = uuid.uuid4().hex
        self._hold(call, request.content)
        try:
            response = super().send(request, **options)
            if response.is_success:
                self._ledger.settle(call, response.read())
            else:
                self._ledger.refund(call)
            return response
        except Exception as error:
            if type(error).__name__ in NEVER_SENT:
                self._ledger.refund(call)
            raise
        finally:
            with self._settled:
                self._in_flight -= 1
                self._settled.notify_all()

    def _hold(self, call: str, body: bytes) -> None:
        with self._settled:
            while True:
                try:
                    self._ledger.hold(call, body)
                    break
                except LimitReached as error:
                    if not self._in_flight:
                        raise _OverLimit(str(error)) from None
                    self._settled.wait()  # a call under way will cost less than it holds
            self._in_flight += 1


def metered_client(endpoint: EndpointConfig, ledger: Ledger) -> openai.OpenAI:
    key, http = os.environ.get(endpoint.key_variable, "").strip(), _MeteredHttp(ledger)
    return client(endpoint_url(endpoint), key, timeout=endpoint.timeout, max_retries=endpoint.retries, http_client=http)


class LiveCaller(Caller):
    def __init__(self, name: str, endpoint: EndpointConfig, budget: BudgetConfig, store: Store) -> None:
        super().__init__(name, endpoint, budget, store)
        with located(name):
            self._client = metered_client(endpoint, self._ledger)
        self._failures_in_a_row = 0
        self._stop: RileyError | None = None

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
        if self._stop:
            raise self._stop
        try:
            self._keep(key, self._post(body), parse)
        except Failed as failure:
            # Once some answers are good, a bad one says nothing of the endpoint. A rerun asks only for those.
            self._failures_in_a_row += isinstance(failure, _Unavailable) or not self._has_answers
            if self._failures_in_a_row < MAX_FAILURES_IN_A_ROW:
                return str(failure)
            self._stop = RileyError(f"{self.name}: {MAX_FAILURES_IN_A_ROW} calls in a row failed: {failure}")
            raise self._stop from None
        except RileyError as error:
            self._stop = error
            raise
        self._failures_in_a_row = 0
        return None

    def _post(self, body: Question) -> object:
        try:
            return self._client.post("/chat/completions", cast_to=object, body=body)
        except openai.APIError as error:
            if isinstance(error, openai.APIStatusError) and error.status_code in FATAL_STATUSES:
                raise RileyError(f"{self.name}: {describe(self._client, error)}") from None
            raise (Failed if is_rejection(error) else _Unavailable)(describe(self._client, error)) from None
        except json.JSONDecodeError:
            raise _Unavailable("the endpoint's response is not JSON") from None
