"""What a job would ask of its endpoints, for --dry-run."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from statistics import fmean

from riley.calls.caller import Question
from riley.config import RunConfig

BYTES_PER_TOKEN = 4  # about right for English


@dataclass(frozen=True)
class Forecast:
    stage: str
    endpoint: str  # a section of the config
    calls: int
    input_tokens: int
    output_tokens: int


def forecast(stage: str, endpoint: str, calls: int, samples: Sequence[Question], answer_tokens: int) -> Forecast:
    """For calls whose questions are like the samples."""
    size = fmean(len(json.dumps(sample, ensure_ascii=False).encode()) for sample in samples) if samples else 0
    return Forecast(stage, endpoint, calls, round(calls * size / BYTES_PER_TOKEN), calls * answer_tokens)


def stand_in(tokens: int) -> str:
    """As long as a reply that is not written yet."""
    return "x" * (tokens * BYTES_PER_TOKEN)


def forecast_table(forecasts: Sequence[Forecast], config: RunConfig) -> str:
    rows: list[tuple[str, str, Sequence[int], float | None]] = []
    for item in forecasts:
        endpoint = getattr(config, item.endpoint)
        if endpoint.model:
            counts = (item.calls, item.input_tokens, item.output_tokens)
            rows.append((item.stage, f"{item.endpoint}: {endpoint.model}", counts, endpoint.cost(*counts[1:])))
        else:
            rows.append((item.stage, f"{item.endpoint}: local", (0, 0, 0), 0))
    costs = [cost for *_, cost in rows if cost is not None]
    totals = [sum(row[2][column] for row in rows) for column in range(3)]
    rows.append(("total", "", totals, sum(costs) if len(costs) == len(rows) else None))
    width = max(len(row[1]) for row in rows) + 2
    lines = [f"{'stage':12}{'endpoint':{width}}{'calls':>10}{'input tokens':>16}{'output tokens':>16}{'cost':>12}"]
    for stage, name, (calls, inputs, outputs), cost in rows:
        money = "no prices" if cost is None else f"{cost:,.4f}"
        lines.append(f"{stage:12}{name:{width}}{calls:10,}{inputs:16,}{outputs:16,}{money:>12}")
    return "\n".join(lines)
