"""`riley synthesize`: a training corpus for any base and any dials."""

from argparse import ArgumentParser, Namespace

from riley.calls.forecast import forecast_table
from riley.cli import options

SHOWN = (*options.MODEL_KEYS, "dialogues", "synthesis", "teacher", "judge", "budget")


def add_arguments(parser: ArgumentParser) -> None:
    options.add_dry_run_option(parser)
    options.add_run_options(parser, SHOWN)


def run(arguments: Namespace) -> None:
    config, out = options.run_options(arguments)
    if arguments.dry_run:
        from riley.training.synthesis.plan import synthesis_forecasts

        print(forecast_table(synthesis_forecasts(config), config))
        return
    from riley.training.synthesis.stage import synthesize

    options.hide_loading_bars()
    print(synthesize(config, out))
