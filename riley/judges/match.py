"""How well the emotions that a judge read match those that were asked for."""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Match:
    strength: float
    proportions: float

    @property
    def overall(self) -> float:
        """1 at the requested state, and less anywhere else."""
        return self.strength * self.proportions


def match(requested: Mapping[str, float], judged: Mapping[str, float]) -> Match:
    """A state's strength is its largest dial. A miss counts as a share of the worst that is possible."""
    asked, read = (max(state.values(), default=0.0) for state in (requested, judged))
    return Match(1 - abs(read - asked) / max(asked, 1 - asked), 1 - composition_error(requested, judged))


def composition_error(requested: Mapping[Any, float], judged: Mapping[Any, float]) -> float:
    """The share of the judged emotion that would have to move to other dials: the total variation distance."""
    asked, read = math.fsum(requested.values()), math.fsum(judged.values())
    if not asked or not read:
        return float(asked != read)
    gaps = (abs(requested.get(name, 0) / asked - judged.get(name, 0) / read) for name in {*requested, *judged})
    return min(1.0, math.fsum(gaps) / 2)
