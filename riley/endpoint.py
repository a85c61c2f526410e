"""The one OpenAI client, for every endpoint that Riley calls."""

from collections.abc import Iterator
from contextlib import contextmanager

import openai

from riley.errors import RileyError, one_line


class Rejected(RileyError):
    """The request was at fault, and not the endpoint or the key."""


def client(base_url: str, api_key: str | None) -> openai.OpenAI:
    # Given no key, the client would send OPENAI_API_KEY to whatever server this is.
    return openai.OpenAI(base_url=base_url, api_key=api_key or "none", organization="", project="")


@contextmanager
def calling(endpoint: openai.OpenAI) -> Iterator[None]:
    """Failures that outlast the client's own retries, as one clear line."""
    try:
        yield
    except openai.APIStatusError as error:
        cause = error.body.get("message") if isinstance(error.body, dict) else None
        kind = Rejected if error.status_code in (400, 413, 422) else RileyError
        raise kind(f"{endpoint.base_url} answered {error.status_code}: {cause or one_line(error)}") from None
    except openai.APIError as error:
        raise RileyError(f"{endpoint.base_url}: {one_line(error)}") from None
