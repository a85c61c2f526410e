"""Finding the state that a request asks for, by whatever spelling."""

from collections.abc import Sequence
from typing import Any

from riley.errors import RileyError, quote, suggest
from riley.serving.errors import ApiError
from riley.serving.settings import ServerSettings
from riley.state import FIELD, Dial, State, looks_like_state, parse_state

# The second is vLLM's own place for a plugin's fields.
SPELLINGS = (FIELD, f"vllm_xargs.{FIELD}")
NESTS = ("vllm_xargs", "extra_body", "extra_args", "sampling_params")
NUMBER_FIELDS = ("temperature", "top_p", "seed", "n", "max_tokens")  # a dial may share a name with one
MAX_FIELDS = 1000


def mentions(body: dict[str, Any], dials: Sequence[Dial], prefix: str = "") -> dict[str, Any]:
    """Every field that looks like a state, under its dotted path. vLLM would ignore most, and answer unsteered."""
    if len(body) > MAX_FIELDS:
        raise ApiError(400, f"the request has more than {MAX_FIELDS} fields")
    found = {}
    for key, value in body.items():
        # A dial's name counts only with a number, since a dial may be called `stream` or `user`.
        if value is not None and looks_like_state(
            key, dials if type(value) in (int, float) and key not in NUMBER_FIELDS else ()
        ):
            found[prefix + key] = value
        elif key in NESTS and isinstance(value, dict) and prefix.count(".") < 2:
            found.update(mentions(value, dials, f"{prefix}{key}."))
    return found


def requested_state(body: dict[str, Any], settings: ServerSettings, dials: Sequence[Dial]) -> State:
    """The request's own `emotion`, or else that of its model, or else the server's default."""
    given = mentions(body, dials)
    if strays := given.keys() - set(SPELLINGS):
        raise ApiError(400, f"{quote(min(strays))} would be ignored; send a top-level field {FIELD!r}", FIELD)
    if len(given) > 1:
        raise ApiError(400, f"give {' or '.join(SPELLINGS)}, not both", FIELD)
    named = named_state(body, settings)
    if not given:
        return settings.default_state if named is None else named
    try:
        return parse_state(given.popitem()[1], dials)
    except RileyError as error:
        raise ApiError(400, str(error), FIELD) from None


def named_state(body: dict[str, Any], settings: ServerSettings) -> State | None:
    model = body.get("model")
    if not isinstance(model, str) or not model.startswith(f"{settings.name}:"):
        return None
    models = {name.casefold(): state for name, state in settings.models.items()}
    if model.casefold() not in models:
        raise ApiError(404, f"no model {quote(model)}{suggest(model, settings.models)}", "model")
    return models[model.casefold()]
