"""The caller that an endpoint's settings ask for."""

from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from riley.calls.batch import BatchCaller
from riley.calls.caller import Caller
from riley.config import RunConfig
from riley.errors import require_extra
from riley.store import open_store

CALLS_FILE = "calls.sqlite"


@contextmanager
def open_caller(config: RunConfig, name: str, run: Path) -> Iterator[Caller]:
    """`name` is a section of the config. A run's endpoints share one cache and one spending limit."""
    endpoint = getattr(config, name)
    kind: type[Caller] = BatchCaller
    if endpoint.batch is None:
        require_extra("judge", "openai")
        from riley.calls.live import LiveCaller

        kind = LiveCaller
    with open_store(run / CALLS_FILE) as store, closing(kind(name, endpoint, config.budget, store)) as caller:
        yield caller
