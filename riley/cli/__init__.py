"""The `riley` command. Each subcommand's module has `add_arguments` and `run`, and is imported only when used."""

import argparse
import importlib
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from riley.errors import RileyError

COMMANDS = {
    "chat": "answer one message, or chat interactively",
    "generate": "answer each prompt in a file",
    "demo": "answer one message under each dial",
    "serve": "serve the OpenAI chat API, with a state per request",
    "run": "make data, train and evaluate, from one config",
    "judge": "read the emotions and faults in each text of a file",
    "synthesize": "write a training corpus with a teacher",
    "train": "train a module, by SFT or GRPO, or a local judge",
    "eval": "compare modules with prompting and emotion vectors, in one report",
    "vectors": "extract emotion vectors from any model, read text with them, and study them",
    "atlas": "map texts to brain regions, and compare groups",
}
INTERRUPTED = 130


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"riley: error: {message}; see {self.prog} --help\n")


def main(argv: Sequence[str] | None = None) -> None:
    argv = list(sys.argv[1:] if argv is None else argv)
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    parser = _Parser(prog="riley", description="Emotion dials for a frozen chat model.")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary, allow_abbrev=False)
        if argv[:1] == [name]:
            module = importlib.import_module(f"riley.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(run=module.run)
    arguments, unknown = parser.parse_known_args(argv or ["--help"])
    if unknown and "other_flags" not in arguments:
        parser.error(f"unrecognized arguments: {' '.join(unknown)}")
    arguments.other_flags = unknown
    try:
        arguments.run(arguments)
    except BrokenPipeError:
        # The reader, such as `head`, has all it wants. Python would complain again when it flushes at exit.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(1)
    except (RileyError, OSError) as error:
        parser.exit(1, f"riley: error: {' '.join(str(error).splitlines())}\n")
    except KeyboardInterrupt:
        parser.exit(INTERRUPTED, "\nriley: interrupted\n")
