"""Questions as OpenAI Batch files, and their answers read back."""

import itertools
import json
from collections.abc import Callable, Iterable
from functools import cached_property
from typing import Any

from riley.calls.caller import Caller, Failed, Question
from riley.calls.ledger import LimitReached
from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.data.files import read_rows
from riley.errors import RileyError
from riley.store import Store, atomic_write, bytes_hash, json_line

REQUESTS, ANSWERED = "requests-", "answered"
ROUTE = "/v1/chat/completions"
# The Batch API's limits on one file.
MAX_REQUESTS = 50_000
MAX_BYTES = 200 * 10**6


class AwaitingAnswers(RileyError):
    """Requests are written, and the job can carry on once their answers are beside them."""


class BatchCaller(Caller):
    """Riley writes requests-*.jsonl into the folder, and reads any other .jsonl file there as Batch output."""

    def __init__(self, name: str, endpoint: EndpointConfig, budget: BudgetConfig, store: Store) -> None:
        super().__init__(name, endpoint, budget, store)
        assert endpoint.batch is not None
        self._folder = endpoint.batch
        self._wanted: dict[str, Question] = {}  # under their custom ids
        self._is_waiting = False

    @cached_property
    def _responses(self) -> dict[str, Any]:
        outputs = [path for path in sorted(self._folder.glob("*.jsonl")) if not path.name.startswith(REQUESTS)]
        rows = (row for path in outputs if path.stat().st_size for row in read_rows(path, needs=("response", "error")))
        return {str(row.fields.get("custom_id")): row.fields.get("response") for row in rows}

    def _fetch(self, bodies: Iterable[tuple[str, Question]], parse: Callable[[str], object]) -> list[str]:
        """A question whose answer failed is asked again, but the job does not wait for that."""
        failures: list[str] = []
        unasked = False
        for key, body in bodies:
            call, failure = key, None
            for attempt in itertools.count(2):
                if call not in self._responses:
                    self._wanted[call] = body
                    failures += [failure] if failure else []
                    unasked |= failure is None
                    break
                if (failure := self._read(key, call, parse)) is None:
                    break
                call = f"{key}-{attempt}"
        if unasked:
            self._is_waiting = True
            raise AwaitingAnswers(
                f"{self.name}: requests await their answers. Submit {self._folder / REQUESTS}*.jsonl as a Batch, "
                "save its output as a .jsonl file in that folder, and run this again"
            )
        return failures

    def _read(self, key: str, call: str, parse: Callable[[str], object]) -> str | None:
        response = self._responses[call]
        if not isinstance(response, dict) or response.get("status_code") != 200:
            self._ledger.refund(call)
            return "the Batch reports an error"
        self._ledger.settle(call, json.dumps(response.get("body")))
        try:
            self._keep(key, response.get("body"), parse)
        except Failed as failure:
            return str(failure)
        return None

    def close(self) -> None:
        """Write the whole job's requests together, in an order that tells nothing of their method or state."""
        written = self._clear_answered()
        lines: list[bytes] = []
        for call in sorted(self._wanted.keys() - written):
            line = json_line({"custom_id": call, "method": "POST", "url": ROUTE, "body": self._wanted[call]})
            try:
                self._ledger.hold(call, line)
            except LimitReached:
                if self._is_waiting and not lines and not written & self._wanted.keys():
                    raise
                break
            lines.append(line)
        size = max(1, min(MAX_REQUESTS, MAX_BYTES // max(map(len, lines), default=1)))
        for start in range(0, len(lines), size):
            with atomic_write(self._folder / f"{REQUESTS}{bytes_hash(lines[start])[:8]}.jsonl") as file:
                file.writelines(lines[start : start + size])

    def _clear_answered(self) -> set[str]:
        """Move answered requests out of the way, so that none is submitted twice. Returns the ids of the rest."""
        waiting: set[str] = set()
        for file in self._folder.glob(f"{REQUESTS}*.jsonl"):
            calls = {row.fields["custom_id"] for row in read_rows(file, needs=("custom_id",))}
            if calls <= self._responses.keys():
                (self._folder / ANSWERED).mkdir(exist_ok=True)
                file.replace(self._folder / ANSWERED / file.name)
            waiting |= calls - self._responses.keys()
        return waiting
