"""The error that bad input raises, and helpers that keep its message to one clear line."""

import difflib
import importlib.util
import reprlib
import textwrap
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class RileyError(ValueError):
    """Something the user can put right. The message names the cause."""


def quote(value: object) -> str:
    """A user's value, short enough and safe to put in a message."""
    return reprlib.repr(value)


def one_line(error: BaseException) -> str:
    return textwrap.shorten(str(error)[:2000], 400, placeholder=" ...") or type(error).__name__


def suggest(word: str, choices: Iterable[str]) -> str:
    nearest = difflib.get_close_matches(word[:100], list(choices), n=1, cutoff=0.5)
    return f" (did you mean {nearest[0]!r}?)" if nearest else ""


def explain(error: "ValidationError") -> str:
    """Pydantic's first complaint, as `key: problem`."""
    problem = error.errors()[0]
    key = ".".join(str(part)[:100] for part in problem["loc"])
    if problem["type"] == "extra_forbidden":
        return f"unknown key {key!r}"
    message = problem["msg"].removeprefix("Value error, ")
    return f"{key}: {message}" if key else message


@contextmanager
def located(place: object) -> Iterator[None]:
    """Say where, such as in which file and line, any error raised inside arose."""
    try:
        yield
    except RileyError as error:
        raise RileyError(f"{place}: {error}") from None


def require_extra(extra: str, *packages: str) -> None:
    for package in packages:
        if importlib.util.find_spec(package) is None:
            raise RileyError(f'this needs {package}; in your clone of Riley, run: pip install ".[{extra}]"')
