"""Reading a module with the vectors: which emotions each dial's neurons write towards.

Shape suffixes: D dials, W words, L steered layers, H hidden size.
"""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riley.base.loading import BaseSource
from riley.checkpoint import find_module, load_module
from riley.config import Sampling
from riley.engines.opening import open_engines
from riley.engines.protocol import Continuation, Request
from riley.engines.transformers import TransformersEngine
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.report import plots
from riley.report.page import Cell, Table
from riley.runs import modules_of
from riley.vectors.emotion_vectors import cosines
from riley.vectors.lab.controls import controlled, score_table, without_each_group
from riley.vectors.lab.study import Outcome, Skipped, Study
from riley.vectors.steering import added_terms, words_for

TITLE = "A module's dials"
NEAREST = 3
SAMPLING = Sampling(max_new_tokens=48, temperature=0)


def run(study: Study) -> Outcome:
    neurons = _module(study)
    dials, layers = (
        neurons.config.dials,
        [layer.number for layer in neurons.config.layers if layer.number in study.layers],
    )
    if not layers:
        raise Skipped("lab.layers has none of the module's layers")
    sums = study.sums.only(layers=layers)
    vectors, written_DLH = sums.vectors(), _written(study, neurons, layers)
    # All dials share a way of answering, which is no emotion. The vectors are centred in the same way.
    written_DLH = written_DLH - written_DLH.mean(dim=0) * (len(dials) > 1)
    own = {d.name: akin for d in dials if (akin := list(map(vectors.row, words_for(d, vectors.words))))}
    names = [dial.name for dial in dials]

    def measure(directions_WLH: Tensor) -> NDArray:
        found_DLW = cosines(written_DLH, directions_WLH).numpy()
        by_layer = np.array([found_DLW[names.index(name)][:, rows].mean(axis=1) for name, rows in own.items()])
        return np.column_stack([by_layer.mean(axis=1), by_layer])

    found_DLW = cosines(written_DLH, vectors.directions_WLH)
    nearest = {
        name: {
            layer: {
                vectors.words[row]: found_W[row].item() for row in found_W.argsort(descending=True)[:NEAREST].tolist()
            }
            for layer, found_W in zip(layers, found_LW, strict=True)
        }
        for name, found_LW in zip(names, found_DLW, strict=True)
    }
    rows: list[list[Cell | str]] = [
        [name, *(Cell(", ".join(words), f"{max(words.values()):.2f}") for words in by_layer.values())]
        for name, by_layer in nearest.items()
    ]
    table = Table("The nearest vectors, and the cosine of the first", ["", *map(str, layers)], rows, prose=True)
    about = (
        "What the neurons add at each layer, on average over the module's own replies under one dial at 1, less the "
        "mean over the dials. A dial's own words are those that are akin to it."
    )
    if not own:
        return Outcome([about], {"nearest": nearest}, [table])
    scores = controlled(measure, vectors.directions_WLH, without_each_group(sums))
    towards = {name: scores.at(row, 0) for row, name in enumerate(own)}
    curves = dict(zip(own, scores.values[:, 1:].tolist(), strict=True))
    return Outcome(
        [about],
        {"layers": layers, "towards_own_words": towards, "by_layer": curves, "nearest": nearest},
        [
            score_table("Cosine with the dial's own words, over all layers", towards),
            plots.lines("The same, by layer", layers, {"": curves}, ("layer", "cosine")),
            table,
        ],
    )


def _module(study: Study) -> Neurons:
    if study.settings.module is None:
        try:
            folder = modules_of(study.config, study.out, ())[0]
        except RileyError:
            raise Skipped(f"no module ships for {study.config.base}; name one with --lab.module") from None
    else:
        folder = find_module(study.settings.module)
    neurons = load_module(folder)
    if BaseSource.of(neurons.config).pinned().fingerprint() != study.subject.fingerprint:
        raise Skipped(f"{folder.name} is a module for another model or revision than {study.config.base}")
    return neurons


def _written(study: Study, neurons: Neurons, layers: list[int]) -> Tensor:
    with open_engines(study.config.model_copy(update={"engine": "transformers"}), study.subject.source) as engines:
        engine = engines.under(neurons)
        assert isinstance(engine, TransformersEngine)
        written = []
        for dial in neurons.config.dials:
            requests = [Request(message, {dial.name: 1.0}, SAMPLING) for message in study.probes.messages]
            answered = [(requests[reply.index], reply.token_ids) for reply in engine.generate(requests)]
            replies = [engine.encoder.continuation(Continuation(r.conversation, r.emotion, ids)) for r, ids in answered]
            terms = added_terms(engine.model, engine.neurons, replies)
            written.append(torch.stack([terms[layer].mean(dim=0) for layer in layers]))
    return torch.stack(written)
