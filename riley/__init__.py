"""Emotion dials for a frozen chat model."""

import importlib
from typing import TYPE_CHECKING, Any

from riley.errors import RileyError

if TYPE_CHECKING:
    from riley.api import Riley
    from riley.mood import Mood

__all__ = ["Mood", "Riley", "RileyError"]
_LAZY = {"Mood": "riley.mood", "Riley": "riley.api"}  # so that `riley --help` does not wait for torch


def __getattr__(name: str) -> Any:
    if name in _LAZY:
        return getattr(importlib.import_module(_LAZY[name]), name)
    raise AttributeError(f"module 'riley' has no attribute {name!r}")
