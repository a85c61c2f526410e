"""`riley train`: one stage of training."""

from argparse import ArgumentParser, Namespace

from riley.cli import options
from riley.errors import require_extra


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("stage", choices=["sft"], help="sft: one dial at a time, then mixes")
    options.add_run_options(parser)


def run(arguments: Namespace) -> None:
    config, out = options.run_options(arguments)
    require_extra("train", "trl", "accelerate", "datasets")
    from accelerate import PartialState

    from riley.training.sft import train_sft

    options.hide_loading_bars()
    folder = train_sft(config, out)
    PartialState().print(folder)
