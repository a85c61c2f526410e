"""`riley run`: every stage, from one config."""

from argparse import ArgumentParser, Namespace

from riley.calls.forecast import forecast_table
from riley.cli import options
from riley.config import RunConfig
from riley.errors import require_extra


def add_arguments(parser: ArgumentParser) -> None:
    options.add_dry_run_option(parser)
    options.add_run_options(parser, RunConfig.model_fields.keys() - {"serve", "lab", "atlas", "embedder"})


def run(arguments: Namespace) -> None:
    config, out = options.run_options(arguments)
    require_extra("train,eval", *options.TRAIN_PACKAGES, *options.EVAL_PACKAGES)
    from riley.pipeline import pipeline_forecasts, run_pipeline

    if arguments.dry_run:
        print(forecast_table(pipeline_forecasts(config), config))
        return
    options.hide_loading_bars()
    print(*run_pipeline(config, out), sep="\n")
