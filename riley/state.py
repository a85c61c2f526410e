"""Dials, and the state that sets them."""

import difflib
import json
import math
import numbers
import re
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from typing import Annotated, Any, TypeAlias

from pydantic import AfterValidator, BaseModel, ConfigDict, Field

from riley.errors import RileyError, quote, suggest
from riley.text import announces, uses_any

# A checked state: the module's own dial names, in its order, without zeros.
State: TypeAlias = dict[str, float]
StateLike: TypeAlias = Mapping[str, float] | str | None

FIELD = "emotion"  # where a request or a file's row gives its state
NEUTRAL_WORDS = ("neutral", "none")
MAX_STATE_CHARACTERS = 10_000
DERIVED_VALUES = 2  # valence and arousal


class Dial(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    name: str = Field(pattern=r"^[^\W\d][\w-]*$", max_length=64)
    description: str = ""
    valence: float = Field(0.0, ge=-1, le=1)
    arousal: float = Field(0.0, ge=-1, le=1)
    # Words that name the dial, which a reply that shows it has no need of.
    words: tuple[str, ...] = ()
    # Emotion words whose stories stand for the dial in the vector baseline; its own name, if there are none.
    akin: tuple[str, ...] = ()
    # GoEmotions' labels that count as the dial when a local judge is trained.
    goemotions: tuple[str, ...] = ()

    def is_named_in(self, text: str) -> bool:
        return uses_any(text, (self.name, *self.words)) or announces(text, self.akin)


def _check_names(dials: tuple[Dial, ...]) -> tuple[Dial, ...]:
    names = [dial.name.casefold() for dial in dials]
    for name in names:
        if names.count(name) > 1:
            raise RileyError(f"dial {name!r} is given twice")
        if name in NEUTRAL_WORDS:
            raise RileyError(f"{name!r} means all dials at zero, so no dial can have that name")
    return dials


Dials: TypeAlias = Annotated[tuple[Dial, ...], Field(min_length=1), AfterValidator(_check_names)]


def parse_state(emotion: object, dials: Sequence[Dial]) -> State:
    """Check a mapping, or text such as `joy=0.8,calm=0.2`, against a module's dials."""
    names = {dial.name.casefold(): dial.name for dial in dials}
    given: State = {}
    for key, value in _settings(emotion):
        folded = str(key).strip().casefold()
        if folded not in names:
            raise RileyError(
                f"unknown dial {quote(key)}{suggest(folded, names.values())}; the dials are {', '.join(names.values())}"
            )
        name = names[folded]
        if name in given:
            raise RileyError(f"dial {name!r} is given twice")
        if isinstance(value, bool) or not isinstance(value, numbers.Real) or not 0 <= value <= 1:  # type: ignore[operator]
            raise RileyError(f"dial {name!r} must be a number from 0 to 1, not {quote(value)}")
        given[name] = float(value)
    return {name: given[name] for name in names.values() if given.get(name)}


def _settings(emotion: object) -> Iterable[tuple[Any, Any]]:
    if emotion is None:
        return ()
    if isinstance(emotion, Mapping):
        return emotion.items()
    if not isinstance(emotion, str):
        raise RileyError(f"emotion must map dial names to numbers from 0 to 1, not be {quote(emotion)}")
    if len(emotion) > MAX_STATE_CHARACTERS:
        raise RileyError(f"emotion is longer than {MAX_STATE_CHARACTERS} characters")
    text = " ".join(emotion.split())
    if text.startswith("{"):
        try:
            return json.loads(text, object_pairs_hook=list)
        except (ValueError, RecursionError):
            raise RileyError(f"emotion {quote(text)} is not valid JSON") from None
    if text.casefold() in NEUTRAL_WORDS:
        return ()
    # No name starts with a digit, so a comma before one is a decimal comma.
    parts = re.split(r"[; ]|,(?!\d)", re.sub(r" ?[=:] ?", "=", text))
    return [_setting(part) for part in parts if part]


def _setting(text: str) -> tuple[str, float | str]:
    name, separator, value = text.partition("=")
    if not separator:
        return name, 1.0
    try:
        return name, float(value.replace(",", "."))
    except ValueError:
        return name, value


def looks_like_state(field: str, dials: Sequence[Dial]) -> bool:
    """Whether whoever wrote this field's name probably meant it to steer."""
    name = field[:100].strip().casefold()
    return _resembles_field(name) or any(name == dial.name.casefold() for dial in dials)


@lru_cache(maxsize=1024)
def _resembles_field(name: str) -> bool:
    return bool(difflib.get_close_matches(name, [FIELD], cutoff=0.85))


def format_state(state: State) -> str:
    return ",".join(f"{name}={value:g}" for name, value in state.items()) or NEUTRAL_WORDS[0]


def state_vector(state: State, dials: Sequence[Dial]) -> list[float]:
    """What the neurons read: every dial, then valence and arousal.

    Those two are the dials' own, weighted by the state. Dividing only by a total above 1 keeps them
    within -1 to 1, and lets them fade to zero with the dials.
    """
    values = [state.get(dial.name, 0.0) for dial in dials]
    total = max(1.0, math.fsum(values))
    valence = math.fsum(value * dial.valence for value, dial in zip(values, dials, strict=True))
    arousal = math.fsum(value * dial.arousal for value, dial in zip(values, dials, strict=True))
    return [*values, valence / total, arousal / total]
