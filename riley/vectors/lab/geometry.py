"""Whether the vectors' principal components line up with people's ratings of the words.

Shape suffixes: W words, C components, H hidden size.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riley.data.ratings import SCALES
from riley.report import plots
from riley.report.page import Part, Table, number
from riley.vectors.emotion_vectors import components
from riley.vectors.extraction import StorySums
from riley.vectors.lab.controls import controlled, correlations, score_table, without_each_group
from riley.vectors.lab.study import Outcome, Study

TITLE = "Geometry"
COMPONENTS = 5
ENDS = 6
LENGTH = "story length"


def run(study: Study) -> Outcome:
    sums, words = study.sums, list(study.sums.origin.pool)
    figures, parts = at_layer(study, sums)
    rows, _ = study.rated(words)
    directions_WLH = sums.vectors().directions_WLH
    layers = [_matches(study, sums, _scores(directions_WLH[:, column])) for column in range(len(study.layers))]
    names = _names(study, sums)
    panels = {
        title: {name: [pick(found[:, column]) for found in layers] for column, name in enumerate(names)}
        for title, pick in (("first component", lambda r: float(r[0])), ("best of five", lambda r: float(r.max())))
    }
    points_W2 = _scores(directions_WLH[:, study.layers.index(study.layer)])[:, :2].numpy()
    parts.append(plots.lines("Size of the correlation, by layer", study.layers, panels, ("layer", "|r|")))
    if points_W2.shape[1] == 2:
        valences = [study.ratings.get(word, [np.nan])[0] for word in words]
        caption = "The first two components" + (
            ". Blue words are rated pleasant, and red ones unpleasant" if rows else ""
        )
        parts.append(plots.word_map(caption, points_W2, words, valences))
    return Outcome(
        [
            f"Principal components of the {len(words)} vectors at layer {study.layer}, found without any ratings, "
            f"against people's ratings of {len(rows)} of the words. A component's sign is arbitrary, so these are "
            "sizes of correlations. Story length has nothing to do with emotion, and could fake a result. The random "
            "control projects the same vectors onto random directions."
        ],
        {"layer": study.layer, "rated_words": len(rows), **figures, "by_layer": panels},
        parts,
        [] if rows else ["Too few words have ratings, so only story length is compared. Give --lab.ratings FILE."],
    )


def at_layer(study: Study, sums: StorySums) -> tuple[dict[str, Any], list[Part]]:
    sums, names = sums.only(layers=[study.layer]), _names(study, sums)
    directions_WH = sums.vectors().directions_WLH[:, 0]
    scores_WC = _scores(directions_WH)
    count = scores_WC.shape[1]

    def measure(given_WC: Tensor) -> NDArray:
        found = _matches(study, sums, given_WC)
        return np.vstack([found, found.max(axis=0)])

    scores = controlled(
        measure,
        scores_WC,
        (_scores(directions[:, 0]) for directions in without_each_group(sums)),
        lambda generator: directions_WH @ torch.randn(directions_WH.shape[1], count, generator=generator),
    )
    variance = (scores_WC.square().sum(dim=0) / directions_WH.square().sum()).tolist()
    found: list[dict[str, Any]] = [
        {"variance": variance[row], **ends(scores_WC[:, row], sums.origin.pool)}
        | {name: scores.at(row, column) for column, name in enumerate(names)}
        for row in range(count)
    ]
    best = {
        name: {"component": int(scores.values[:count, column].argmax()) + 1, **scores.at(count, column)}
        for column, name in enumerate(names)
    }
    labels = [f"PC{row + 1}" for row in range(count)]
    series = {"variance": variance} | {name: scores.values[:count, column] for column, name in enumerate(names)}
    listed = [
        [label, number(own["variance"], percent=True), ", ".join(own["lowest"]), ", ".join(own["highest"])]
        for label, own in zip(labels, found, strict=True)
    ]
    each = {f"{label}, {name}": own[name] for label, own in zip(labels, found, strict=True) for name in names}
    return {"components": found, "best": best}, [
        score_table("The best component for each", {f"{n}: PC{own['component']}": own for n, own in best.items()}),
        plots.bars("Each component's share of the variance, and its correlations", labels, series, "share, or |r|"),
        Table("The words at each end", ["", "variance, %", "one end", "the other"], listed, prose=True),
        score_table("Every component", each, folded=True),
    ]


def ends(scores_W: Tensor, words: Sequence[str]) -> dict[str, list[str]]:
    ordered = [words[row] for row in scores_W.argsort().tolist()]
    return {"lowest": ordered[:ENDS], "highest": ordered[::-1][:ENDS]}


def _scores(directions_WH: Tensor) -> Tensor:
    return components(directions_WH)[0][:, :COMPONENTS]


def _names(study: Study, sums: StorySums) -> list[str]:
    return [*(SCALES if study.rated(sums.origin.pool)[0] else ()), LENGTH]


def _matches(study: Study, sums: StorySums, scores_WC: Tensor) -> NDArray:
    """By component, and by each of `_names`."""
    rows, ratings = study.rated(sums.origin.pool)
    rated = [correlations(scores_WC[rows], ratings)] if rows else []
    return np.abs(np.hstack([*rated, correlations(scores_WC, sums.lengths_W[:, None])]))
