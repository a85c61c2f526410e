"""`riley eval`: modules against prompting and emotion vectors, in one report."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import get_args

from riley.calls.forecast import forecast_table
from riley.checkpoint import find_module, read_config
from riley.cli import options
from riley.config.evaluation import Task
from riley.errors import require_extra
from riley.progress import note
from riley.runs import GRPO, SFT_STAGE1, SFT_STAGE2, modules_of, with_own_corpus

SHOWN = (*options.MODEL_KEYS, "corpus", "eval", "eval_judge", "budget")
QUICK = "quick"


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add(
        "--module", action="append", default=[], help="any number of them (default: the run's, or else the shipped one)"
    )
    add("--method", action="append", default=[], help="your own, as package.module:Class or a file of replies")
    add("--tasks", nargs="+", metavar="TASK", help=f"some of {', '.join(get_args(Task))} (default: all)")
    add("--quick", dest="config", action="store_const", const=QUICK, help="a short run on the 135M and bundled data")
    for name in ("max_new_tokens", "temperature", "top_p"):
        add(f"--{name.replace('_', '-')}", dest=f"config.eval.{name}", metavar="N", help=f"the same as --eval.{name}")
    options.add_dry_run_option(parser)
    options.add_run_options(parser, SHOWN)


def run(arguments: Namespace) -> None:
    if arguments.tasks:
        vars(arguments)["config.eval.tasks"] = " ".join(arguments.tasks)
    config, out = options.run_options(arguments)
    config = with_own_corpus(config, out)
    folders: list[Path] = list(map(find_module, arguments.module)) or modules_of(
        config, out, (SFT_STAGE1, SFT_STAGE2, GRPO)
    )
    require_extra("eval", *options.EVAL_PACKAGES)
    if arguments.dry_run:
        from riley.evaluation.inputs import Inputs, evaluation_forecasts

        config = config.model_copy(update={"dials": read_config(folders[-1]).dials})
        forecasts = evaluation_forecasts(config, Inputs.load(config), len(folders) + len(arguments.method))
        print(forecast_table(forecasts, config))
        return
    from riley.evaluation.report import terminal_table
    from riley.evaluation.suite import evaluate

    options.hide_loading_bars()
    evaluation = evaluate(config, out, folders, arguments.method, vars(arguments).get("config.base"))
    for warning in evaluation.results["warnings"]:
        note(warning)
    print(terminal_table(evaluation.results), "", evaluation.report, sep="\n")
