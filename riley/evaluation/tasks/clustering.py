"""Whether replies under the same dial lie near each other."""

import warnings
from collections.abc import Mapping

import numpy as np
from numpy.typing import NDArray

from riley.evaluation.bench import Bench, groups_of
from riley.evaluation.findings import Findings, Measure
from riley.evaluation.purity import NEIGHBOURS, confusion, neighbour_purity
from riley.report import plots
from riley.store import bytes_hash, cached, digest

TITLE = "Clustering"


def run(bench: Bench) -> Findings:
    trials, dials = bench.grid(bench.conversations), bench.dial_names
    labels, groups = bench.requested(trials), groups_of(trials)
    texts = bench.each(lambda m: [answer.text for answer in bench.answer(m, trials, bench.chosen(m, "purity"))])
    encoders = {"emotion": bench.emotion_encoder, "sentence": bench.encoder}
    used = {kind: encoder for kind, encoder in encoders.items() if encoder}
    vectors = {kind: {name: encoder(replies) for name, replies in texts.items()} for kind, encoder in used.items()}
    measures = [
        Measure(
            f"{kind}_{name}",
            f"{name.replace('_', ' ')}, {kind} encoder",
            {method: neighbour_purity(points, labels, excluded) for method, points in vectors[kind].items()},
            groups,
            percent=True,
            headline=excluded is not None,
        )
        for kind in used
        for name, excluded in (("purity", groups), ("plain_purity", None))
    ]
    shown = next(iter(used))
    confusions = {name: confusion(points, labels, groups) for name, points in vectors[shown].items()}
    named = " ".join(f"The {kind} encoder is {encoder.name}." for kind, encoder in used.items())
    return Findings(
        f"{len(bench.conversations)} conversations under each dial at 1. Purity is the share of a reply's {NEIGHBOURS} "
        f"nearest neighbours that had its dial; chance is {100 / len(dials):.1f}%. Replies to the same conversation "
        f"count as neighbours only in plain purity, the paper's kind, which rewards ignoring the message. {named}",
        measures,
        {
            "encoders": {kind: encoder.name for kind, encoder in used.items()},
            "confusion": {name: matrix.tolist() for name, matrix in confusions.items()},
        },
        [
            plots.scatter(
                f"One UMAP of all replies, under the {shown} encoder", _umap(bench, vectors[shown]), labels, dials
            ),
            plots.heatmaps(f"A row's replies, by their neighbours' dials, in % ({shown} encoder)", confusions, dials),
        ],
    )


def _umap(bench: Bench, vectors: Mapping[str, NDArray]) -> dict[str, NDArray]:
    stacked = np.concatenate(list(vectors.values()))

    def project(_: object) -> list[list[list[float]]]:
        with warnings.catch_warnings(action="ignore"):  # that a seed makes it single-threaded, and about duplicates
            from umap import UMAP

            return [UMAP(metric="cosine", random_state=bench.config.seed).fit_transform(stacked).tolist()]

    key = digest("umap", bytes_hash(stacked.tobytes()), bench.config.seed)
    [points] = cached(bench.store, [key], [stacked], project, "UMAP")
    return dict(zip(vectors, np.split(np.array(points), len(vectors)), strict=True))
