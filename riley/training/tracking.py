"""Weights & Biases, for a config that names a project."""

import os
import uuid
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from riley.config import RunConfig
from riley.errors import RileyError, one_line, require_extra
from riley.state import format_state


class Tracker:
    def __init__(self, folder: Path, config: RunConfig) -> None:
        require_extra("wandb", "wandb")
        os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
        import wandb

        self._wandb = wandb
        if not (run_id := folder / "wandb-id").exists():
            run_id.write_text(uuid.uuid4().hex[:16])
        try:
            self._run = wandb.init(
                project=config.wandb.project,
                entity=config.wandb.entity,
                mode="offline" if config.wandb.offline else None,
                name=f"{folder.resolve().parent.name}/{folder.name}",
                # A stage that resumes adds to its own run.
                id=run_id.read_text(),
                resume=None if config.wandb.offline else "allow",
                dir=folder,
                # Not the endpoints' sections, whose addresses and extra fields may hold secrets.
                config=config.model_dump(mode="json", include={"base", "dtype", "seed", "module", "sft", "grpo"}),
                settings=wandb.Settings(console="off", disable_git=True, x_disable_meta=True),
            )
        except wandb.Error as error:
            raise RileyError(f"wandb: {one_line(error)}") from None
        self._run.define_metric("*", step_metric="step")

    def log(self, step: int, figures: dict[str, Any]) -> None:
        self._run.log({**figures, "step": step})

    def log_samples(self, step: int, records: Sequence[dict[str, Any]]) -> None:
        rows = [
            [r["messages"][-1]["content"], format_state(r["emotion"]), r["reply"], (r["parts"] or {}).get("reward")]
            for r in records
        ]
        self.log(step, {"samples": self._wandb.Table(["message", "state", "reply", "reward"], rows)})

    def close(self) -> None:
        self._run.finish()
