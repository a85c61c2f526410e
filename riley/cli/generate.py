"""`riley generate`: a reply to each prompt in a file."""

import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import Any

from riley.cli import options
from riley.data.prompts import Prompt, read_prompts
from riley.engines.cached import generate_cached
from riley.engines.protocol import BadRequest, Reply, Request
from riley.errors import RileyError
from riley.progress import note
from riley.state import FIELD
from riley.store import atomic_write, json_line, open_store


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("file", type=Path, help="a .txt, .csv, .tsv or .jsonl file with `prompt` or `messages`")
    parser.add_argument("--out", type=Path, help="a .jsonl file to write (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")
    options.add_emotion_option(parser, purpose="the state of rows that have no `emotion`")
    options.add_sampling_options(parser)
    options.add_model_options(parser)


def run(arguments: Namespace) -> None:
    dials, sampling = options.module_dials(arguments), options.sampling_option(arguments)
    prompts = read_prompts(arguments.file, dials, options.state_option(arguments, dials))
    out: Path | None = arguments.out
    if out is not None and out.is_dir():
        raise RileyError(f"--out must name a file, and {out} is a folder")
    if out is not None and out.exists() and not arguments.overwrite:
        raise RileyError(f"{out} exists; pass --overwrite to replace it")
    engine = options.load_model(arguments).engine
    requests = [Request(prompt.messages, prompt.state, sampling.for_row(row)) for row, prompt in enumerate(prompts)]
    journal = out.with_name(f"{out.name}.partial") if out else None
    try:
        with open_store(journal) as store:
            replies = generate_cached(engine, requests, store, "replies")
    except BadRequest as error:
        raise RileyError(f"{prompts[error.index].row.place}: {error.cause}") from None
    lines = (json_line(_record(prompt, reply)) for prompt, reply in zip(prompts, replies, strict=True))
    if out and journal:
        with atomic_write(out) as file:
            file.writelines(lines)
        journal.unlink()
    else:
        sys.stdout.buffer.writelines(lines)
    if cut := sum(reply.finish_reason == "length" for reply in replies):
        note(f"{cut} of {len(prompts)} replies were cut off at {sampling.max_new_tokens} tokens (--max-new-tokens)")


def _record(prompt: Prompt, reply: Reply) -> dict[str, Any]:
    record = {**prompt.row.fields, FIELD: prompt.state}
    for name, value in (("reply", reply.text), ("finish_reason", reply.finish_reason)):
        # The row may have a field of that name, such as a reference answer.
        if name in record:
            kept = name
            while kept in record:
                kept = f"input_{kept}"
            record[kept] = record.pop(name)
        record[name] = value
    return record
