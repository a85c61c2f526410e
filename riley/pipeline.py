"""`riley run`: data, a judge if none fits, both SFT stages, GRPO and evaluation. Finished stages are skipped."""

import gc
import os
from pathlib import Path

from riley.base.architecture import check_steerable
from riley.base.loading import BaseSource
from riley.calls.forecast import Forecast
from riley.config import RunConfig
from riley.errors import RileyError
from riley.evaluation.inputs import Inputs, evaluation_forecasts
from riley.judges.folder import fitting_judge
from riley.progress import note
from riley.runs import (
    CORPUS_FILE,
    GRPO,
    SFT_STAGE1,
    SFT_STAGE2,
    STAGE_FILE,
    check_recipe,
    locked,
    modules_of,
    with_own_corpus,
)
from riley.training.grpo.prompts import grpo_forecasts
from riley.training.synthesis.plan import synthesis_forecasts, synthesis_recipe


def run_pipeline(config: RunConfig, out: Path) -> tuple[Path, Path]:
    """The final module's folder, and the report."""
    if os.environ.get("WORLD_SIZE", "1") != "1":
        raise RileyError("`riley run` is one process; launch train/sft.py and train/grpo.py on several, then run it")
    # Now, so that a named judge that does not fit is refused before hours of SFT.
    local = [fitting_judge(j.local, config.dials, ()) for j in (config.judge, config.eval_judge) if not j.model]
    from riley.evaluation.suite import evaluate
    from riley.training.grpo.stage import train_grpo
    from riley.training.judge.dials import train_judge
    from riley.training.sft import train_sft, training_corpus

    check_steerable(BaseSource(config.base).config())
    with locked(out):
        if (out / GRPO).exists() and not (out / SFT_STAGE1).exists():
            raise RileyError(f"{out / GRPO} did not start from this run's SFT; choose another --out")
        if _synthesizes(config):
            note("== data")
            _make_data(config, out)
        config = with_own_corpus(config, out)
        training_corpus(config)
        Inputs.load(config)  # what evaluation would refuse is refused before training
        if None in local:
            note("== a judge for these dials")
            train_judge(config, out)
        for name, train in (("SFT", train_sft), ("GRPO", train_grpo)):
            note(f"== {name}")
            module = train(config, out)
            gc.collect()  # a trainer refers to itself, and holds the base
        note("== evaluation")
        return module, evaluate(config, out, modules_of(config, out, (SFT_STAGE1, SFT_STAGE2, GRPO))).report


def pipeline_forecasts(config: RunConfig) -> list[Forecast]:
    synthesis = synthesis_forecasts(config) if _synthesizes(config) else []
    return [*synthesis, *grpo_forecasts(config), *evaluation_forecasts(config, Inputs.load(config), modules=3)]


def _make_data(config: RunConfig, out: Path) -> None:
    """Once SFT has begun, the corpus stays as it is, even if a call that failed would now succeed."""
    from riley.training.synthesis.stage import synthesize

    data = (out / CORPUS_FILE).parent
    if (out / SFT_STAGE1).exists() and (data / STAGE_FILE).exists():
        check_recipe(data, synthesis_recipe(config, data))
        note(f"{data} is already written")
    else:
        synthesize(config, out)


def _synthesizes(config: RunConfig) -> bool:
    return config.corpus is None and bool(config.teacher.model or config.teacher.local)
