"""`riley demo`: one message, answered with all dials at zero, under each dial, and under a mix."""

import shutil
import textwrap
from argparse import ArgumentParser, Namespace

from riley.cli import options
from riley.cli.terminal import printable
from riley.config import Sampling
from riley.engines.protocol import Request
from riley.messages import parse_conversation
from riley.state import State, format_state

MESSAGE = "I'm moving to a new city next week."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("message", nargs="?", default=MESSAGE, help="default: %(default)s")
    options.add_sampling_options(parser, Sampling(seed=0))
    options.add_model_options(parser)


def run(arguments: Namespace) -> None:
    names = [dial.name for dial in options.module_dials(arguments)]
    sampling, messages = options.sampling_option(arguments), parse_conversation(arguments.message)
    states: list[State] = [{}, *({name: 1.0} for name in names)]
    if len(names) > 1:
        states.append({names[0]: 0.7, names[-1]: 0.7})
    requests = [Request(messages, state, sampling.for_row(row)) for row, state in enumerate(states)]
    replies = sorted(options.load_model(arguments).engine.generate(requests), key=lambda reply: reply.index)
    width = min(shutil.get_terminal_size().columns, 100)
    print(f"> {arguments.message}")
    for state, reply in zip(states, replies, strict=True):
        text = printable(reply.text) + (" [cut off]" if reply.finish_reason == "length" else "")
        print(f"\n{format_state(state)}")
        print(textwrap.fill(" ".join(text.split()), width, initial_indent="  ", subsequent_indent="  "))
