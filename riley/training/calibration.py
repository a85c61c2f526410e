"""The cap: measuring the activations that set it, and how often it binds."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from riley.config import SteeredLayer
from riley.neurons import Neurons
from riley.prefix import SteeredReply, prefill, reply_logprobs, score_replies
from riley.steered import SteeredModel


@torch.no_grad()
def calibrate(model: SteeredModel, numbers: Sequence[int], replies: Sequence[SteeredReply]) -> list[SteeredLayer]:
    """The base's median norms at reply positions. A mean would follow the few tokens with huge activations."""
    layers = {number: model.decoder.layers[number - 1] for number in numbers}
    inputs: dict[int, list[Tensor]] = {number: [] for number in numbers}
    residuals: dict[int, list[Tensor]] = {number: [] for number in numbers}
    for reply in replies:
        prefixes = prefill(model, [reply.prompt])
        with (
            _watching({n: layer.mlp for n, layer in layers.items()}, lambda n, x, _: inputs[n].append(_norms(x))),
            _watching(layers, lambda n, _, y: residuals[n].append(_norms(y))),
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

    with _watching({layer.number: neurons.at(layer.number) for layer in neurons.config.layers}, record):
        score_replies(model, neurons, replies)
    return torch.cat(bound).float().mean().item()


@contextmanager
def _watching(modules: Mapping[int, nn.Module], record: Callable[[int, Tensor, Tensor], None]) -> Iterator[None]:
    def hook(number: int, module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        record(number, inputs[0], output)

    handles = [module.register_forward_hook(partial(hook, number)) for number, module in modules.items()]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def _norms(activations: Tensor) -> Tensor:
    return activations.float().norm(dim=-1).flatten()


def _median(norms: list[Tensor]) -> float:
    return float(f"{torch.cat(norms).median():.4g}")
