"""Questions as OpenAI Batch files, and their answers read back."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from riley.calls.caller import Caller, Failed, Question
from riley.calls.ledger import LimitReached
from riley.config.endpoints import BudgetConfig, EndpointConfig
from riley.data.files import read_rows
from riley.errors import RileyError
from riley.store import Store, atomic_write, digest, json_line

REQUESTS = "requests-"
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
        self._missing: dict[str, Question] = {}

    def _fetch(self, bodies: Iterable[tuple[str, Question]], parse: Callable[[str], object]) -> list[str]:
        folder = self._folder
        waiting = dict(bodies)
        failures: dict[str, str] = {}
        for key, response in _responses(folder) if waiting else ():
            if key in waiting and self._store.get(key) is None:
                try:
                    self._read(key, response, parse)
                    failures.pop(key, None)
                except Failed as failure:
                    failures[key] = str(failure)
        if missing := {k: body for k, body in waiting.items() if k not in failures and self._store.get(k) is None}:
            self._missing |= missing
            raise AwaitingAnswers(
                f"{self.name}: requests await their answers. Submit {folder / REQUESTS}*.jsonl as a "
                "Batch, save its output as a .jsonl file in that folder, and run this again"
            )
        return list(failures.values())

    def _read(self, key: str, response: Any, parse: Callable[[str], object]) -> None:
        if not isinstance(response, dict) or response.get("status_code") != 200:
            self._ledger.settle(key, 0, 0)
            raise Failed("the Batch reports an error")
        self._keep(key, key, response.get("body"), parse)

    def close(self) -> None:
        """Write the whole job's requests together, in an order that tells nothing of their method or state."""
        folder, missing = self._folder, self._missing
        if not missing:
            return
        files = folder.glob(f"{REQUESTS}*.jsonl")
        written = {row.fields["custom_id"] for file in files for row in read_rows(file, needs=("custom_id",))}
        lines: list[bytes] = []
        for key in sorted(missing.keys() - written):
            try:
                self._ledger.hold(key, missing[key])
            except LimitReached:
                if not lines and not written & missing.keys():
                    raise
                break
            request = {"custom_id": key, "method": "POST", "url": "/v1/chat/completions", "body": missing[key]}
            lines.append(json_line(request))
        size = max(1, min(MAX_REQUESTS, MAX_BYTES // max(map(len, lines), default=1)))
        for start in range(0, len(lines), size):
            with atomic_write(folder / f"{REQUESTS}{digest(lines[start].decode())[:8]}.jsonl") as file:
                file.writelines(lines[start : start + size])


def _responses(folder: Path) -> Iterable[tuple[str, Any]]:
    for path in sorted(folder.glob("*.jsonl")):
        if not path.name.startswith(REQUESTS) and path.stat().st_size:
            for row in read_rows(path, needs=("response", "error")):
                yield str(row.fields.get("custom_id")), row.fields.get("response")
