"""What instruction tuning did to the layout of the emotions.

Shape suffixes: W words, L layers, H hidden size, P pairs of words.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy.linalg import subspace_angles
from torch import Tensor
from torch.nn.functional import normalize

from riley.report import plots
from riley.report.page import Part, Table
from riley.stats import jackknife_margin
from riley.vectors.emotion_vectors import components
from riley.vectors.extraction import StorySums
from riley.vectors.lab import geometry
from riley.vectors.lab.controls import DRAWS, Scores, correlations, score_table, without_each_group
from riley.vectors.lab.study import Outcome, Skipped, Study

TITLE = "Base against instruction-tuned"
AXES = 3
LATE_SHARE = 1 / 3
# Each has a label, and whether the tuned model and the base lose their top axis.
VIEWS = {
    "whole": ("as they are", (False, False)),
    "without_tuned_top_axis": ("without the tuned model's top axis", (True, False)),
    "without_both_top_axes": ("without each model's top axis", (True, True)),
}


def run(study: Study) -> Outcome:
    name, tuned = study.settings.pretrained, study.sums
    if name is None:
        raise Skipped("no --lab.pretrained names the model before instruction tuning")
    subject = study.load(name)
    base = study.read(study.corpus, study.settings.stories_per_word, subject=subject)
    shared = [word for word in tuned.origin.pool if word in base.origin.pool]
    if len(shared) < AXES + 3:
        raise Skipped(f"comparing {AXES} axes needs at least {AXES + 3} words")
    pair = tuned.only(shared), base.only(shared)
    figures = {view: compare(*pair, study.layer, removed) for view, (_, removed) in VIEWS.items()}
    own, own_parts = geometry.at_layer(study, base)
    parts: list[Part] = [part for view, (label, _) in VIEWS.items() for part in _parts(figures[view], label, study)]
    about = (
        f"{study.config.base} against {name}, on the same stories. Components and angles are at layer {study.layer}. "
        "Two layers are similar if they find the same pairs of emotions alike, and the late ones are the last third. "
        "Angles compare the top three axes as a set: 0 degrees is the same space, and 90 is nothing shared. Labels "
        "do not enter into them, so they have no shuffled control. The last three tables are the base model's geometry."
    )
    return Outcome(
        [about], {**figures, "base_geometry": own}, [*parts, *(p for p in own_parts if isinstance(p, Table))]
    )


def compare(tuned: StorySums, base: StorySums, layer: int, removed: tuple[bool, bool]) -> dict[str, Any]:
    layers = tuned.origin.layers
    late = list(layers[-max(1, round(LATE_SHARE * len(layers))) :])
    needed = sorted({layer, *late})
    column, late_columns = needed.index(layer), [needed.index(number) for number in late]

    def view(directions_WLH: Tensor, without_top: bool) -> Tensor:
        return _without_top_axis(directions_WLH) if without_top else directions_WLH

    def layout(directions_WLH: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        scores_WC, axes_CH = components(directions_WLH[:, column])
        return (
            scores_WC[:, : min(geometry.COMPONENTS, len(scores_WC) - 2)],
            axes_CH[:AXES],
            _cosines(directions_WLH[:, late_columns]),
        )

    def measure(ours: tuple[Tensor, ...], theirs: tuple[Tensor, ...]) -> list[float]:
        crossed = np.abs(correlations(ours[0], theirs[0]))
        angles = np.degrees(subspace_angles(ours[1].T.numpy(), theirs[1].T.numpy()))
        return [crossed[0].max(), crossed[:, 0].max(), _similarity(ours[2], theirs[2]).diagonal().mean(), *angles]

    def replicates(sums: StorySums, without_top: bool) -> Iterator[tuple[Tensor, ...]]:
        return (layout(view(directions, without_top)) for directions in without_each_group(sums.only(layers=needed)))

    tuned_WLH, base_WLH = map(view, (sums.vectors().directions_WLH for sums in (tuned, base)), removed)
    ours, theirs = (layout(whole[:, list(map(layers.index, needed))]) for whole in (tuned_WLH, base_WLH))
    values, generator = np.array(measure(ours, theirs)), torch.Generator().manual_seed(0)
    repeats = np.array(list(map(measure, *map(replicates, (tuned, base), removed))))
    orders = (torch.randperm(len(base_WLH), generator=generator) for _ in range(DRAWS))
    shuffled = np.array([measure(ours, (theirs[0][o], theirs[1], theirs[2][o][:, o])) for o in orders])
    shuffled[:, -AXES:] = np.nan
    shape = (len(base_WLH), len(needed), base_WLH.shape[2])
    random = np.array([measure(ours, layout(torch.randn(shape, generator=generator))) for _ in range(DRAWS)])
    scores = Scores(values, jackknife_margin(repeats) if len(repeats) else values * np.nan, shuffled, random)
    tables = {"tuned": _cosines(tuned_WLH), "base": _cosines(base_WLH)}
    grids = {name: _similarity(table, table) for name, table in tables.items()}
    apart = ~np.eye(len(late), dtype=bool)
    return {
        "tuned_top_axis_match": scores.at(0),
        "base_top_axis_match": scores.at(1),
        "late_agreement": scores.at(2),
        "angles": [scores.at(3 + number, higher=False, floor=0) for number in range(AXES)],
        "late_agreement_within": {
            name: float(grid[-len(late) :, -len(late) :][apart].mean()) if apart.any() else np.nan
            for name, grid in grids.items()
        },
        "cross_correlations": np.abs(correlations(ours[0], theirs[0])).tolist(),
        "similarity": {
            n: g.tolist() for n, g in (grids | {"tuned against base": _similarity(*tables.values())}).items()
        },
    }


def _without_top_axis(directions_WLH: Tensor) -> Tensor:
    layers = [(directions, *components(directions)) for directions in directions_WLH.unbind(dim=1)]
    return torch.stack([directions - scores[:, :1] * axes[0] for directions, scores, axes in layers], dim=1)


def _cosines(directions_WLH: Tensor) -> Tensor:
    """Of each word with each other, by layer."""
    unit_WLH = normalize(directions_WLH, dim=-1)
    return torch.einsum("alh,blh->abl", unit_WLH, unit_WLH)


def _similarity(first_WWL: Tensor, second_WWL: Tensor) -> NDArray:
    rows, columns = torch.triu_indices(len(first_WWL), len(first_WWL), offset=1)
    return correlations(first_WWL[rows, columns], second_WWL[rows, columns])


def _parts(figures: dict[str, Any], label: str, study: Study) -> list[Part]:
    scores = {
        "the tuned model's top axis, with its best match in the base": figures["tuned_top_axis_match"],
        "the base's top axis, with its best match in the tuned model": figures["base_top_axis_match"],
        "similarity of the two models' late layers": figures["late_agreement"],
        **{f"principal angle {number}, degrees": score for number, score in enumerate(figures["angles"], 1)},
    }
    crossed = np.array(figures["cross_correlations"])
    names = [f"PC{number + 1}" for number in range(len(crossed))]
    within = " and ".join(f"{value:.2f} ({name})" for name, value in figures["late_agreement_within"].items())
    return [
        score_table(f"The vectors {label}", scores),
        plots.heatmaps("The tuned model's components (rows) against the base's, |r| in %", {"": crossed}, names),
        plots.heatmaps(
            f"Layer against layer, from 0 (white) to 1. A model's late layers agree with each other at {within}",
            {name: np.array(grid) for name, grid in figures["similarity"].items()},
            list(map(str, study.layers)),
        ),
    ]
