"""A stage's folder: whose results it holds, its checkpoints, and its figures."""

import shutil
from pathlib import Path
from typing import Any, Self

from accelerate import PartialState
from tqdm import tqdm
from transformers import TrainerCallback

from riley.checkpoint import CONFIG_FILE, save_module
from riley.config import RunConfig
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.progress import bar, note
from riley.runs import STAGE_FILE, check_recipe, is_whole, write_recipe
from riley.store import write_json_lines
from riley.training.tracking import Tracker

METRICS_FILE = "metrics.jsonl"
CHECKPOINTS = "checkpoints"


def claim(folder: Path, recipe: dict[str, Any]) -> None:
    """Make sure that whatever the folder holds was made by this recipe."""
    path = folder / STAGE_FILE
    with PartialState().main_process_first():
        if not path.exists() and any(not entry.name.startswith(".") for entry in folder.glob("*")):
            raise RileyError(f"{folder} holds files that no run wrote; choose another --out")
        # A run that stopped before its first checkpoint has nothing to lose.
        if not path.exists() or not (is_whole(folder) or last_checkpoint(folder)):
            write_recipe(folder, recipe)
    check_recipe(folder, recipe)


def last_checkpoint(folder: Path) -> Path | None:
    whole = filter(is_whole, (folder / CHECKPOINTS).glob("checkpoint-*"))
    return max(whole, key=step_of, default=None)


def step_of(checkpoint: Path) -> int:
    return int(checkpoint.name.rpartition("-")[2])


class Bookkeeper(TrainerCallback):
    """Shows progress, keeps the figures in a file, and makes each checkpoint a module that loads by itself."""

    def __init__(self, folder: Path, neurons: Neurons, config: RunConfig) -> None:
        self._folder = folder
        self._neurons = neurons
        self._bar: tqdm | None = None
        self._tracker = Tracker(folder, config) if config.wandb.project and PartialState().is_main_process else None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        for opened in (self._bar, self._tracker):
            if opened is not None:
                opened.close()

    def show_samples(self, step: int, records: list[dict[str, Any]]) -> None:
        if self._tracker:
            self._tracker.log_samples(step, records)

    def on_train_begin(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        state.compute_steps(args, state.max_steps)  # a checkpoint would bring back its own intervals
        if state.is_world_process_zero:
            self._bar = bar(self._folder.name, total=state.max_steps, initial=state.global_step)

    def on_step_end(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if self._bar is not None:
            self._bar.update()

    def on_log(self, args: Any, state: Any, control: Any, logs: dict[str, float], **kwargs: Any) -> None:
        if self._bar is None:
            return
        for name in ("loss", "reward"):
            if name in logs:
                self._bar.set_postfix({name: f"{logs[name]:.3f}"}, refresh=False)
            if f"eval_{name}" in logs:
                note(f"{self._folder.name}: held-out {name} {logs[f'eval_{name}']:.4f} at step {state.global_step}")
        if self._tracker:
            self._tracker.log(state.global_step, logs)
        # Rewritten from the trainer's history, so that a resumed run repeats no step.
        write_json_lines(self._folder / METRICS_FILE, state.log_history)

    def on_save(self, args: Any, state: Any, control: Any, **kwargs: Any) -> None:
        if not all(weights.isfinite().all() for weights in self._neurons.parameters()):
            raise RileyError(f"the weights are not finite at step {state.global_step}; lower the learning rate")
        PartialState().wait_for_everyone()
        if state.is_world_process_zero:
            newest = Path(args.output_dir, f"checkpoint-{state.global_step}")
            save_module(self._neurons, newest)
            for older in set(newest.parent.glob("checkpoint-*")) - {newest}:
                (older / CONFIG_FILE).unlink(missing_ok=True)  # first, so that what a kill leaves does not look whole
                shutil.rmtree(older)
