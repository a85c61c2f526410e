"""The one reader for users' files: lines of text, tables and JSON, all as rows of named fields."""

import csv
import gzip
import io
import itertools
import json
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riley.errors import RileyError, located, quote

MAX_FILE_BYTES = 2**30
MAX_TITLE_LINES = 20
DELIMITERS = ",;\t"
NO_DELIMITER = "\x1f"


@dataclass(frozen=True)
class Row:
    place: str  # file and line, for messages
    fields: dict[str, Any]


def read_rows(path: Path, needs: Sequence[str], optional: Sequence[str] = ()) -> list[Row]:
    """The rows of a file that has one of the fields in `needs`. A .txt file's lines go under the first.

    Those fields and the `optional` ones match in any letter case, and come back as they are spelt here.
    """
    suffix = format_of(path)
    if suffix not in READERS:
        raise RileyError(f"{path}: expected a file that ends in {', '.join(READERS)}, or one of those and .gz")
    known = {name.casefold(): name for name in (*needs, *optional)}
    rows = []
    for line, pairs in READERS[suffix](path, _read_text(path), needs):
        place = f"{path}, {'item' if suffix == '.json' else 'line'} {line}"
        with located(place):
            fields = _unique([(known.get(name.strip().casefold(), name), value) for name, value in pairs])
            if not fields.keys() & set(needs):
                raise RileyError(f"no field {_either(needs)}, only {quote(list(fields))}")
        rows.append(Row(place, fields))
    if not rows:
        raise RileyError(f"{path} has no rows")
    return rows


def format_of(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def parse_json(text: str | bytes) -> Any:
    """JSON in which no key is given twice, since one of the two values would be lost."""
    try:
        return json.loads(text, object_pairs_hook=_unique)
    except RileyError:
        raise
    except json.JSONDecodeError as error:
        line = f"line {error.lineno}, " if error.lineno > 1 else ""
        raise RileyError(f"not valid JSON: {error.msg} ({line}column {error.colno})") from None
    except ValueError as error:
        raise RileyError(f"not valid JSON: {error}") from None
    except RecursionError:
        raise RileyError("the JSON is nested too deeply") from None


def _read_text(path: Path) -> str:
    if not path.is_file():
        raise RileyError(f"{path}: no such file")
    try:
        text = io.TextIOWrapper(io.BytesIO(_read_bytes(path)), encoding="utf-8-sig").read()
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise RileyError(f"{path}, line {line}: not UTF-8 text; save the file as UTF-8") from None
    if "\0" in text:
        raise RileyError(f"{path} holds NUL bytes, so it is not UTF-8 text; save the file as UTF-8")
    return text


def _read_bytes(path: Path) -> bytes:
    if path.stat().st_size <= MAX_FILE_BYTES:
        try:
            with gzip.open(path) if path.suffix.lower() == ".gz" else path.open("rb") as file:
                if len(data := file.read(MAX_FILE_BYTES + 1)) <= MAX_FILE_BYTES:
                    return data
        except (gzip.BadGzipFile, EOFError, zlib.error) as error:
            raise RileyError(f"{path} is damaged: {error}") from None
    raise RileyError(f"{path} is larger than {MAX_FILE_BYTES // 2**30} GiB; split it")


Pairs = list[tuple[str, Any]]


def _text_rows(path: Path, text: str, needs: Sequence[str]) -> Iterator[tuple[int, Pairs]]:
    for number, line in _lines(text):
        yield number, [(needs[0], line)]


def _json_line_rows(path: Path, text: str, needs: Sequence[str]) -> Iterator[tuple[int, Pairs]]:
    for number, line in _lines(text):
        with located(f"{path}, line {number}"):
            pairs = _object_pairs(parse_json(line), needs)
        yield number, pairs


def _json_rows(path: Path, text: str, needs: Sequence[str]) -> Iterator[tuple[int, Pairs]]:
    """An array of objects, an object of them under their ids, or a single one."""
    with located(path):
        value = parse_json(text)
    if isinstance(value, dict) and all(isinstance(item, dict) for item in value.values()):
        value = list(value.values())
    for number, item in enumerate(value if isinstance(value, list) else [value], 1):
        with located(f"{path}, item {number}"):
            pairs = _object_pairs(item, needs)
        yield number, pairs


def _object_pairs(value: object, needs: Sequence[str]) -> Pairs:
    if not isinstance(value, dict):
        raise RileyError(f"expected a JSON object with {_either(needs)}, not {quote(value)}")
    return list(value.items())


def _lines(text: str) -> Iterator[tuple[int, str]]:
    # Not splitlines(), which also breaks at characters that belong to the text, such as U+2028.
    return ((number, line.strip()) for number, line in enumerate(text.split("\n"), 1) if line.strip())


def _table_rows(path: Path, text: str, needs: Sequence[str]) -> Iterator[tuple[int, Pairs]]:
    csv.field_size_limit(MAX_FILE_BYTES)
    lines = io.StringIO(text)
    header_line, header, delimiter = _find_header(path, lines, needs)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    line = header_line + 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            columns = list(itertools.zip_longest(header, cells, fillvalue=""))
            if any(cells[len(header) :]):
                raise RileyError(
                    f"{path}, line {line}: {len(cells)} cells under a header of {len(header)}; "
                    f"put quotes around text that contains {delimiter!r}"
                )
            if any(cells):
                named = enumerate(columns, 1)
                yield line, [(name or f"column {n}", cell) for n, (name, cell) in named if name or cell]
            line = header_line + reader.line_num + 1
    except csv.Error as error:
        raise RileyError(f"{path}, line {line}: unbalanced quotes ({error})") from None


def _find_header(path: Path, lines: Iterator[str], needs: Sequence[str]) -> tuple[int, list[str], str]:
    """The first line that names a needed column. Whatever splits that line is the table's delimiter."""
    wanted = {name.casefold() for name in needs}
    for number, line in enumerate(itertools.islice(lines, MAX_TITLE_LINES), 1):
        splits = {
            d: [cell.strip() for cell in next(csv.reader([line], delimiter=d, skipinitialspace=True), [])]
            for d in DELIMITERS
        }
        matches = [d for d, cells in splits.items() if wanted & {cell.casefold() for cell in cells}]
        if matches:
            delimiter = max(matches, key=lambda d: len(splits[d]))
            # A table of one column has no delimiter, so its commas are text.
            return number, splits[delimiter], delimiter if len(splits[delimiter]) > 1 else NO_DELIMITER
    raise RileyError(f"{path}: no column named {_either(needs)} in its first {MAX_TITLE_LINES} lines")


def _unique(pairs: Pairs) -> dict[str, Any]:
    fields = dict(pairs)
    if len(fields) < len(pairs):
        name = Counter(name for name, _ in pairs).most_common(1)[0][0]
        raise RileyError(f"{quote(name)} is given twice")
    return fields


def _either(names: Sequence[str]) -> str:
    return " or ".join(repr(name) for name in names)


READERS = {".txt": _text_rows, ".csv": _table_rows, ".tsv": _table_rows, ".jsonl": _json_line_rows, ".json": _json_rows}
