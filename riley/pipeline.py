"""`riley run`: data, both SFT stages, GRPO and evaluation. Each stage skips what it has done before."""

import gc
import os
from pathlib import Path

from riley.calls.forecast import Forecast
from riley.config import RunConfig
from riley.errors import RileyError
from riley.evaluation.inputs import Inputs, evaluation_forecasts
from riley.judges.folder import find_judge, read_judge_config
from riley.progress import note
from riley.runs import GRPO, SFT_STAGE1, SFT_STAGE2, locked, modules_of, with_own_corpus
from riley.training.grpo.prompts import grpo_forecasts
from riley.training.synthesis.plan import synthesis_forecasts


def run_pipeline(config: RunConfig, out: Path) -> tuple[Path, Path]:
    """The final module's folder, and the report."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise RileyError("`riley run` is one process; launch train/sft.py and train/grpo.py on several, then run it")
    for judge in (config.judge, config.eval_judge):
        if not judge.model:  # now, and not after hours of SFT
            read_judge_config(find_judge(judge.local), config.dials)
    from riley.evaluation.suite import evaluate
    from riley.training.grpo.stage import train_grpo
    from riley.training.sft import train_sft
    from riley.training.synthesis.stage import synthesize

    with locked(out):
        if _synthesizes(config):
            note("== data")
            synthesize(config, out)
        config = with_own_corpus(config, out)
        for name, train in (("SFT", train_sft), ("GRPO", train_grpo)):
            note(f"== {name}")
            module = train(config, out)
            gc.collect()  # a trainer refers to itself, and holds the base
        note("== evaluation")
        return module, evaluate(config, out, modules_of(config, out, (SFT_STAGE1, SFT_STAGE2, GRPO))).report


def pipeline_forecasts(config: RunConfig) -> list[Forecast]:
    synthesis = synthesis_forecasts(config) if _synthesizes(config) else []
    return [*synthesis, *grpo_forecasts(config), *evaluation_forecasts(config, Inputs.load(config), modules=3)]


def _synthesizes(config: RunConfig) -> bool:
    return config.corpus is None and bool(config.teacher.model or config.teacher.local)
