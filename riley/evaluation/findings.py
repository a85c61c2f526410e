"""What a task finds."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike, NDArray

from riley.report.page import Plot, Table, number
from riley.stats import Estimate, estimate, estimate_statistic


@dataclass(frozen=True)
class Measure:
    """Every method's values are for the same trials, so differences are paired. NaN is a missing value."""

    name: str
    label: str
    values: Mapping[str, ArrayLike]
    groups: ArrayLike  # each value's conversation or template
    better: Literal["higher", "lower"] | None = "higher"
    percent: bool = False
    headline: bool = False
    # In place of the mean. The values then have a row for each group, and it is given any stack of such arrays.
    statistic: Callable[[NDArray], NDArray] | None = None

    def of(self, method: str, less: str | None = None) -> Estimate:
        own = np.asarray(self.values[method], dtype=float)
        other = None if less is None else np.asarray(self.values[less], dtype=float)
        if (statistic := self.statistic) is None:
            found = estimate(own if other is None else own - other, self.groups)
            is_share = self.percent and self.better and other is None
            return replace(found, low=max(found.low, 0), high=min(found.high, 1)) if is_share else found
        return estimate_statistic(
            lambda picks: statistic(own[picks]) - (0 if other is None else statistic(other[picks])), len(own)
        )


@dataclass(frozen=True)
class Findings:
    about: str
    measures: list[Measure]
    details: dict[str, Any] = field(default_factory=dict)  # for results.json
    parts: list[Table | Plot] = field(default_factory=list)  # for the report
    warnings: list[str] = field(default_factory=list)


def by_dial(values: Mapping[str, ArrayLike], names: list[str]) -> dict[str, dict[str, float]]:
    return {
        method: dict(zip(names, np.asarray(row, dtype=float).tolist(), strict=True)) for method, row in values.items()
    }


def dial_table(caption: str, values: Mapping[str, Mapping[str, float]], percent: bool = False) -> Table:
    """A row for each method, and a column for each dial."""
    names = list(next(iter(values.values()), {}))
    rows = [[method, *(number(row[name], percent) for name in names)] for method, row in values.items()]
    return Table(caption, ["", *names], rows)
