"""A stage's folder: whose results it holds, its checkpoints, and its figures."""

import json
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from accelerate import PartialState
from filelock import FileLock, Timeout
from tqdm import tqdm
from transformers import TrainerCallback

from riley.checkpoint import CONFIG_FILE, save_module
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.progress import bar, note
from riley.store import atomic_write, json_line, write_json

RUN_FORMAT = 1
STAGE_FILE = "stage.json"
METRICS_FILE = "metrics.jsonl"
CHECKPOINTS = "checkpoints"


@contextmanager
def locked(run: Path) -> Iterator[None]:
    run.mkdir(parents=True, exist_ok=True)
    lock = FileLock(run / ".lock")
    try:
        if PartialState().is_main_process:
            lock.acquire(blocking=False)
    except Timeout:
        raise RileyError(f"another run is using {run}") from None
    try:
        yield
    finally:
        lock.release()


def claim(folder: Path, recipe: dict[str, Any]) -> None:
    """Make sure that whatever the folder holds was made by this recipe."""
    path = folder / STAGE_FILE
    with PartialState().main_process_first():
        if not path.exists() and any(not entry.name.startswith(".") for entry in folder.glob("*")):
            raise RileyError(f"{folder} holds files that no run wrote; choose another --out")
        # A run that stopped before its first checkpoint has nothing to lose.
        if not path.exists() or not (is_whole(folder) or last_checkpoint(folder)):
            write_json(path, {"format_version": RUN_FORMAT, "recipe": recipe})
    try:
        stored = json.loads(path.read_bytes())
    except ValueError as error:
        raise RileyError(f"{path} is damaged: {error}") from None
    if stored["format_version"] > RUN_FORMAT:
        raise RileyError(f"{path} was written by a newer Riley; upgrade to carry on with it")
    if changed := [key for key, value in recipe.items() if stored["recipe"].get(key) != value]:
        raise RileyError(f"{folder} was trained with different {' and '.join(changed)}; choose another --out")


def is_whole(folder: Path) -> bool:
    """A module's config is the last file that a stage or a checkpoint gets."""
    return (folder / CONFIG_FILE).exists()


def last_checkpoint(folder: Path) -> Path | None:
    whole = filter(is_whole, (folder / CHECKPOINTS).glob("checkpoint-*"))
    return max(whole, key=lambda path: int(path.name.rpartition("-")[2]), default=None)


class Bookkeeper(TrainerCallback):
    """Shows progress, keeps the figures in a file, and makes each checkpoint a module that loads by itself."""

    def __init__(self, folder: Path, neurons: Neurons) -> None:
        self._folder = folder
        self._neurons = neurons
        self._bar: tqdm | None = None

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if state.is_world_process_zero:
            self._bar = bar(self._folder.name, total=state.max_steps, initial=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if self._bar is None:
            return
        if "loss" in logs:
            self._bar.set_postfix(loss=f"{logs['loss']:.3f}", refresh=False)
        if "eval_loss" in logs:
            note(f"{self._folder.name}: held-out loss {logs['eval_loss']:.4f} at step {state.global_step}")
        # Rewritten from the trainer's history, so that a resumed run repeats no step.
        with atomic_write(self._folder / METRICS_FILE) as file:
            file.writelines(map(json_line, state.log_history))

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            newest = Path(args.output_dir, f"checkpoint-{state.global_step}")
            save_module(self._neurons, newest)
            for older in set(newest.parent.glob("checkpoint-*")) - {newest}:
                shutil.rmtree(older)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
