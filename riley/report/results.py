"""results.json, and the folder that holds it beside a report."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from riley.errors import RileyError
from riley.progress import note
from riley.runs import CACHE_FILE
from riley.store import digest, file_hash, read_versioned, write_json

RESULTS_FORMAT = 1
RESULTS_FILE, REPORT_FILE = "results.json", "report.html"


def check_folder(out: Path, others: Sequence[str] = ()) -> None:
    """Before any work, and before the cache that marks the folder as Riley's is made. `others` are further outputs."""
    taken = [name for name in (REPORT_FILE, *others, RESULTS_FILE) if (out / name).exists()]
    if taken and not (out / CACHE_FILE).exists():
        raise RileyError(f"{out} has a {taken[0]} that Riley did not write here; choose another --out")
    if (out / RESULTS_FILE).exists():
        read_versioned(out / RESULTS_FILE, RESULTS_FORMAT)


def set_aside(out: Path, results: Mapping[str, Any], others: Sequence[str] = ()) -> None:
    """Other results are moved, and not written over."""
    present = [path for name in (REPORT_FILE, *others, RESULTS_FILE) if (path := out / name).exists()]
    kept = read_versioned(out / RESULTS_FILE, RESULTS_FORMAT) if (out / RESULTS_FILE).exists() else None
    if present and digest(kept) != digest(_storable(results)):
        folder = out / "earlier" / digest(list(map(file_hash, present)))[:12]
        folder.mkdir(parents=True, exist_ok=True)
        for path in present:
            path.replace(folder / path.name)
        note(f"what was there is now in {folder}")


def write_results(out: Path, results: Mapping[str, Any]) -> None:
    write_json(out / RESULTS_FILE, _storable(results))


def _storable(results: Mapping[str, Any]) -> Any:
    return _finite({"format_version": RESULTS_FORMAT, **results})


def _finite(value: Any) -> Any:
    """JSON has no NaN or infinity."""
    if isinstance(value, dict):
        return {str(key): _finite(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_finite, value))
    return None if isinstance(value, float) and not math.isfinite(value) else value
