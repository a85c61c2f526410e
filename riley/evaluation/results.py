"""An evaluation's figures for results.json, and the files beside it."""

from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from riley.evaluation.findings import Findings, Measure
from riley.evaluation.methods.method import Method
from riley.store import digest, write_json_lines

REPLIES_FILE, REQUESTS_FILE = REPLY_FILES = ("replies.jsonl", "requests.jsonl")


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


def write_replies(out: Path, replies: Sequence[dict[str, Any]]) -> None:
    write_json_lines(out / REPLIES_FILE, replies)
    asked = (
        {key: reply[key] for key in ("messages", "emotion", "sampling")}
        for reply in replies
        if reply["task"] != "selection"
    )
    write_json_lines(
        out / REQUESTS_FILE, {digest(request["messages"], request["emotion"]): request for request in asked}.values()
    )
