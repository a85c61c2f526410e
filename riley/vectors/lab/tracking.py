"""Following a story's emotions token by token.

Shape suffixes: P phases, U turns, W emotions, L layers, H hidden size, T tokens.
"""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import normalize

from riley.errors import RileyError
from riley.report import plots
from riley.stats import jackknife_margin
from riley.vectors.colouring import passage
from riley.vectors.lab.controls import MAX_GROUPS, Scores, controlled, correlations, score_table
from riley.vectors.lab.probes import Arc, read_arcs
from riley.vectors.lab.study import Outcome, Skipped, Study
from riley.vectors.reading import SMOOTHING, by_token, read

TITLE = "Tracking"
MIN_PHASE_TOKENS = 4
LEAN_TOKENS = 8
STORIES_AT_ONCE = 16
MEASURES = {
    "naming": "phases whose own emotion is the nearest",
    "lean": "lean to the next emotion before a turn, in hundredths of a cosine",
    "size_tracking": "r between that lean and the size of the coming change",
    "confusions_follow_model": "r of wrong answers with nearness in the model's own layout",
    "confusions_follow_people": "r of wrong answers with nearness in people's ratings",
    "confusions_follow_people_beyond_model": "the same, beyond what the model's layout explains",
}


@dataclass(frozen=True)
class Phases:
    """Means of unit residuals, so that a product with a unit vector is a mean cosine."""

    means_PLH: Tensor
    emotions_P: NDArray
    stories_P: NDArray
    leans_ULH: Tensor  # the last tokens before a turn, less the rest of that phase
    turns_U2: NDArray  # from and to
    stories_U: NDArray

    def of(self, kept: NDArray) -> "Phases":
        """`kept` says which stories."""
        p, u = kept[self.stories_P], kept[self.stories_U]
        return Phases(
            self.means_PLH[p],
            self.emotions_P[p],
            self.stories_P[p],
            self.leans_ULH[u],
            self.turns_U2[u],
            self.stories_U[u],
        )


def run(study: Study) -> Outcome:
    emotions, layers, vectors = study.emotions, study.layers, study.probe_sums.vectors()
    try:
        arcs = read_arcs(study.settings.arcs, emotions)
    except RileyError:
        raise Skipped("the bundled stories in phases are for other emotions; give --lab.arcs") from None
    texts = [" ".join(arc.phases) for arc in arcs]
    phases = gather(
        [[emotions.index(word) for word in arc.emotions] for arc in arcs], _units(study, arcs, vectors.centre_LH)
    )
    rows, ratings = study.rated(emotions)
    rated_W3 = np.full((len(emotions), ratings.shape[1]), np.nan)
    rated_W3[rows] = ratings
    people_WW = np.linalg.norm(rated_W3[:, None] - rated_W3, axis=-1) if rows else None
    scores, column = track(phases, vectors.directions_WLH, people_WW), layers.index(study.layer)
    keys = [*MEASURES, *emotions]
    at_layer = {key: scores.at(row, column) for row, key in enumerate(keys)}
    curves = dict(zip(keys, scores.values.tolist(), strict=True))
    reading = read(study.subject, vectors, texts[0], study.layer)
    followed = {word: reading.smoothed().cosines_TW[:, emotions.index(word)].numpy() for word in arcs[0].emotions}
    depth = {
        "naming": {"measured": curves["naming"], "shuffled": scores.shuffled[:, 0].mean(axis=0)},
        "size tracking": {"measured": curves["size_tracking"], "shuffled": scores.shuffled[:, 2].mean(axis=0)},
    }
    maps = {"the model's layout": curves["confusions_follow_model"]}
    maps |= {} if people_WW is None else {"people's ratings": curves["confusions_follow_people"]}
    return Outcome(
        [
            f"{len(arcs)} stories pass through {len(phases.emotions_P)} phases. A phase is named by the nearest of "
            f"the {len(emotions)} vectors, on average over its tokens, so chance is {1 / len(emotions):.2f}. The lean "
            f"is how much nearer the next emotion is in the last {LEAN_TOKENS} tokens before a turn than earlier in "
            "the phase. The size of a change is the distance in "
            f"{'the vectors' if people_WW is None else 'the ratings'}. Intervals are by story.",
            "The lean leaves out the present emotion's direction. Any noise sends a wrong answer to a nearby vector, "
            "so wrong answers follow the model's own layout by construction; only what ratings add beyond it is news.",
        ],
        {"layers": layers, **{key: at_layer[key] for key in MEASURES}}
        | {"naming_by_emotion": {word: at_layer[word] for word in emotions}, "by_layer": curves},
        [
            score_table(f"At layer {study.layer}", {label: at_layer[key] for key, label in MEASURES.items()}),
            plots.lines("By depth", layers, depth, ("layer", "share, or r")),
            plots.lines(
                "The lean, by depth", layers, {"": {"lean": curves["lean"]}}, ("layer", "hundredths of a cosine")
            ),
            plots.lines("What the wrong answers follow", layers, {"": maps}, ("layer", "r")),
            plots.bars(
                f"Naming at layer {study.layer}", emotions, {"named": [at_layer[w]["value"] for w in emotions]}, "share"
            ),
            score_table("The same, with its controls", {word: at_layer[word] for word in emotions}, folded=True),
            plots.lines(
                f"The first story, smoothed over {SMOOTHING} tokens, with its turns marked",
                range(len(reading.tokens)),
                {"": followed},
                ("token", "cosine"),
                marks=_turns(arcs[0], np.cumsum(list(map(len, reading.tokens))).tolist()),
            ),
            passage(reading, emotions),
        ],
    )


def gather(emotions: Sequence[Sequence[int]], units: Iterable[Sequence[Tensor]]) -> Phases:
    """From each story's emotions, and its phases' unit residuals."""
    phases, turns = [], []
    for story, (own, parts) in enumerate(zip(emotions, units, strict=True)):
        for emotion, coming, part_TLH in itertools.zip_longest(own, own[1:], parts):
            if len(part_TLH) >= MIN_PHASE_TOKENS:
                phases.append((part_TLH.mean(dim=0), emotion, story))
            if coming is not None and len(part_TLH) >= LEAN_TOKENS + MIN_PHASE_TOKENS:
                lean_LH = part_TLH[-LEAN_TOKENS:].mean(dim=0) - part_TLH[:-LEAN_TOKENS].mean(dim=0)
                turns.append((lean_LH, (emotion, coming), story))
    if len({story for *_, story in turns}) < 2:
        raise Skipped(f"it needs two stories with {LEAN_TOKENS + MIN_PHASE_TOKENS} tokens before a turn")
    (means, *phase_labels), (leans, *turn_labels) = zip(*phases, strict=True), zip(*turns, strict=True)
    [emotions_P, stories_P], [turns_U2, stories_U] = map(np.array, phase_labels), map(np.array, turn_labels)
    return Phases(torch.stack(means), emotions_P, stories_P, torch.stack(leans), turns_U2, stories_U)


def track(phases: Phases, directions_WLH: Tensor, people_WW: NDArray | None) -> Scores:
    """By layer: each of `MEASURES`, and then naming for each emotion."""
    scores = controlled(lambda given: _measures(phases, given, people_WW), directions_WLH)
    stories = np.arange(phases.stories_P.max() + 1)
    groups = min(MAX_GROUPS, len(stories))
    repeats = [_measures(phases.of(stories % groups != group), directions_WLH, people_WW) for group in range(groups)]
    return replace(scores, margins=jackknife_margin(np.array(repeats)))


def _measures(phases: Phases, directions_WLH: Tensor, people_WW: NDArray | None) -> NDArray:
    unit_WLH, count = normalize(directions_WLH, dim=-1), len(directions_WLH)
    named_PL = torch.einsum("plh,wlh->plw", phases.means_PLH, unit_WLH).argmax(dim=-1).numpy()
    leaning_ULW = torch.einsum("ulh,wlh->ulw", phases.leans_ULH, unit_WLH).numpy()
    model_LWW = 1 - torch.einsum("alh,blh->lab", unit_WLH, unit_WLH).numpy()
    left, coming = phases.turns_U2.T
    # Without the part that lies along the present emotion, whose fading alone would look like a lean to its opposite.
    towards_UL, away_UL = (leaning_ULW[np.arange(len(own)), :, own] for own in (coming, left))
    leans_UL, wrong = towards_UL - (1 - model_LWW[:, left, coming].T) * away_UL, ~np.eye(count, dtype=bool)

    def r(first: NDArray, second: NDArray) -> float:
        known = ~np.isnan(first + second)  # people have not rated every word
        return correlations(first[known, None], second[known, None]).item() if known.sum() > 2 else np.nan

    layers = []
    for named_P, leans_U, model_WW in zip(named_PL.T, leans_UL.T, model_LWW, strict=True):
        counts_WW = np.bincount(phases.emotions_P * count + named_P, minlength=count**2).reshape(count, count)
        with np.errstate(invalid="ignore"):
            shares_WW = counts_WW / counts_WW.sum(axis=1, keepdims=True)
        # Less how common each wrong answer is anyway.
        mistakes_WW = np.nan_to_num(shares_WW) * wrong
        mistakes = (mistakes_WW - mistakes_WW.sum(axis=0) / (count - 1))[wrong]
        layers.append(
            [
                (named_P == phases.emotions_P).mean(),
                100 * leans_U.mean(),
                r(leans_U, (model_WW if people_WW is None else people_WW)[left, coming]),
                r(mistakes, -model_WW[wrong]),
                np.nan if people_WW is None else r(mistakes, -people_WW[wrong]),
                np.nan
                if people_WW is None
                else r(*(_beyond(own, model_WW[wrong]) for own in (mistakes, -people_WW[wrong]))),
                *shares_WW.diagonal(),
            ]
        )
    return np.array(layers).T


def _beyond(values: NDArray, explained_by: NDArray) -> NDArray:
    design = np.column_stack([explained_by, np.ones_like(explained_by)])
    known = ~np.isnan(values + explained_by)
    return values - design @ np.linalg.lstsq(design[known], values[known])[0]


def _units(study: Study, arcs: Sequence[Arc], centre_LH: Tensor) -> Iterator[Sequence[Tensor]]:
    for start in range(0, len(arcs), STORIES_AT_ONCE):
        some = arcs[start : start + STORIES_AT_ONCE]
        texts = [" ".join(arc.phases) for arc in some]
        found = by_token(study.subject, texts, study.layers, lambda tokens: normalize(tokens - centre_LH, dim=-1))
        yield from (
            torch.tensor_split(units, _turns(arc, ends)) for arc, (ends, units) in zip(some, found, strict=True)
        )


def _turns(arc: Arc, ends: Sequence[int]) -> list[int]:
    """The first token of each phase but the first."""
    phase_ends = np.cumsum([len(phase) + 1 for phase in arc.phases[:-1]]) - 1
    return np.searchsorted(ends, phase_ends, side="right").tolist()
