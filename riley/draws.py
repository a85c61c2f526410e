"""Random states, drawn as in the Riley paper's RL loop."""

from collections.abc import Sequence
from random import Random

from riley.state import Dial, State

NEUTRAL_SHARE = 0.1
WEAKEST = 0.2
LARGEST_MIX = 4


def draw_state(dials: Sequence[Dial], random: Random, neutral_share: float = NEUTRAL_SHARE) -> State:
    """Half single dials and half mixes of two to four. A state's intensity is that of its strongest dial."""
    if random.random() < neutral_share:
        return {}
    mixed = len(dials) > 1 and random.random() < 0.5
    count = random.randint(2, min(LARGEST_MIX, len(dials))) if mixed else 1
    # No part of a mix is under a fifth of another, where no reader could tell that it is there.
    parts = {dial.name: random.uniform(0.2, 1) for dial in random.sample(dials, count)}
    scale = random.uniform(WEAKEST, 1) / max(parts.values())
    return {dial.name: round(parts[dial.name] * scale, 2) for dial in dials if dial.name in parts}
