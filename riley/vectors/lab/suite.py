"""`riley vectors lab`: the experiments, into one report."""

import importlib
from pathlib import Path
from typing import Any

from riley.config import RunConfig
from riley.progress import note
from riley.report.page import Section, write_page
from riley.report.results import REPORT_FILE, check_folder, set_aside, write_results
from riley.vectors.lab.controls import DRAWS
from riley.vectors.lab.study import Skipped, open_study

VECTORS_FILE = "vectors.safetensors"
HOW_TO_READ = (
    "A vector is the mean residual over an emotion's stories, less the mean over the emotions. It shows how the model "
    "represents a text's emotions, and is no evidence of what the model feels.",
    "Beneath a measured value is its 95% interval, from a jackknife that leaves out an eighth of the stories at a "
    f"time, unless the section says otherwise. Beside it is the mean of {DRAWS} runs with the labels shuffled, and "
    "with random directions for the vectors; p is how often such a run does as well.",
)


def run_lab(config: RunConfig, out: str | Path) -> dict[str, Any]:
    """Write report.html, results.json and the vectors into `out`, and return the results."""
    out = Path(out).expanduser()
    check_folder(out, [VECTORS_FILE])
    with open_study(config, out) as study:
        figures, sections, skipped = {}, [], {}
        for name in dict.fromkeys(config.lab.experiments):
            note(f"-- {name}")
            experiment = importlib.import_module(f"riley.vectors.lab.{name}")
            try:
                outcome = experiment.run(study)
            except Skipped as reason:
                skipped[name] = f"{experiment.TITLE} was left out: {reason}."
                note(skipped[name])
            else:
                figures[name] = {**outcome.figures, "warnings": list(outcome.warnings)}
                sections.append(Section(experiment.TITLE, outcome.about, outcome.warnings, outcome.parts))
        vectors = study.sums.vectors()
        plan = {"vectors": vectors.origin.model_dump(), "settings": config.lab.model_dump(mode="json")}
        results = {**plan, "layer": study.layer, "skipped": skipped, "experiments": figures}
        set_aside(out, results, [VECTORS_FILE])
        vectors.save(out / VECTORS_FILE)
        first = Section("How to read this", HOW_TO_READ, list(skipped.values()))
        write_page(out / REPORT_FILE, "Emotion vectors", config.base, [first, *sections])
        write_results(out, results)
    return results
