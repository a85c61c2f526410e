"""The judge that a config asks for."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from riley.calls.opening import open_caller
from riley.config import RunConfig
from riley.errors import require_extra
from riley.judges.folder import fitting_judge, no_judge
from riley.judges.llm import LlmJudge
from riley.judges.protocol import Judge
from riley.state import Dial


@contextmanager
def open_judge(config: RunConfig, run: Path, name: str = "judge", modules: Sequence[Path] = ()) -> Iterator[Judge]:
    """`name` is the section of the config. Only an LLM judge writes to `run`: its cache, and what it has spent.

    A local judge for other dials than the default's is looked for in the run, and in and beside the `modules`.
    """
    settings = getattr(config, name)
    if settings.model:
        with open_caller(config, name, run) as caller:
            yield LlmJudge(caller, config.dials)
    else:
        places = [run, *modules, *(module.parent for module in modules)]
        if (folder := fitting_judge(settings.local, config.dials, places)) is None:
            raise no_judge(config.dials)
        yield load_local_judge(folder, config.dials, config.device)


def load_local_judge(folder: Path, dials: Sequence[Dial], device: str | None) -> Judge:
    require_extra("judge", "peft")
    from riley.judges.local import LocalJudge

    return LocalJudge(folder, dials, device)
