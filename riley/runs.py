"""A run's folder: what lies where in it, and who may write to it."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from riley.checkpoint import CONFIG_FILE, SHIPPED, read_config, shipped_names
from riley.config import RunConfig
from riley.errors import RileyError
from riley.progress import note
from riley.store import read_versioned, write_json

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


def is_done(folder: Path, recipe: dict[str, Any]) -> bool:
    """For a stage whose folder appears whole, or not at all."""
    if (folder / STAGE_FILE).exists():
        check_recipe(folder, recipe)
        note(f"{folder} is already trained")
        return True
    if any(folder.glob("*")):
        raise RileyError(f"{folder} holds files that no run wrote; choose another --out")
    return False


def write_recipe(folder: Path, recipe: dict[str, Any]) -> None:
    write_json(folder / STAGE_FILE, {"format_version": RUN_FORMAT, "recipe": recipe})


def check_recipe(folder: Path, recipe: dict[str, Any]) -> None:
    stored = read_versioned(folder / STAGE_FILE, RUN_FORMAT)
    if changed := [key for key, value in recipe.items() if stored["recipe"].get(key) != value]:
        raise RileyError(f"{folder} was made with different {' and '.join(changed)}; choose another --out")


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
