"""Emotion dials for a frozen chat model."""

from typing import TYPE_CHECKING, Any

from riley.errors import RileyError

if TYPE_CHECKING:
    from riley.api import Riley

__all__ = ["Riley", "RileyError"]


def __getattr__(name: str) -> Any:
    # Lazy, so that `riley --help` does not wait for torch.
    if name == "Riley":
        from riley.api import Riley

        return Riley
    raise AttributeError(f"module 'riley' has no attribute {name!r}")
