"""Running contestants in turn, so that a busy machine slows them alike."""

import ctypes
import gc
import statistics
import sys
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress

import psutil

from riley.progress import note

# Takes the round's number, and returns its figures by name.
Contestant = Callable[[int], Mapping[str, float]]
Figures = dict[str, dict[str, list[float]]]
SAMPLE_SECONDS = 0.05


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


@contextmanager
def peak_memory(pid: int | None = None) -> Iterator[dict[str, float]]:
    """Of another process and its children; or, since contestants share this one, its rise over its idle size."""
    gc.collect()
    if sys.platform == "linux":
        ctypes.CDLL("libc.so.6").malloc_trim(0)  # or what the last contestant freed would serve this one
    processes = [psutil.Process(pid), *(psutil.Process(pid).children(recursive=True) if pid else ())]
    sizes, done, figures = [sum(process.memory_info().rss for process in processes)], threading.Event(), {}

    def watch() -> None:
        with suppress(psutil.NoSuchProcess):
            while not done.wait(SAMPLE_SECONDS):
                sizes.append(sum(process.memory_info().rss for process in processes))

    threading.Thread(target=watch, daemon=True).start()
    try:
        yield figures
    finally:
        done.set()
    figures |= {"peak GiB": max(sizes) / 2**30} if pid else {"working GiB": max(max(sizes) - sizes[0], 1) / 2**30}


def tokens_per_second(run: Callable[[int], int]) -> Contestant:
    """`run` returns how many tokens it made or trained on."""

    def contestant(number: int) -> dict[str, float]:
        with peak_memory() as memory:
            start = time.perf_counter()
            rate = run(number) / (time.perf_counter() - start)
        return {"tokens/s": rate, **memory}

    return contestant


def report(title: str, figures: Figures, peer: str) -> None:
    """Medians, and each round's ratio to the peer in that round: the median, then the range."""
    print(f"\n{title}")
    for key, theirs in figures[peer].items():
        for name, measured in figures.items():
            ratios = [ours / their for ours, their in zip(measured[key], theirs, strict=True)]
            against = "" if name == peer else _spread(ratios)
            print(f"  {key:24}{name:28}{statistics.median(measured[key]):10.4g}  {against}", flush=True)


def _spread(ratios: Sequence[float]) -> str:
    return f"{statistics.median(ratios):.3f}x ({min(ratios):.3f} to {max(ratios):.3f})"
