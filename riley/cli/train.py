"""`riley train`: one stage of training."""

from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from pathlib import Path

from riley.calls.forecast import forecast_table
from riley.cli import options
from riley.config import RunConfig
from riley.errors import require_extra
from riley.runs import with_own_corpus

STAGES = {
    "sft": ("one dial at a time, then mixes", (*options.MODEL_KEYS, "corpus", "module", "sft", "wandb")),
    "grpo": ("RL against the judge", (*options.MODEL_KEYS, "dialogues", "grpo", "judge", "budget", "wandb")),
    "judge": ("a local judge, or the GoEmotions encoder", ("dials", "corpus", "device", "seed", "judge_training")),
}


def add_arguments(parser: ArgumentParser) -> None:
    stages = parser.add_subparsers(dest="stage", metavar="STAGE", required=True)
    for name, (summary, shown) in STAGES.items():
        stage = stages.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if name == "grpo":
            purpose = "the module to start from (default: the run's SFT module, or else the shipped one)"
            stage.add_argument("--module", dest="config.grpo.start", metavar="MODULE", help=purpose)
        options.add_dry_run_option(stage)
        options.add_run_options(stage, shown)


def run(arguments: Namespace) -> None:
    config, out = options.run_options(arguments)
    if arguments.dry_run:
        from riley.training.grpo.prompts import grpo_forecasts

        print(forecast_table(grpo_forecasts(config) if arguments.stage == "grpo" else [], config))
        return
    require_extra("train", *options.TRAIN_PACKAGES)
    from accelerate import PartialState

    options.hide_loading_bars()
    folder = _trainer(arguments.stage, config)(
        config if arguments.stage == "grpo" else with_own_corpus(config, out), out
    )
    PartialState().print(folder)


def _trainer(stage: str, config: RunConfig) -> Callable[[RunConfig, Path], Path]:
    """Imported only when used: TRL's trainers take seconds."""
    if stage == "sft":
        from riley.training.sft import train_sft

        return train_sft
    if stage == "grpo":
        from riley.training.grpo.stage import train_grpo

        return train_grpo
    from riley.training.judge.dials import train_judge
    from riley.training.judge.goemotions import train_goemotions_encoder

    return train_judge if config.judge_training.task == "dials" else train_goemotions_encoder
