"""Whether the vectors name the emotion that a message implies.

Shape suffixes: G sets, W emotions, L layers, H hidden size.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riley.report import plots
from riley.report.page import Cell, Table, number
from riley.vectors.emotion_vectors import cosines
from riley.vectors.extraction import StorySums
from riley.vectors.lab.controls import controlled, score_table, without_each_group
from riley.vectors.lab.study import Outcome, Skipped, Study

TITLE = "Detection"
TOP = 3
PASS_SHARE = 8 / 12
DRAWS_PER_SIZE = 5
MEASURES = {"passing_layers": "layers that pass", "hit_rate": "share in the top three, over all layers"}


def run(study: Study) -> Outcome:
    emotions, layers, settings = study.emotions, study.layers, study.settings
    prompts = [study.subject.prompt(scenarios[word]) for scenarios in study.probes.scenarios for word in emotions]
    last = {index: found[-1] for index, found in study.subject.each_residual(prompts, layers)}
    states_GWLH = torch.stack([last[index] for index in range(len(prompts))]).unflatten(0, (-1, len(emotions)))
    corpora, warnings = (
        {"all of lab.stories" if settings.stories[1:] else study.name(settings.stories): study.probe_sums},
        [],
    )
    for source in settings.rival_stories:
        try:
            corpora[study.name([source])] = study.read_for_probes([source])
        except Skipped as reason:
            warnings.append(f"Left out: {reason}.")
    counts = {name: min(sums.origin.stories) for name, sums in corpora.items()}
    matched = min(counts.values())
    sizes = sorted({*(2**power for power in range(max(counts.values()).bit_length())), *counts.values()})
    figures = {name: _figures(states_GWLH, sums, sizes) for name, sums in corpora.items()}
    scores = {f"{name}: {label}": own[key] for name, own in figures.items() for key, label in MEASURES.items()}
    rows: list[list[Cell | str]] = [
        [
            name,
            f"{counts[name]} to {max(corpora[name].origin.stories)}",
            *(_cell(own["curve"][matched][key]) for key in MEASURES),
        ]
        for name, own in figures.items()
    ]
    by_set = {
        f"set {row + 1}": {name: own["hits"][row] for name, own in figures.items()} for row in range(len(states_GWLH))
    }
    curves = {
        n: [own["curve"][size]["hit_rate"]["mean"] if size in own["curve"] else np.nan for size in sizes]
        for n, own in figures.items()
    }
    needed = round(PASS_SHARE * len(emotions))
    return Outcome(
        [
            f"{len(states_GWLH)} sets of {len(emotions)} messages each imply an emotion without naming it. Each is "
            f"read at its last prompt token, and is a hit if its emotion is among the {TOP} nearest of the "
            f"{len(emotions)}. A layer passes with {needed} hits in every set. Chance is a share of "
            f"{TOP / len(emotions):.2f}."
        ],
        {"layers": layers, "matched_size": matched, "corpora": figures},
        [
            score_table("Each corpus, with all its stories", scores),
            Table(
                f"At a matched size of {matched} an emotion: the mean and range of {DRAWS_PER_SIZE} draws",
                ["", "stories an emotion that it has", *MEASURES.values()],
                rows,
            ),
            plots.lines(f"Hits by layer; {needed} is the mark", layers, by_set, ("layer", "hits")),
            plots.lines(
                "Does the number of stories matter?", sizes, {"": curves}, ("stories an emotion", "share of hits")
            ),
        ],
        warnings,
    )


def hits(centred_GWLH: Tensor, directions_WLH: Tensor) -> NDArray:
    """By set and layer: how many scenarios have their own emotion among the nearest."""
    found_GLWW = (
        cosines(centred_GWLH.flatten(0, 1), directions_WLH).unflatten(0, centred_GWLH.shape[:2]).transpose(1, 2)
    )
    ranks_GLW = (found_GLWW >= found_GLWW.diagonal(dim1=2, dim2=3)[..., None]).sum(dim=-1)
    return (ranks_GLW <= TOP).sum(dim=-1).numpy()


def _measures(centred_GWLH: Tensor, directions_WLH: Tensor) -> list[float]:
    shares_GL = hits(centred_GWLH, directions_WLH) / len(directions_WLH)
    return [(shares_GL >= PASS_SHARE - 1e-9).all(axis=0).sum(), shares_GL.mean()]


def _figures(states_GWLH: Tensor, sums: StorySums, sizes: Sequence[int]) -> dict[str, Any]:
    vectors, generator = sums.vectors(), torch.Generator().manual_seed(0)
    centred_GWLH = states_GWLH - vectors.centre_LH
    scores = controlled(lambda given: _measures(centred_GWLH, given), vectors.directions_WLH, without_each_group(sums))

    def drawn(size: int) -> list[float]:
        lots_WK = torch.rand(sums.counts_WK.shape, generator=generator) + sums.counts_WK
        few = sums.vectors(lots_WK >= lots_WK.topk(size).values[:, -1:])
        return _measures(states_GWLH - few.centre_LH, few.directions_WLH)

    def over_draws(size: int) -> dict[str, Any]:
        columns = zip(MEASURES, np.array([drawn(size) for _ in range(DRAWS_PER_SIZE)]).T.tolist(), strict=True)
        return {name: {"mean": fmean(own), "lowest": min(own), "highest": max(own)} for name, own in columns}

    curve = {size: over_draws(size) for size in sizes if size <= min(sums.origin.stories)}
    return {
        **{name: scores.at(row, floor=0) for row, name in enumerate(MEASURES)},
        "hits": hits(centred_GWLH, vectors.directions_WLH).tolist(),
        "curve": curve,
    }


def _cell(draws: dict[str, float]) -> Cell:
    return Cell(number(draws["mean"]), f"{number(draws['lowest'])} to {number(draws['highest'])}")
