"""Users' own code, by import path."""

import importlib
import inspect
import sys
from pathlib import Path
from typing import Any

from riley.errors import RileyError, one_line
from riley.store import digest, file_hash


def load_object(path: str) -> Any:
    """`package.module:name`, from what is installed or from the current folder."""
    module, _, name = path.partition(":")
    if not module or not name:
        raise RileyError(f"expected package.module:name, not {path!r}")
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        return getattr(importlib.import_module(module), name)
    except (ImportError, AttributeError, TypeError) as error:
        raise RileyError(f"cannot import {path}: {one_line(error)}") from None


def source_hash(path: str) -> str:
    """Changes when the file that the import path names is edited."""
    load_object(path)
    return digest(path, file_hash(Path(inspect.getfile(sys.modules[path.partition(":")[0]]))))
