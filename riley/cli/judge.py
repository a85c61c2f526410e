"""`riley judge`: the emotions and faults in each text of a file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

from riley.calls.forecast import forecast_table
from riley.cli import options
from riley.cli.records import add_output_options, extended, output_option, write_records
from riley.errors import RileyError
from riley.judges.cases import read_cases
from riley.judges.llm import judging_forecast
from riley.judges.opening import open_judge
from riley.judges.protocol import Judgement


def add_arguments(parser: ArgumentParser) -> None:
    purpose = "lines of text, or rows with `text` or `reply`, and the `prompt` or `messages` that it answers"
    parser.add_argument("file", type=Path, help=purpose)
    add_output_options(parser)
    options.add_dry_run_option(parser)
    options.add_run_options(parser, ("dials", "device", "judge", "budget"), folder_flag="--run")


def run(arguments: Namespace) -> None:
    config, folder = options.run_options(arguments)
    rows, cases = zip(*read_cases(arguments.file), strict=True)
    if arguments.dry_run:
        print(forecast_table([judging_forecast("judge", "judge", len(cases), cases, config.dials)], config))
        return
    out = output_option(arguments)
    if not config.judge.model:
        options.hide_loading_bars()
    with open_judge(config, folder) as judge:
        judgements = judge.judge(cases)
    if not any(judgements):
        raise RileyError("no text could be judged")
    results = (j.model_dump() if j else dict.fromkeys(Judgement.model_fields) for j in judgements)
    write_records(out, (extended(row.fields, **result) for row, result in zip(rows, results, strict=True)))
