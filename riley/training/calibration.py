"""The cap: measuring the activations that set it, and how often it binds."""

from collections.abc import Sequence

import torch
from torch import Tensor

from riley.config import SteeredLayer
from riley.neurons import Neurons
from riley.prefix import SteeredReply, prefill, reply_logprobs, score_replies
from riley.steered import SteeredModel, watching


@torch.no_grad()
def calibrate(model: SteeredModel, numbers: Sequence[int], replies: Sequence[SteeredReply]) -> list[SteeredLayer]:
    """The base's median norms at reply positions. A mean would follow the few tokens with huge activations."""
    layers = {number: model.decoder.layers[number - 1] for number in numbers}
    inputs: dict[int, list[Tensor]] = {number: [] for number in numbers}
    residuals: dict[int, list[Tensor]] = {number: [] for number in numbers}
    for reply in replies:
        prefixes = prefill(model, [reply.prompt])
        with (
            watching({n: layer.mlp for n, layer in layers.items()}, lambda n, x, _: inputs[n].append(_norms(x))),
            watching(layers, lambda n, _, y: residuals[n].append(_norms(y))),
        ):
            reply_logprobs(model, None, prefixes, [reply])
    return [
        SteeredLayer(number=number, input_norm=_median(inputs[number]), residual_norm=_median(residuals[number]))
        for number in numbers
    ]


def cap_binding(model: SteeredModel, neurons: Neurons, replies: Sequence[SteeredReply]) -> float:
    """The share of tokens and layers at which the cap holds the term back."""
    bound = []

    def record(number: int, hidden: Tensor, term: Tensor) -> None:
        # The term comes back in the base's dtype, so a capped one can be a rounding error short.
        bound.append(_norms(term) >= 0.995 * neurons.at(number).limit)

    with watching({layer.number: neurons.at(layer.number) for layer in neurons.config.layers}, record):
        score_replies(model, neurons, replies)
    return torch.cat(bound).float().mean().item()


def _norms(activations: Tensor) -> Tensor:
    return activations.float().norm(dim=-1).flatten()


def _median(norms: list[Tensor]) -> float:
    return float(f"{torch.cat(norms).median():.4g}")
