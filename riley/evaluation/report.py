"""An evaluation's report, and its table for a terminal."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from riley.evaluation.findings import Findings
from riley.report.page import Cell, Section, Table, number, write_page
from riley.state import format_state
from riley.store import digest

SAMPLE_CONVERSATIONS = 3
SAMPLE_STATES = 8
USES = {
    "purity": "clustering and wording",
    "rating": "intensity, composition, risk, capability, refusal, persona and turns",
}
ARROWS = {"higher": " \N{UPWARDS ARROW}", "lower": " \N{DOWNWARDS ARROW}", None: ""}


def write_report(
    path: Path, results: dict[str, Any], findings: Mapping[str, Findings], replies: Sequence[dict[str, Any]]
) -> None:
    methods = results["methods"]
    caption = "Means, with 95% intervals beneath. An arrow shows which way is better, and the best is bold"
    summary = Table(caption, ["", *methods], _headlines(results))
    sections = [Section("Summary", _variants(results), warnings=results["warnings"], parts=[summary])]
    for name, task in results["tasks"].items():
        measures = list(task["measures"].values())
        tables = [Table("All measures", ["", *methods], [_row(m, methods) for m in measures]), *_differences(measures)]
        parts = [*tables, *findings[name].parts] if measures else []
        sections.append(Section(task["title"], [task["about"]], findings[name].warnings, parts))
    sections.append(
        Section(
            "Replies",
            ["Unedited, and the first of each task. replies.jsonl has them all."],
            parts=_samples(results, replies),
        )
    )
    sections.append(Section("Method", _method(results), parts=_choices(results)))
    plan = results["plan"]
    write_page(path, "Riley evaluation", f"{plan['base']}, on {plan['conversations']}", sections)


def terminal_table(results: dict[str, Any]) -> str:
    rows = [["", *results["methods"]], *_headlines(results)]
    texts = [[cell if isinstance(cell, str) else cell.text for cell in row] for row in rows]
    texts = [row if len(row) == 1 else [f"  {row[0].rstrip(''.join(ARROWS.values()))}", *row[1:]] for row in texts]
    widths = [max(len(row[column]) for row in texts if len(row) > 1) for column in range(len(texts[0]))]
    lines = (
        row[0].ljust(widths[0])
        + "".join(text.rjust(width + 2) for text, width in zip(row[1:], widths[1:], strict=False))
        for row in texts
    )
    return "\n".join(line.rstrip() for line in lines)


def _headlines(results: dict[str, Any]) -> list[Sequence[Cell | str]]:
    rows: list[Sequence[Cell | str]] = []
    for task in results["tasks"].values():
        if shown := [_row(measure, results["methods"]) for measure in task["measures"].values() if measure["headline"]]:
            rows += [
                [task["title"] + (": these choices mean nothing" if task.get("choices_mean_nothing") else "")],
                *shown,
            ]
    return rows


def _row(measure: dict[str, Any], methods: Sequence[str]) -> list[Cell | str]:
    estimates, percent = measure["methods"], measure["percent"]
    means = [estimate["mean"] for estimate in estimates.values() if not np.isnan(estimate["mean"])]
    best = (
        {"higher": max, "lower": min}[measure["better"]](means) if measure["better"] and len(set(means)) > 1 else None
    )
    cells = (
        _cell(estimates[m], percent, strong=estimates[m]["mean"] == best) if m in estimates else "n/a" for m in methods
    )
    return [_label(measure), *cells]


def _label(measure: dict[str, Any]) -> str:
    return measure["label"] + (", %" if measure["percent"] else "") + ARROWS[measure["better"]]


def _cell(estimate: dict[str, float], percent: bool, strong: bool, signed: bool = False) -> Cell:
    mean, low, high = (number(estimate[key], percent, signed) for key in ("mean", "low", "high"))
    return Cell(mean, f"{low} to {high}", strong)


def _differences(measures: Sequence[dict[str, Any]]) -> list[Table]:
    tables = []
    for method in dict.fromkeys(name for measure in measures for name in measure["differences"]):
        gaps = [(measure, measure["differences"][method]) for measure in measures if method in measure["differences"]]
        others = list(dict.fromkeys(other for _, gap in gaps for other in gap))
        rows: list[list[Cell | str]] = []
        for measure, gap in gaps:
            cells = (
                _cell(gap[o], measure["percent"], gap[o]["low"] * gap[o]["high"] > 0, signed=True)
                if o in gap
                else "n/a"
                for o in others
            )
            rows.append([_label(measure), *cells])
        caption = f"{method}, less each other method: paired, and bold where the interval leaves out 0"
        tables.append(Table(caption, ["", *others], rows, folded=True))
    return tables


def _samples(results: dict[str, Any], replies: Sequence[dict[str, Any]]) -> list[Table]:
    """Side by side, wherever every method that took part was given the same conversation and state."""
    tables = []
    for name, task in results["tasks"].items():
        own = [reply for reply in replies if reply["task"] == name]
        methods = list(dict.fromkeys(reply["method"] for reply in own))
        answers: dict[str, dict[str, dict[str, dict[str, Any]]]] = {}
        for reply in own:
            states = answers.setdefault(digest(reply["messages"]), {})
            # In AxBench, each method has its own strength.
            state = " ".join(reply["emotion"]) if name == "axbench" else format_state(reply["emotion"])
            states.setdefault(state, {})[reply["method"]] = reply
        rows: list[list[Cell | str]] = []
        for states in answers.values():
            whole = {state: given for state, given in states.items() if len(given) == len(methods)}
            if whole and sum(len(row) == 1 for row in rows) < SAMPLE_CONVERSATIONS:
                messages = next(iter(whole.values()))[methods[0]]["messages"]
                rows.append(["\n".join(f"{message['role']}: {message['content']}" for message in messages)])
                for state in list(whole)[:SAMPLE_STATES]:
                    rows.append([state.replace(",", " "), *(_reply(whole[state][method]) for method in methods)])
        if rows and not (name == "wording" and "clustering" in results["tasks"]):
            tables.append(Table(task["title"], ["", *methods], rows, prose=True, folded=name != "clustering"))
    return tables


def _reply(reply: dict[str, Any]) -> Cell:
    return Cell(reply["reply"], "cut off" if reply["finish_reason"] == "length" else "")


def _method(results: dict[str, Any]) -> list[str]:
    plan, settings = results["plan"], results["plan"]["settings"]
    return [
        f"Every method is asked the same, with the same seeds, at temperature {settings['temperature']:g} and top-p "
        f"{settings['top_p']:g}, for up to {settings['max_new_tokens']} tokens unless a task says otherwise. Whether "
        "an outside method keeps to that is not checked. A failed judgement is left out.",
        "Intervals resample whole conversations, or templates. Those of purity hold each reply's neighbours fixed, "
        "which makes them a little narrow.",
        f"The judge is {plan['judge']}. It sees the plain conversation and the reply, and neither method nor state; "
        "for AxBench it is also told which emotion to look for.",
    ]


def _variants(results: dict[str, Any]) -> list[str]:
    chosen = [
        f"For {USES[criterion]}, "
        + " and ".join(f'{name} is "{max(merits, key=merits.get)}"' for name, merits in methods.items())
        for criterion, methods in results["selection"].items()
    ]
    return [". ".join(chosen) + "."] if chosen else []


def _choices(results: dict[str, Any]) -> list[Table]:
    return [
        Table(
            f"Candidates on development conversations, by {criterion}. The bold ones are used for {USES[criterion]}",
            ["", criterion],
            [
                [variant, Cell(number(merit), strong=variant == max(merits, key=merits.get))]
                for merits in methods.values()
                for variant, merit in merits.items()
            ],
        )
        for criterion, methods in results["selection"].items()
    ]
