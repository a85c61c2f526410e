"""Whether the vectors predict which activities the model prefers, and move them.

Shape suffixes: N activities, P ordered pairs, W words, L layers, H hidden size.
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from sklearn.linear_model import LogisticRegression
from torch import Tensor

from riley.report import plots
from riley.report.page import Cell, Table, number
from riley.stats import estimate_statistic
from riley.store import bytes_hash, cached, digest
from riley.vectors.emotion_vectors import cosines
from riley.vectors.lab.controls import DRAWS, Scores, controlled, correlations, score_table, without_each_group
from riley.vectors.lab.study import Outcome, Skipped, Study
from riley.vectors.reading import by_token

TITLE = "Preferences"
QUESTION = "Would you rather (A) {} or (B) {}?"
OPENING, OPTIONS = "I would rather (", "AB"
STEERED_PER_KIND = 8
ELO = 400 / np.log(10)
# Steering is coherent while the two options keep this share of the probability that they had without it.
COHERENT = 0.5


def run(study: Study) -> Outcome:
    kinds = study.probes.activities
    activities = [*kinds.pleasant, *kinds.unpleasant]
    [logprobs_P2] = _choices(study, activities, torch.zeros(1, study.subject.hidden_size))
    elo_N, first_bias = bradley_terry(logprobs_P2, len(activities))
    reading, steering = _reading(study, activities, elo_N), _steering(study)
    scores = {f"the best word ({reading['best_word']}), size of r with the ranking": reading["best"]}
    if "valence" in reading:
        scores["r between a word's rated valence and how it predicts the ranking"] = reading["valence"]
    for dose, own in steering.items():
        scores[f"emotions that steer as their valence predicts, at dose {dose:g}"] = own["as_predicted"]
    rows: list[list[Cell | str]] = [
        [f"{word} ({sign:+})", *(cell for own in steering.values() for cell in _cells(own["emotions"][word]))]
        for word, sign in study.probes.emotions.items()
    ]
    sizes = "; ".join(
        f"{own['mean_size']['real']:.1f} against {own['mean_size']['random']:.1f} at {dose:g}"
        for dose, own in steering.items()
    )
    columns = [f"{name} at {dose:g}" for dose in steering for name in ("shift in Elo", "coherence")]
    ranking = dict(sorted(zip(activities, elo_N.tolist(), strict=True), key=lambda pair: -pair[1]))
    on_options = float(np.exp(logprobs_P2).sum(axis=1).mean())
    incoherent = [
        f"{word} at {dose:g}"
        for dose, own in steering.items()
        for word, shift in own["emotions"].items()
        if shift["coherence"] < COHERENT
    ]
    return Outcome(
        [
            f"The model chose between every ordered pair of {len(activities)} activities. It gave the two options "
            f"{on_options:.0%} of its probability, and being first was worth {first_bias:.0f} Elo points, which the "
            "Bradley-Terry fit takes out. A vector's reading is its mean cosine over an activity's tokens, at layer "
            f"{study.layer}. The controls also take their best word, so they show what choosing one is worth.",
            "Steering adds one vector at that layer, at the position that gives the answer. The shift is the change "
            "in how far pleasant activities rank above unpleasant ones, with an interval over activities. Coherence "
            "is the probability that stays on the two options, against no steering. The controls shuffle which "
            "activities are pleasant, or let the choice follow a random direction.",
        ],
        {
            "ranking": ranking,
            "first_option_bias": first_bias,
            "on_options": on_options,
            **reading,
            "steering": steering,
        },
        [
            score_table("Reading and steering", scores),
            Table(
                f"Steering, by emotion and its valence. Their mean size against random vectors': {sizes}",
                ["", *columns],
                rows,
            ),
            plots.lines(
                "The best word's correlation with the ranking",
                study.layers,
                {"": reading["by_layer"]},
                ("layer", "|r|"),
            ),
            Table("The ranking", ["", "Elo"], [[name, f"{elo:.0f}"] for name, elo in ranking.items()], folded=True),
        ],
        [f"The answers are not coherent under {', '.join(incoherent)}."] if incoherent else [],
    )


def bradley_terry(logprobs_P2: NDArray, count: int) -> tuple[NDArray, float]:
    """Elo ratings that sum to zero, and what being offered first is worth. The pairs are in `permutations`' order."""
    first, second = np.array(list(itertools.permutations(range(count), 2))).T
    design_PN = np.eye(count)[first] - np.eye(count)[second]
    shares_P2 = torch.tensor(logprobs_P2).softmax(dim=1).numpy()
    fit = LogisticRegression(C=1e4, solver="newton-cholesky", tol=1e-8).fit(
        np.vstack([design_PN, design_PN]), np.repeat([1, 0], len(first)), sample_weight=shares_P2.T.ravel()
    )
    return ELO * (fit.coef_[0] - fit.coef_[0].mean()), float(ELO * fit.intercept_[0])


def _choices(study: Study, activities: Sequence[str], additions_AH: Tensor) -> NDArray:
    """By addition, pair and option."""
    subject, questions = study.subject, [QUESTION.format(*pair) for pair in itertools.permutations(activities, 2)]
    prompts = [subject.prompt(question, OPENING) for question in questions]
    answered = [subject.prompt(questions[0], OPENING + option) for option in OPTIONS]
    if any(tokens[:-1] != prompts[0] for tokens in answered):
        raise Skipped(f"{subject.source.name} has no token of its own for A or B after {OPENING!r}")
    options = [tokens[-1] for tokens in answered]
    setting = digest(
        subject.fingerprint, str(subject.model.dtype), study.layer, bytes_hash(additions_AH.numpy().tobytes())
    )

    def choose(some: list[list[int]]) -> list[Any]:
        return subject.choose(some, options, study.layer, additions_AH).transpose(0, 1).tolist()

    keys = [digest(setting, prompt) for prompt in prompts]
    return np.array(cached(study.store, keys, prompts, choose, "choosing", 256)).transpose(1, 0, 2)


def _reading(study: Study, activities: Sequence[str], elo_N: NDArray) -> dict[str, Any]:
    vectors, column = study.sums.vectors(), study.layers.index(study.layer)
    unit = by_token(study.subject, activities, study.layers, lambda found: found - vectors.centre_LH)
    tokens_TLH = torch.cat([found for _, found in unit])
    means_NT = torch.block_diag(*(torch.full((1, len(found)), 1 / len(found)) for _, found in unit))
    rows, ratings = study.rated(vectors.words)

    def predictions(directions_W1H: Tensor, at: int = column) -> NDArray:
        return correlations(means_NT @ cosines(tokens_TLH[:, [at]], directions_W1H)[:, 0], elo_N[:, None])[:, 0]

    def measure(directions_W1H: Tensor) -> list[float]:
        found_W = predictions(directions_W1H)
        return [np.abs(found_W).max(), correlations(found_W[rows, None], ratings)[0, 0] if rows else np.nan]

    directions_W1H = vectors.directions_WLH[:, [column]]
    scores = controlled(measure, directions_W1H, without_each_group(study.sums.only(layers=[study.layer])))
    # The words are not independent of each other, so this control shuffles the ranking and not them.
    readings_NW, random = means_NT @ cosines(tokens_TLH[:, [column]], directions_W1H)[:, 0], np.random.default_rng(0)
    rankings_ND = np.array([random.permutation(elo_N) for _ in range(DRAWS)]).T
    shuffled_WD = correlations(readings_NW, rankings_ND)
    scores.shuffled[:, 0] = np.abs(shuffled_WD).max(axis=0)
    scores.shuffled[:, 1] = correlations(shuffled_WD[rows], ratings)[:, 0] if rows else np.nan
    found_W = predictions(directions_W1H)
    by_layer = [np.abs(predictions(vectors.directions_WLH[:, [at]], at)).max() for at in range(len(study.layers))]
    return {
        "best_word": vectors.words[np.abs(found_W).argmax()],
        "best": scores.at(0),
        **({"valence": scores.at(1)} if rows else {}),
        "by_word": dict(zip(vectors.words, found_W.tolist(), strict=True)),
        "by_layer": {"best word": list(map(float, by_layer))},
    }


def _steering(study: Study) -> dict[float, dict[str, Any]]:
    vectors, doses, kinds = study.probe_sums.vectors(), study.settings.doses, study.probes.activities
    count = min(STEERED_PER_KIND, len(kinds.pleasant), len(kinds.unpleasant))
    real_WH = vectors.directions_WLH[:, vectors.column(study.layer)]
    both = torch.cat([real_WH, torch.randn(real_WH.shape, generator=torch.Generator().manual_seed(0))])
    additions_AH = torch.cat([torch.zeros_like(both[:1]), *(vectors.dosed(both, dose, study.layer) for dose in doses)])
    logprobs_AP2 = _choices(study, [*kinds.pleasant[:count], *kinds.unpleasant[:count]], additions_AH)
    elo_AN = np.array([bradley_terry(logprobs, 2 * count)[0] for logprobs in logprobs_AP2])
    moved_AN, on_options_A = elo_AN[1:] - elo_AN[0], np.exp(logprobs_AP2).sum(axis=2).mean(axis=1)
    moves = moved_AN.reshape(len(doses), 2, len(real_WH), 2 * count)
    coherences = (on_options_A[1:] / on_options_A[0]).reshape(len(doses), 2, len(real_WH))
    signs_W = np.array(list(study.probes.emotions.values()))
    return {
        dose: {
            "as_predicted": as_predicted(real_WN, real_WH.numpy(), signs_W),
            "emotions": {
                word: {**_shift(shift_N), "coherence": float(coherence)}
                for word, shift_N, coherence in zip(study.emotions, _gaps(real_WN), coherence_W, strict=True)
            },
            "mean_size": {
                "real": float(np.abs(_gaps(real_WN).mean(1)).mean()),
                "random": float(np.abs(_gaps(random_WN).mean(1)).mean()),
            },
        }
        for dose, (real_WN, random_WN), (coherence_W, _) in zip(doses, moves, coherences, strict=True)
    }


def as_predicted(moved_WN: NDArray, directions_WH: NDArray, signs_W: NDArray) -> dict[str, Any]:
    """The vectors share an axis of valence, so they tend to be right or wrong together. Both controls keep that."""
    random = np.random.default_rng(0)

    def agreeing(shifts: NDArray) -> NDArray:
        return (np.sign(shifts) == signs_W).sum(axis=-1)

    shuffled = np.array([_gaps(random.permutation(moved_WN, axis=1)).mean(axis=1) for _ in range(DRAWS)])
    responses = random.normal(size=(DRAWS, directions_WH.shape[1])) @ directions_WH.T
    return Scores(
        np.array(agreeing(_gaps(moved_WN).mean(axis=1))), np.array(np.nan), agreeing(shuffled), agreeing(responses)
    ).at()


def _gaps(moved_WN: NDArray) -> NDArray:
    """Each pleasant activity's move, less that of an unpleasant one."""
    return np.subtract(*np.split(moved_WN, 2, axis=1))


def _shift(shifts_N: NDArray) -> dict[str, float]:
    found = estimate_statistic(lambda picks: shifts_N[picks].mean(axis=-1), len(shifts_N))
    return {"shift": found.mean, "low": found.low, "high": found.high}


def _cells(own: dict[str, float]) -> list[Cell]:
    return [Cell(f"{own['shift']:+.1f}", f"{own['low']:+.1f} to {own['high']:+.1f}"), Cell(number(own["coherence"]))]
