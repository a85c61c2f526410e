"""results.json, and the files beside it."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from riley.errors import RileyError
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method
from riley.progress import note
from riley.runs import CACHE_FILE
from riley.store import digest, read_versioned, write_json, write_json_lines

RESULTS_FORMAT = 1
RESULTS_FILE, REPORT_FILE, REPLIES_FILE, REQUESTS_FILE = (
    "results.json",
    "report.html",
    "replies.jsonl",
    "requests.jsonl",
)
OUTPUTS = (REPORT_FILE, REPLIES_FILE, REQUESTS_FILE, RESULTS_FILE)


def summarise(findings: Findings, methods: Sequence[Method]) -> dict[str, Any]:
    """Each measure's estimates, and each module's or outside method's paired differences from the methods before it."""

    def described(measure: Measure) -> dict[str, Any]:
        present = [method for method in methods if method.name in measure.values]
        return {
            **{key: getattr(measure, key) for key in ("label", "better", "percent", "headline")},
            "methods": {method.name: asdict(measure.of(method.name)) for method in present},
            "differences": {
                method.name: {other.name: asdict(measure.of(method.name, other.name)) for other in present[:position]}
                for position, method in enumerate(present)
                if position and not method.is_baseline
            },
        }

    measures = {measure.name: described(measure) for measure in findings.measures}
    return {"about": findings.about, "measures": measures, **findings.details}


def check_folder(out: Path) -> None:
    """Before any work, and before the cache that marks the folder as Riley's is made."""
    if not (out / CACHE_FILE).exists() and (taken := [name for name in OUTPUTS if (out / name).exists()]):
        raise RileyError(f"{out} has a {taken[0]} that no evaluation here wrote; choose another --out")
    if (out / RESULTS_FILE).exists():
        read_versioned(out / RESULTS_FILE, RESULTS_FORMAT)


def set_aside(out: Path, results: Mapping[str, Any]) -> None:
    """Other results are moved, and not written over."""
    if (out / RESULTS_FILE).exists():
        earlier = digest(read_versioned(out / RESULTS_FILE, RESULTS_FORMAT))
        if earlier != digest(_storable(results)):
            folder = out / "earlier" / earlier[:12]
            folder.mkdir(parents=True, exist_ok=True)
            for name in OUTPUTS:
                if (out / name).exists():
                    (out / name).replace(folder / name)
            note(f"the earlier results are now in {folder}")


def write_results(out: Path, results: dict[str, Any], replies: Sequence[dict[str, Any]]) -> None:
    write_json_lines(out / REPLIES_FILE, replies)
    asked = (
        {key: reply[key] for key in ("messages", "emotion", "sampling")}
        for reply in replies
        if reply["task"] != "selection"
    )
    write_json_lines(
        out / REQUESTS_FILE, {digest(request["messages"], request["emotion"]): request for request in asked}.values()
    )
    write_json(out / RESULTS_FILE, _storable(results))


def _storable(results: Mapping[str, Any]) -> Any:
    return _without_nan({"format_version": RESULTS_FORMAT, **results})


def _without_nan(value: Any) -> Any:
    """JSON has no NaN."""
    if isinstance(value, dict):
        return {key: _without_nan(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return list(map(_without_nan, value))
    return None if isinstance(value, float) and math.isnan(value) else value
