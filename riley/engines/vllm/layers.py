"""Adding neurons to whichever implementation of a model vLLM has loaded.

Only `forward` is wrapped, so parameter names, weight loading, quantisation and LoRA see the stock model. Under
tensor parallelism an MLP's input and output are whole on every rank, and every rank adds the same term.
"""

from collections.abc import Callable
from typing import Any

from torch import Tensor, nn

from riley.errors import RileyError
from riley.neurons import Neurons

MLP_NAMES = ("mlp", "block_sparse_moe")


class _SteeredMlp:
    def __init__(self, forward: Callable[..., Tensor], neurons: nn.Module, states_TK: Tensor, add: bool) -> None:
        self.mlp = forward
        self.neurons = neurons
        self.states_TK = states_TK
        self.add = add

    def __call__(self, hidden: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        # First, because some expert kernels write over their input.
        term = self.neurons(hidden, self.states_TK[: hidden.shape[-2]])
        return self.mlp(hidden) + term if self.add else (self.mlp(hidden), term)


class _NormThenAdd:
    """Where the MLP's output is normalised, the term passes through to be added after the norm."""

    def __init__(self, forward: Callable[..., Tensor]) -> None:
        self.norm = forward

    def __call__(self, pair: tuple[Tensor, Tensor]) -> Tensor:
        return self.norm(pair[0]) + pair[1]


def add_neurons(model: nn.Module, neurons: Neurons, states_TK: Tensor) -> None:
    layers = _decoder_layers(model, neurons.config.num_hidden_layers)
    for number in (layer.number for layer in neurons.config.layers):
        layer = layers[number - 1]
        mlp, norm = _mlp(layer), getattr(layer, "post_feedforward_layernorm", None)
        mlp.forward = _SteeredMlp(mlp.forward, neurons.at(number), states_TK, add=norm is None)
        if norm is not None:
            norm.forward = _NormThenAdd(norm.forward)


def _mlp(layer: nn.Module) -> Any:
    return next((getattr(layer, name) for name in MLP_NAMES if hasattr(layer, name)), None)


def _decoder_layers(model: nn.Module, count: int) -> nn.ModuleList:
    found = [
        layers
        for layers in model.modules()
        if isinstance(layers, nn.ModuleList) and len(layers) == count and all(_mlp(x) is not None for x in layers)
    ]
    if len(found) != 1:
        raise RileyError(f"Riley cannot find the {count} decoder layers of vLLM's {type(model).__name__}")
    return found[0]
