"""`riley generate`: a reply to each prompt in a file."""

from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from riley.cli import options
from riley.cli.records import add_output_options, extended, output_option, write_records
from riley.data.prompts import Prompt, read_prompts
from riley.engines.cached import generate_cached
from riley.engines.protocol import BadRequest, Reply, Request
from riley.errors import RileyError
from riley.progress import note
from riley.state import FIELD
from riley.store import open_store


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a .txt, .csv, .tsv, .json or .jsonl file with `prompt` or `messages`")
    add_output_options(parser)
    options.add_emotion_option(parser, purpose="the state of rows that have no `emotion`")
    options.add_sampling_options(parser)
    options.add_model_options(parser)


def run(arguments: Namespace) -> None:
    dials, sampling = options.module_dials(arguments), options.sampling_option(arguments)
    prompts = read_prompts(arguments.file, dials, options.state_option(arguments, dials))
    out = output_option(arguments)
    engine = options.load_model(arguments).engine
    requests = [Request(prompt.messages, prompt.state, sampling.for_row(row)) for row, prompt in enumerate(prompts)]
    journal = out.with_name(f"{out.name}.partial") if out else None
    try:
        with open_store(journal) as store:
            replies = generate_cached(engine, requests, store, "replies")
    except BadRequest as error:
        raise RileyError(f"{prompts[error.index].row.place}: {error.cause}") from None
    write_records(out, (_record(prompt, reply) for prompt, reply in zip(prompts, replies, strict=True)))
    if journal:
        journal.unlink()
    if cut := sum(reply.finish_reason == "length" for reply in replies):
        note(f"{cut} of {len(prompts)} replies were cut off at {sampling.max_new_tokens} tokens (--max-new-tokens)")


def _record(prompt: Prompt, reply: Reply) -> dict[str, Any]:
    return extended({**prompt.row.fields, FIELD: prompt.state}, reply=reply.text, finish_reason=reply.finish_reason)
