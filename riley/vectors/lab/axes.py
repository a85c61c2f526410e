"""Steering along principal components, to see what each one is.

Shape suffixes: D directions, M messages, W words, H hidden size.
"""

import itertools
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch.nn.functional import normalize

from riley.config import Sampling
from riley.report.page import Table, number
from riley.stats import estimate
from riley.text import repetition
from riley.vectors.lab.controls import DRAWS, Scores, score_table
from riley.vectors.lab.geometry import ends
from riley.vectors.lab.study import Outcome, Skipped, Study
from riley.vectors.reading import by_token

TITLE = "Steering along components"
RANDOM_DIRECTIONS = 3
SAMPLING = Sampling(max_new_tokens=40, temperature=0)


def run(study: Study) -> Outcome:
    vectors, layer, messages = study.sums.only(layers=[study.layer]).vectors(), study.layer, study.probes.messages
    numbers, dose = study.settings.components, max(study.settings.doses)
    if max(numbers) >= len(vectors.words):
        raise Skipped(f"{len(vectors.words)} words have no component {max(numbers)}")
    axes_CH = torch.stack([vectors.component(number) for number in numbers])
    random_RH = torch.randn(RANDOM_DIRECTIONS, axes_CH.shape[1], generator=torch.Generator().manual_seed(0))
    pushes_DH = vectors.dosed(torch.cat([axes_CH, random_RH]), dose)
    additions = torch.stack([-pushes_DH, pushes_DH], dim=1).flatten(0, 1).repeat_interleave(len(messages), dim=0)
    plain = study.subject.write(messages, SAMPLING)
    texts = study.subject.write([*messages] * 2 * len(pushes_DH), SAMPLING, layer, additions)
    # The replies are read without steering, so only what they say counts. An empty one reads as a full stop.
    units = by_token(
        study.subject, [t or "." for t in texts], [layer], lambda t: normalize(t - vectors.centre_LH, dim=-1)
    )
    means_D2MH = torch.stack([found[:, 0].mean(dim=0) for _, found in units]).unflatten(0, (-1, 2, len(messages)))
    moved_DMH, replies = (
        means_D2MH[:, 1] - means_D2MH[:, 0],
        np.array(texts, dtype=object).reshape(means_D2MH.shape[:3]),
    )
    words_WH, random = normalize(vectors.directions_WLH[:, 0], dim=-1), np.random.default_rng(0)
    figures: dict[str, Any] = {}
    tables = []
    for row, component in enumerate(numbers):
        along_DM = (moved_DMH @ axes_CH[row]).numpy()
        found = estimate(along_DM[row], range(len(messages)))
        shuffled = (along_DM[row] * random.choice([-1, 1], (DRAWS, len(messages)))).mean(axis=1)
        drawn = np.abs(along_DM[len(numbers) :].mean(axis=1))
        figures[f"PC{component}"] = {
            "moved": Scores(np.array(found.mean), np.array(found.high - found.mean), shuffled, drawn).at(),
            "axis": ends(vectors.directions_WLH[:, 0] @ axes_CH[row], vectors.words),
            "replies_read_as": ends(words_WH @ moved_DMH[row].mean(dim=0), vectors.words),
            "repetition": fmean(map(repetition, replies[row].ravel())),
        }
        rows = [list(cells) for cells in zip(messages, replies[row, 0], plain, replies[row, 1], strict=True)]
        columns = ["", "pushed down", "not steered", "pushed up"]
        tables.append(Table(f"Replies along PC{component}", columns, rows, prose=True, folded=row > 0))
    changes = [
        [
            name,
            *(
                ", ".join(own[key][end])
                for end, key in itertools.product(("lowest", "highest"), ("axis", "replies_read_as"))
            ),
            number(own["repetition"]),
        ]
        for name, own in figures.items()
    ]
    headings = [
        "",
        "the axis's low end",
        "pushed down, replies read as",
        "its high end",
        "pushed up, they read as",
        "repetition",
    ]
    return Outcome(
        [
            f"Each component is added at layer {layer}, at dose {dose:g} in either direction, while the model answers "
            f"{len(messages)} messages. The replies are then read without steering. The controls swap up with down, "
            f"or steer along {RANDOM_DIRECTIONS} random directions, so that p is never below "
            f"{1 / (RANDOM_DIRECTIONS + 1):g}. Intervals are by message. Unsteered replies repeat "
            f"{fmean(map(repetition, plain)):.2f} of their phrases."
        ],
        figures,
        [
            score_table(
                "How far the replies move along the component", {n: own["moved"] for n, own in figures.items()}
            ),
            Table("What changes", headings, changes, prose=True),
            *tables,
        ],
    )
