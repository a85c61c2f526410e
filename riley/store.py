"""Keeping results whole: atomic writes, content hashes, and a resumable cache."""

import hashlib
import json
import os
import sqlite3
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar

from riley.errors import RileyError, located
from riley.progress import bar

STORE_FORMAT = 1

Item = TypeVar("Item")


@contextmanager
def atomic_write(path: Path) -> Iterator[BinaryIO]:
    """A file that takes the place of `path` once it is whole, and never before."""
    path.parent.mkdir(parents=True, exist_ok=True)
    staged = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}.tmp")
    try:
        with staged.open("xb") as file:
            yield file
            file.flush()
            os.fsync(file.fileno())
        staged.replace(path)
    finally:
        staged.unlink(missing_ok=True)


def write_json(path: Path, value: Any) -> None:
    with atomic_write(path) as file:
        file.write(json.dumps(value, indent=2, ensure_ascii=False).encode() + b"\n")


def json_line(value: Any) -> bytes:
    # Half of a surrogate pair can arrive in JSON, and can only go back as the same escape.
    return json.dumps(value, ensure_ascii=False).encode(errors="backslashreplace") + b"\n"


def write_json_lines(path: Path, values: Iterable[Any]) -> None:
    with atomic_write(path) as file:
        file.writelines(map(json_line, values))


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """A folder that appears at `path` once it is whole."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{path.name}.", dir=path.parent) as staging:
        staged = Path(staging, path.name)
        staged.mkdir()
        yield staged
        staged.rename(path)


def read_versioned(path: Path, newest: int) -> dict[str, Any]:
    """A JSON file that this Riley, or an older one, wrote."""
    with located(path):
        return parse_versioned(path.read_bytes(), newest)


def parse_versioned(text: str | bytes, newest: int) -> dict[str, Any]:
    try:
        values = json.loads(text)
    except (ValueError, RecursionError) as error:
        raise RileyError(f"truncated or damaged: {error}") from None
    version = values.get("format_version") if isinstance(values, dict) else None
    if not isinstance(version, int) or version < 1:
        raise RileyError("it has no valid format_version")
    if version > newest:
        raise RileyError(f"format version {version} is newer than this Riley's {newest}; upgrade Riley")
    return values


def file_hash(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def bytes_hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def digest(*values: Any) -> str:
    return bytes_hash(json.dumps(values, sort_keys=True).encode())


class Store:
    """JSON values under keys. A value that `put` has taken survives a kill. Threads can share a store."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self._lock = threading.RLock()

    def get(self, key: str) -> Any:
        row = self._execute("SELECT value FROM results WHERE key = ?", key)
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: Any) -> None:
        self._execute("INSERT OR REPLACE INTO results VALUES (?, ?)", key, json.dumps(value))

    def delete(self, key: str) -> None:
        self._execute("DELETE FROM results WHERE key = ?", key)

    @contextmanager
    def transaction(self) -> Iterator[None]:
        """No other thread or process writes meanwhile, and all that is written inside is kept, or none."""
        with self._lock, self._connection:
            self._execute("BEGIN IMMEDIATE")
            yield

    def _execute(self, statement: str, *values: str) -> Any:
        with self._lock:
            return self._connection.execute(statement, values).fetchone()


def cached(
    store: Store,
    keys: Sequence[str],
    items: Sequence[Item],
    compute: Callable[[list[Item]], Iterable[Any]],
    description: str,
    at_once: int = 1024,
) -> list[Any]:
    """Each item's value. Those that the store lacks are computed in order, and kept part by part."""
    values = {key: store.get(key) for key in keys}
    new = list({key: item for key, item in zip(keys, items, strict=True) if values[key] is None}.items())
    with bar(description, total=len(new)) as progress:
        for start in range(0, len(new), at_once):
            part = new[start : start + at_once]
            computed = list(compute([item for _, item in part]))
            with store.transaction():
                for (key, _), value in zip(part, computed, strict=True):
                    values[key] = value
                    store.put(key, value)
            progress.update(len(part))
    return [values[key] for key in keys]


@contextmanager
def open_store(path: Path | None) -> Iterator[Store]:
    """With no path, the store lasts only while it is open."""
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        connection = sqlite3.connect(path or ":memory:", isolation_level=None, timeout=60, check_same_thread=False)
        with closing(connection):
            if connection.execute("PRAGMA user_version").fetchone()[0] > STORE_FORMAT:
                raise RileyError(f"{path} was written by a newer Riley; upgrade to read it")
            connection.execute(f"PRAGMA user_version = {STORE_FORMAT}")
            # Still safe against a kill, without waiting for the disk after every value.
            connection.execute("PRAGMA journal_mode = WAL")
            connection.execute("PRAGMA synchronous = NORMAL")
            connection.execute("CREATE TABLE IF NOT EXISTS results (key TEXT PRIMARY KEY, value TEXT)")
            yield Store(connection)
    except sqlite3.DatabaseError as error:
        raise RileyError(f"{path}: {error}") from None
