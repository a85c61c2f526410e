"""The judge that a config asks for."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from riley.calls.opening import open_caller
from riley.config import RunConfig
from riley.errors import require_extra
from riley.judges.folder import find_judge
from riley.judges.llm import LlmJudge
from riley.judges.protocol import Judge


@contextmanager
def open_judge(config: RunConfig, run: Path, name: str = "judge") -> Iterator[Judge]:
    """`name` is the section of the config. Only an LLM judge writes to `run`: its cache, and what it has spent."""
    settings = getattr(config, name)
    if settings.model:
        with open_caller(config, name, run) as caller:
            yield LlmJudge(caller, config.dials)
    else:
        folder = find_judge(settings.local)
        require_extra("judge", "peft")
        from riley.judges.local import LocalJudge

        yield LocalJudge(folder, config.dials, config.device)
