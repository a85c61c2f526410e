"""The one OpenAI client, for every endpoint that Riley calls."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import openai
from pydantic import HttpUrl, ValidationError

from riley.errors import RileyError, explain, one_line

NO_KEY = "none"


class Rejected(RileyError):
    """The request was at fault, and not the endpoint or the key."""


def client(base_url: str, api_key: str | None, **options: Any) -> openai.OpenAI:
    try:
        HttpUrl(base_url)
    except ValidationError as error:
        raise RileyError(f"the endpoint's URL is not valid: {explain(error)}") from None
    if api_key and not (api_key.isascii() and api_key.isprintable()):
        raise RileyError("the API key has a character that no key has, such as a curly quote")
    # Given no key, the client would send OPENAI_API_KEY to whatever server this is.
    return openai.OpenAI(base_url=base_url, api_key=api_key or NO_KEY, organization="", project="", **options)


@contextmanager
def calling(endpoint: openai.OpenAI) -> Iterator[None]:
    """Failures that outlast the client's own retries, as one clear line."""
    try:
        yield
    except openai.APIError as error:
        raise (Rejected if is_rejection(error) else RileyError)(describe(endpoint, error)) from None


def is_rejection(error: openai.APIError) -> bool:
    return isinstance(error, openai.APIStatusError) and error.status_code in (400, 413, 422)


def describe(endpoint: openai.OpenAI, error: openai.APIError) -> str:
    """Without the key, which some servers quote, or a password in the URL."""
    url = endpoint.base_url.copy_with(userinfo=b"")
    cause = str((error.body.get("message") if isinstance(error.body, dict) else None) or one_line(error))
    if endpoint.api_key != NO_KEY:
        cause = cause.replace(endpoint.api_key, "[the key]")
    status = f" answered {error.status_code}" if isinstance(error, openai.APIStatusError) else ""
    return f"{url}{status}: {cause}"
