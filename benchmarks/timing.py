"""Running contestants in turn, so that a busy machine slows them alike."""

import statistics
import time
from collections.abc import Callable, Mapping, Sequence

from riley.progress import note

# Takes the round's number, and returns its figures by name.
Contestant = Callable[[int], Mapping[str, float]]
Figures = dict[str, dict[str, list[float]]]


def interleave(contestants: Mapping[str, Contestant], rounds: int) -> Figures:
    """Round 0 warms up and is not kept. Each round starts with the next contestant."""
    figures: Figures = {name: {} for name in contestants}
    names = list(contestants)
    for number in range(rounds + 1):
        first = number % len(names)
        for name in names[first:] + names[:first]:
            measured = contestants[name](number)
            note(f"round {number}, {name}: " + ", ".join(f"{key} {value:.4g}" for key, value in measured.items()))
            for key, value in measured.items() if number else ():
                figures[name].setdefault(key, []).append(value)
    return figures


def tokens_per_second(run: Callable[[int], int]) -> Contestant:
    """`run` returns how many tokens it made or trained on."""

    def contestant(number: int) -> dict[str, float]:
        start = time.perf_counter()
        tokens = run(number)
        return {"tokens/s": tokens / (time.perf_counter() - start)}

    return contestant


def report(title: str, figures: Figures, peer: str) -> None:
    """Medians, and each round's ratio to the peer in that round: the median, then the range."""
    print(f"\n{title}")
    for key, theirs in figures[peer].items():
        for name, measured in figures.items():
            ratios = [ours / their for ours, their in zip(measured[key], theirs, strict=True)]
            against = "" if name == peer else _spread(ratios)
            print(f"  {key:24}{name:28}{statistics.median(measured[key]):10.4g}  {against}")


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"
