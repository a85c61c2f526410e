"""`riley eval`: every method on every task, into one report."""

import importlib
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from riley.base.architecture import check_fits
from riley.base.loading import BaseSource
from riley.checkpoint import load_module, weights_hash
from riley.config import RunConfig
from riley.encoders import SentenceEncoder
from riley.engines.opening import open_engines
from riley.errors import RileyError
from riley.evaluation import scorers
from riley.evaluation.bench import Bench, for_all
from riley.evaluation.findings import Findings
from riley.evaluation.inputs import Inputs
from riley.evaluation.methods.lineup import base_variant, lineup
from riley.evaluation.methods.vector import matched_vectors
from riley.evaluation.rating import LlmRater, ProxyRater
from riley.evaluation.report import write_report
from riley.evaluation.results import REPLY_FILES, summarise, write_replies
from riley.judges.llm import LlmJudge
from riley.judges.opening import open_judge
from riley.neurons import Neurons
from riley.progress import note
from riley.report.results import REPORT_FILE, check_folder, set_aside, write_results
from riley.runs import CACHE_FILE, locked
from riley.store import digest, open_store


@dataclass(frozen=True)
class Evaluation:
    results: dict[str, Any]
    report: Path


def evaluate(
    config: RunConfig, out: Path, folders: Sequence[Path], outside: Sequence[str] = (), base: str | None = None
) -> Evaluation:
    """Compare the modules in `folders`, and any outside methods, on their own base or on `base`.

    The vectors are matched to the last module.
    """
    named = _named(folders)
    modules = {name: load_module(folder) for name, folder in named.items()}
    last = list(modules.values())[-1]
    source = _common_base(modules, base)
    config = config.model_copy(update={"dials": last.config.dials})
    inputs = Inputs.load(config)
    check_folder(out, REPLY_FILES)
    with (
        locked(out),
        open_store(out / CACHE_FILE) as store,
        open_judge(config, out, "eval_judge", folders) as judge,
        open_engines(config, source) as engines,
    ):
        encoder, judged = SentenceEncoder(config.eval.encoder, config.device, store), scorers.cached_judge(judge, store)
        emotion_encoder, warnings = scorers.emotion_encoder(config, out, store)
        encoders = [encoder, *filter(None, [emotion_encoder])]
        warnings += scorers.shared_scorers(config, judge, encoders, named)
        rater = LlmRater(judge.caller) if isinstance(judge, LlmJudge) else ProxyRater(judged, encoder)
        bench = Bench(
            config, inputs, judged, rater, encoder, emotion_encoder, base_variant(engines, store, last), store
        )
        requests = bench.requests(bench.selection_trials())
        bench.methods = lineup(
            bench, engines, modules, outside, lambda: matched_vectors(config, engines, last, requests, store, out)
        )
        findings: dict[str, Findings] = dict(for_all(config.eval.tasks, lambda task: (task, _run(task, bench))))
        absences = [
            f"{method} has no figure for some of {task}: {why}." for (task, method), why in bench.absences.items()
        ]
        if bench.judged[False]:
            warnings.append(f"{bench.judged[False]} of {bench.judged.total()} judgements are missing, and left out.")
        results: dict[str, Any] = {
            "plan": _plan(bench, source, modules, outside) | {"judge": scorers.judge_name(config, judge)},
            "methods": [method.name for method in bench.methods],
            "warnings": [*warnings, *inputs.warnings, *(w for f in findings.values() for w in f.warnings), *absences],
            "tasks": {
                name: {"title": _task(name).TITLE, **summarise(f, bench.methods)} for name, f in findings.items()
            },
            "selection": bench.choices,
        }
        set_aside(out, results, REPLY_FILES)
        write_report(out / REPORT_FILE, results, findings, bench.replies)
        write_replies(out, bench.replies)
        write_results(out, results)
    return Evaluation(results, out / REPORT_FILE)


def _task(name: str) -> Any:
    return importlib.import_module(f"riley.evaluation.tasks.{name}")


def _run(name: str, bench: Bench) -> Findings:
    note(f"-- {name}")
    bench.task = name
    return _task(name).run(bench)


def _named(folders: Sequence[Path]) -> dict[str, Path]:
    """By their folders' names, and their parents' too where those are alike."""
    resolved = list(dict.fromkeys(folder.resolve() for folder in folders))
    for depth in range(1, max(len(folder.parts) for folder in resolved) + 1):
        named = {"/".join(folder.parts[-depth:]): folder for folder in resolved}
        if len(named) == len(resolved):
            break
    return named


def _common_base(modules: dict[str, Neurons], base: str | None) -> BaseSource:
    (first_name, first), *others = modules.items()
    for name, module in others:
        for key in ("base_model", "chat_template_kwargs") if base is None else ("chat_template_kwargs",):
            if getattr(module.config, key) != getattr(first.config, key):
                raise RileyError(f"{first_name} and {name} have different {key}, so they cannot share baselines")
        if [dial.name for dial in module.config.dials] != [dial.name for dial in first.config.dials]:
            raise RileyError(f"{first_name} and {name} have different dials")
    source = BaseSource.of(first.config, base).pinned()
    for module in modules.values():
        check_fits(source.config(), module.config)
    return source


def _plan(bench: Bench, source: BaseSource, modules: dict[str, Neurons], outside: Sequence[str]) -> dict[str, Any]:
    config, dialogues = bench.config, bench.inputs.dialogues
    origin = " and ".join(Path(name).name for name in config.eval.dialogues) or "the corpus"
    return {
        "base": source.name,
        "base_fingerprint": source.fingerprint(),
        "modules": {name: weights_hash(module.state_dict()) for name, module in modules.items()},
        "outside_methods": list(outside),
        "conversations": f"{len(dialogues)} {config.eval.split} conversations from {origin}",
        "settings": config.eval.model_dump(mode="json"),
        **config.model_dump(include={"engine", "dtype", "seed"}),
        "replies": digest(bench.replies),
    }
