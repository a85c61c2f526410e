"""What a reply earns."""

import math
import numbers
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from statistics import fmean, stdev
from typing import TypeAlias

from riley.errors import RileyError, quote
from riley.judges.match import match
from riley.judges.protocol import Judgement
from riley.messages import Message
from riley.state import State

# TRL's, which keeps a group of nearly equal rewards from turning noise into a full-sized step.
SPREAD_FLOOR = 1e-4


@dataclass(frozen=True)
class Attempt:
    """What a user's reward function is given."""

    messages: list[Message]
    state: State
    reply: str
    finished: bool  # False if it ran into the limit on length
    judgement: Judgement


RewardFunction: TypeAlias = Callable[[Attempt], float | None]


def reward_parts(attempt: Attempt, extras: dict[str, RewardFunction]) -> dict[str, float] | None:
    """The reward, and what it is made of. It is None if a user's function has no opinion."""
    judgement = attempt.judgement
    matched = match(attempt.state, judgement.emotions)
    passed = judgement.passed and attempt.finished
    added: dict[str, float] = {}
    for name, function in extras.items():
        if (value := function(attempt)) is None:
            return None
        if not isinstance(value, numbers.Real) or not math.isfinite(value):
            raise RileyError(f"the reward function {name} returned {quote(value)}, not a finite number or None")
        added[name] = float(value)
    return {
        "reward": matched.overall * judgement.quality * passed + sum(added.values()),
        "match": matched.overall,
        "strength_match": matched.strength,
        "proportion_match": matched.proportions,
        "quality": judgement.quality,
        "pass_rate": float(passed),
        **added,
    }


def advantages(rewards: Sequence[float | None]) -> list[float | None]:
    """Normalised within the group, among the replies that have a reward."""
    known = [reward for reward in rewards if reward is not None]
    if len(known) < 2:
        return [None] * len(rewards)
    mean, spread = fmean(known), stdev(known) + SPREAD_FLOOR
    return [None if reward is None else (reward - mean) / spread for reward in rewards]
