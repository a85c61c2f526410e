"""Progress and notices. They go to standard error, which leaves standard output to results."""

import sys

from tqdm import tqdm


def note(message: str) -> None:
    tqdm.write(message, file=sys.stderr)


def bar(description: str, total: int, initial: int = 0) -> tqdm:
    # A log file needs no more than a line now and then.
    interval = 0.1 if sys.stderr.isatty() else 30
    return tqdm(desc=description, total=total, initial=initial, delay=1, mininterval=interval, maxinterval=60)
