"""A mood that lasts a conversation: plain data, and the rule that takes it from one turn to the next."""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Any, Self, TypeAlias

from pydantic import Field, PositiveFloat, model_validator

from riley.config import Settings
from riley.errors import RileyError, located, quote, suggest
from riley.state import Dial, State, parse_state

MOOD_FORMAT = 1
MAX_EVENTS = 1000
SETTLED = 0.001  # this near the baseline, a dial is back at it

# How far each dial is pushed: 1 is all the way to 1, and -1 all the way to 0.
Pushes: TypeAlias = dict[str, Annotated[float, Field(ge=-1, le=1)]]


class Mood(Settings):
    """It never changes: `after` gives the next one."""

    format_version: int = Field(MOOD_FORMAT, ge=1, le=MOOD_FORMAT)
    baseline: State | str = {}
    half_life: PositiveFloat = Field(2, description="turns in which it gets half of the way back to the baseline")
    empathy: float = Field(0.5, ge=0, le=1, description="how far an emotion in the message pushes that same dial")
    reactions: dict[str, Pushes] = Field({}, description="in place of that, for an emotion in the message")
    events: dict[str, Pushes] = Field({}, max_length=MAX_EVENTS, description="that the application can report")
    state: State | str = Field({}, description="now; the baseline unless it is given")

    @model_validator(mode="before")
    @classmethod
    def _start_at_baseline(cls, values: object) -> object:
        if isinstance(values, dict) and values.get("state") is None:
            return {**values, "state": values.get("baseline", {})}
        return values

    @property
    def listens(self) -> bool:
        """Whether the user's message can move it."""
        return bool(self.empathy or any(self.reactions.values()))

    def checked(self, dials: Sequence[Dial]) -> Self:
        """With the dials' own spellings."""

        def state(place: str, given: object) -> State:
            with located(place):
                return parse_state(given, dials)

        def renamed(place: str, given: Mapping[str, Any]) -> dict[str, Any]:
            state(place, dict.fromkeys(given, 1))
            return {next(iter(state(place, {name: 1}))): value for name, value in given.items()}

        reactions = renamed("reactions", self.reactions)
        update = {
            "baseline": state("baseline", self.baseline),
            "state": state("state", self.state),
            "reactions": {felt: renamed(f"reactions.{felt}", pushes) for felt, pushes in reactions.items()},
            "events": {event: renamed(f"events.{event[:100]}", pushes) for event, pushes in self.events.items()},
        }
        return self.model_copy(update=update)

    def after(self, dials: Sequence[Dial], felt: Mapping[str, float] | None = None, events: Sequence[str] = ()) -> Self:
        """One turn on: it drifts towards the baseline, and is then pushed by what the user `felt` and by events."""
        mood = self.checked(dials)
        baseline, state = parse_state(mood.baseline, dials), parse_state(mood.state, dials)
        causes = [
            (mood.reactions.get(name, {name: mood.empathy}), size) for name, size in parse_state(felt, dials).items()
        ]
        causes += [(mood.events[event], 1.0) for event in self.check_events(events)]
        values = {}
        for name in (dial.name for dial in dials):
            rest = baseline.get(name, 0)
            value = rest + (state.get(name, 0) - rest) * 0.5 ** (1 / mood.half_life)
            # Each push takes its share of the room that is left, so that no order matters and no dial leaves 0 to 1.
            pushes = [size * own.get(name, 0) for own, size in causes]
            up, down = (1 - math.prod(1 - max(sign * push, 0) for push in pushes) for sign in (1, -1))
            value += up * (1 - value) - down * value
            values[name] = rest if abs(value - rest) < SETTLED else round(value, 6)
        return mood.model_copy(update={"state": parse_state(values, dials)})

    def check_events(self, events: Sequence[str]) -> Sequence[str]:
        if isinstance(events, str) or len(events) > MAX_EVENTS:
            raise RileyError(f"events must be a list of at most {MAX_EVENTS} names")
        for event in events:
            if event not in self.events:
                raise RileyError(f"the mood has no event {quote(event)}{suggest(str(event), self.events)}")
        return events
