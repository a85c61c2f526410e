"""A run's folder: what lies where in it, and who may write to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock, Timeout

from riley.checkpoint import CONFIG_FILE, SHIPPED, read_config, shipped_names
from riley.config import RunConfig
from riley.errors import RileyError
from riley.progress import note

RUN_FORMAT = 1
CACHE_FILE = "cache.sqlite"
CORPUS_FILE = Path("data", "corpus.jsonl")
STAGE_FILE = "stage.json"
EMOTION_ENCODER = "goemotions-encoder"
SFT_STAGE1, SFT_STAGE2, GRPO = "sft-stage1", "sft-stage2", "grpo"


@contextmanager
def locked(run: Path) -> Iterator[None]:
    """Of the processes that train together, the first holds the lock for all. Stages can nest it."""
    run.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run.resolve() / ".lock", is_singleton=True)
    try:
        if os.environ.get("RANK", "0") == "0":
            lock.acquire(blocking=False)
    except Timeout:
        raise RileyError(f"another run is using {run}") from None
    try:
        yield
    finally:
        lock.release()


def is_whole(folder: Path) -> bool:
    """A module's config is the last file that a stage or a checkpoint gets."""
    return (folder / CONFIG_FILE).exists()


def with_own_corpus(config: RunConfig, run: Path) -> RunConfig:
    """What `riley synthesize` wrote into the run comes before the bundled corpus."""
    if config.corpus or not (run / CORPUS_FILE).exists():
        return config
    note(f"the corpus is {run / CORPUS_FILE}")
    return config.model_copy(update={"corpus": run / CORPUS_FILE})


def modules_of(config: RunConfig, run: Path, stages: tuple[str, ...]) -> list[Path]:
    """Those of these stages that the run has finished, or else the shipped module for its base and dials."""
    if finished := [run / stage for stage in stages if is_whole(run / stage)]:
        return finished
    for name in shipped_names():
        shipped = read_config(SHIPPED / name)
        if shipped.base_model == config.base and [d.name for d in shipped.dials] == [d.name for d in config.dials]:
            return [SHIPPED / name]
    raise RileyError(
        f"{run} has no module, and none ships for {config.base} with these dials; "
        "name one with --module, or train one with `riley train sft`"
    )
