"""Showing a model's text in a terminal."""

import re

_CONTROLS = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Control characters spelt out, so that a reply cannot send the terminal commands."""
    return _CONTROLS.sub(lambda match: repr(match.group())[1:-1], text)
