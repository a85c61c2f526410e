"""Keeping results whole: atomic writes, content hashes, and a resumable cache."""

import hashlib
import json
import os
import sqlite3
import uuid
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, BinaryIO

from riley.errors import RileyError

STORE_FORMAT = 1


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


def digest(*values: Any) -> str:
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


class Store:
    """JSON values under keys. A value that `put` has taken survives a kill."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection

    def get(self, key: str) -> Any:
        row = self._connection.execute("SELECT value FROM results WHERE key = ?", (key,)).fetchone()
        return json.loads(row[0]) if row else None

    def put(self, key: str, value: Any) -> None:
        self._connection.execute("INSERT OR REPLACE INTO results VALUES (?, ?)", (key, json.dumps(value)))


@contextmanager
def open_store(path: Path | None) -> Iterator[Store]:
    """With no path, the store lasts only while it is open."""
    if path is not None:
        path.parent.mkdir(parents=True, exist_ok=True)
    try:
        with closing(sqlite3.connect(path or ":memory:", isolation_level=None, timeout=60)) as connection:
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
