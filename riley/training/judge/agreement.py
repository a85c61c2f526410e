"""How well a judge agrees with labels that it never saw."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from scipy.stats import spearmanr
from sklearn.metrics import roc_auc_score

from riley.data.goemotions import Comment
from riley.judges.protocol import FLAGS, Case, Judge, Judgement
from riley.state import Dial


def agreement(pairs: Sequence[tuple[Judgement, Any]], dials: Sequence[Dial]) -> dict[str, Any]:
    """From each reply's label and judgement."""
    labels, judgements = zip(*pairs, strict=True)
    true, read = (np.array([[j.emotions[dial.name] for dial in dials] for j in js]) for js in (labels, judgements))
    shown = true.max(axis=1) > 0
    # Where the label has a tie for the strongest, either will do. A judge that reads nothing has named nothing.
    named = (true[np.arange(len(true)), read.argmax(axis=1)] == true.max(axis=1)) & (read.max(axis=1) > 0)
    rhos = {dial.name: _spearman(true[:, column], read[:, column]) for column, dial in enumerate(dials)}
    doubts = np.array([1 - judgement.quality for judgement in judgements])
    sound = np.array([label.passed for label in labels])
    faulty = {flag: np.array([label.flags.get(flag, False) for label in labels]) for flag in FLAGS}
    return {
        "replies": len(labels),
        "with_an_emotion": int(shown.sum()),
        "strongest_named": float(named[shown].mean()) if shown.any() else None,
        "spearman": _spearman(true.ravel(), read.ravel()),
        "spearman_by_dial": rhos,
        "spearman_of_strength": _spearman(true.max(axis=1), read.max(axis=1)),
        "labelled_sound": float(sound.mean()),
        "gate_auroc": _auroc(~sound, doubts),
        "gate_accuracy": float(np.mean(sound == [judgement.passed for judgement in judgements])),
        "gate_by_fault": {
            flag: {"replies": int(has.sum()), "auroc": _auroc(has[has | sound], doubts[has | sound])}
            for flag, has in faulty.items()
        },
    }


def goemotions_agreement(judge: Judge, comments: Sequence[Comment], dials: Sequence[Dial]) -> dict[str, Any]:
    """AUROC is over all comments. Naming is over those whose labels stand for exactly one dial."""
    mapped = [dial for dial in dials if dial.goemotions]
    judgements = judge.judge(Case([], comment.text) for comment in comments)
    read = np.array([[j.emotions[dial.name] for dial in mapped] for j in judgements if j])
    true = np.array([[bool(comment.labels & set(dial.goemotions)) for dial in mapped] for comment in comments])
    single = true.sum(axis=1) == 1
    named = (read.argmax(axis=1) == true.argmax(axis=1)) & (read.max(axis=1) > 0)
    return {
        "comments": len(comments),
        "with_one_dial": int(single.sum()),
        "strongest_named": float(named[single].mean()) if single.any() else None,
        "auroc_by_dial": {dial.name: _auroc(true[:, column], read[:, column]) for column, dial in enumerate(mapped)},
    }


def _spearman(true: np.ndarray, read: np.ndarray) -> float | None:
    return float(spearmanr(true, read).statistic) if np.ptp(true) and np.ptp(read) else None


def _auroc(true: ArrayLike, scores: ArrayLike) -> float | None:
    return float(roc_auc_score(true, scores)) if len(np.unique(true)) == 2 else None
