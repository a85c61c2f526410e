"""Commands that write a JSON line for each row that they read."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from riley.errors import RileyError
from riley.store import json_line, write_json_lines


def add_output_options(parser: ArgumentParser) -> None:
    parser.add_argument("--out", type=Path, help="a .jsonl file to write (default: standard output)")
    parser.add_argument("--overwrite", action="store_true", help="replace --out if it exists")


def output_option(arguments: Namespace) -> Path | None:
    out: Path | None = arguments.out and arguments.out.expanduser()
    if out is not None and out.is_dir():
        raise RileyError(f"--out must name a file, and {out} is a folder")
    if out is not None and out.exists() and not arguments.overwrite:
        raise RileyError(f"{out} exists; pass --overwrite to replace it")
    return out


def write_records(out: Path | None, records: Iterable[dict[str, Any]]) -> None:
    if out:
        write_json_lines(out, records)
    else:
        sys.stdout.buffer.writelines(map(json_line, records))


def extended(fields: dict[str, Any], **results: Any) -> dict[str, Any]:
    """A row's own field of a result's name, such as a reference answer, is kept as input_NAME."""
    record = dict(fields)
    for name, value in results.items():
        if name in record:
            kept = name
            while kept in record:
                kept = f"input_{kept}"
            record[kept] = record.pop(name)
        record[name] = value
    return record
