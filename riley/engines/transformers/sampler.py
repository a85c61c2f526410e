"""Choosing each row's next token, with its own temperature, top-p and random numbers."""

from collections.abc import Sequence
from random import Random

import torch
from torch import Tensor

from riley.config import Sampling

# Below this, dividing by the temperature can overflow, and the draw is the likeliest token anyway.
GREEDY_BELOW = 1e-5


def sample(logits_BV: Tensor, settings: Sequence[Sampling], randoms: Sequence[Random]) -> list[int]:
    """Top-p by rejection, which needs no sort of the vocabulary.

    A draw outside the nucleus is repeated among the tokens likelier than it. Those include the whole nucleus, so
    the draw that is kept has exactly the nucleus's distribution.
    """

    def column(values: list[float]) -> Tensor:
        return torch.tensor(values, dtype=torch.float32, device=logits_BV.device)[:, None]

    rows = [row for row, setting in enumerate(settings) if setting.temperature >= GREEDY_BELOW]
    tokens = [0] * len(settings)
    if len(rows) < len(settings):
        tokens, logits_BV = logits_BV.argmax(dim=-1).tolist(), logits_BV[rows]
    weights_BV = (logits_BV / column([settings[row].temperature for row in rows])).softmax(dim=-1)
    while rows:
        cumulative_BV = weights_BV.cumsum(dim=-1)
        points_B1 = cumulative_BV[:, -1:] * column([randoms[row].random() for row in rows])
        drawn_B1 = torch.searchsorted(cumulative_BV, points_B1, right=True).clamp(max=weights_BV.shape[1] - 1)
        weight_B1 = weights_BV.gather(1, drawn_B1)
        likelier_BV = weights_BV.where(weights_BV > weight_B1, 0)
        outside_B1 = likelier_BV.sum(dim=-1, keepdim=True) >= column([settings[row].top_p for row in rows])
        # Rounding can land a draw on a token of no weight.
        rejected = (outside_B1 & (likelier_BV.amax(dim=-1, keepdim=True) > 0) | (weight_B1 == 0))[:, 0]
        for row, token in zip(rows, drawn_B1[:, 0].tolist(), strict=True):
            tokens[row] = token
        rows = [row for row, again in zip(rows, rejected.tolist(), strict=True) if again]
        weights_BV = likelier_BV[rejected]
    return tokens
