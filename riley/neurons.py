"""The module's maths, shared by training and every engine.

    a = silu(G h) * (U h)
    term = cap(sum_k s_k W_k a)

A module of emotion vectors adds `s @ V` instead.

Shape suffixes: T tokens, H hidden size, N neurons, K state values.
"""

from collections.abc import Mapping
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.functional import linear, silu

from riley.config import ModuleConfig, SteeredLayer
from riley.errors import RileyError

# Many bank entries add up in each output, so they take smaller steps than G and U.
BANK_RATE = 0.02
# Far above any trained weight. Much larger ones overflow, and spoil even tokens whose state is zero.
MAX_WEIGHT = 1e6


class NeuronLayer(nn.Module):
    def __init__(self, config: ModuleConfig, layer: SteeredLayer) -> None:
        super().__init__()
        assert config.neurons is not None
        assert config.cap is not None
        self.limit = config.cap * layer.residual_norm
        self.gate_up = nn.Parameter(torch.zeros(2 * config.neurons, config.hidden_size, dtype=torch.float32))
        self.banks = nn.Parameter(
            torch.zeros(config.state_size, config.neurons, config.hidden_size, dtype=torch.float32)
        )

    def forward(self, hidden_TH: Tensor, states_TK: Tensor) -> Tensor:
        """The term to add to the MLP's output: exactly zero for a token whose state is zero."""
        gate_TN, up_TN = linear(hidden_TH.to(self.gate_up.dtype), self.gate_up).chunk(2, dim=-1)
        # One product with the stacked banks serves any number of states; no request gets its own matrix.
        drive_TKN = states_TK.unsqueeze(-1) * (silu(gate_TN) * up_TN).unsqueeze(-2)
        term_TH = drive_TKN.flatten(-2).to(self.banks.dtype) @ self.banks.flatten(0, 1)
        # The squared norm is clamped, since the norm itself has no gradient at zero, where training starts.
        excess_T1 = term_TH.float().square().sum(dim=-1, keepdim=True) / self.limit**2
        return (term_TH * excess_T1.clamp(min=1).rsqrt()).to(hidden_TH.dtype)


class VectorLayer(nn.Module):
    def __init__(self, config: ModuleConfig, layer: SteeredLayer) -> None:
        super().__init__()
        self.vectors = nn.Parameter(torch.zeros(len(config.dials), config.hidden_size, dtype=torch.float32))

    def forward(self, hidden_TH: Tensor, states_TK: Tensor) -> Tensor:
        """Valence and arousal have no vectors."""
        return (states_TK[:, : len(self.vectors)].to(self.vectors.dtype) @ self.vectors).to(hidden_TH.dtype)


class Neurons(nn.Module):
    """A module: its config, and a `NeuronLayer` or a `VectorLayer` under each steered layer's number."""

    def __init__(self, config: ModuleConfig) -> None:
        super().__init__()
        self.config = config
        kind = NeuronLayer if config.kind == "neurons" else VectorLayer
        self.layers = nn.ModuleDict({str(layer.number): kind(config, layer) for layer in config.layers})

    @classmethod
    def untrained(cls, config: ModuleConfig, seed: int) -> "Neurons":
        """G and U give pre-activations of about 1. The banks are zero, so the model is still the base."""
        neurons = cls(config)
        generator = torch.Generator().manual_seed(seed)
        for layer in config.layers if config.kind == "neurons" else ():
            nn.init.normal_(neurons.at(layer.number).gate_up, std=1 / layer.input_norm, generator=generator)
        return neurons

    @classmethod
    def from_tensors(cls, config: ModuleConfig, tensors: Mapping[str, Tensor]) -> "Neurons":
        with torch.device("meta"):
            neurons = cls(config)
        expected = neurons.state_dict()
        if missing := expected.keys() - tensors.keys():
            raise RileyError(f"tensor {min(missing)!r} is missing")
        if unknown := tensors.keys() - expected.keys():
            raise RileyError(f"tensor {min(unknown)!r} is no part of this module")
        weights = {}
        for name, tensor in tensors.items():
            if tensor.shape != expected[name].shape:
                raise RileyError(f"tensor {name!r} has shape {list(tensor.shape)}, not {list(expected[name].shape)}")
            if not tensor.is_floating_point():
                raise RileyError(f"tensor {name!r} holds {tensor.dtype}, not floating-point numbers")
            weights[name] = tensor.detach().to("cpu", torch.float32, copy=True)
            if not weights[name].abs().max() <= MAX_WEIGHT:
                raise RileyError(f"tensor {name!r} holds NaN, infinity or a weight beyond {MAX_WEIGHT:g}")
        neurons.load_state_dict(weights, assign=True)
        return neurons

    def at(self, number: int) -> Any:
        return self.layers[str(number)]

    def parameter_groups(self, learning_rate: float) -> list[dict[str, Any]]:
        """Rates scaled by each layer's own norms, which differ a hundredfold between layers and models."""
        groups: list[dict[str, Any]] = []
        for layer in self.config.layers:
            neurons = self.at(layer.number)
            residual_rms = layer.residual_norm / self.config.hidden_size**0.5
            groups.append({"params": [neurons.gate_up], "lr": learning_rate / layer.input_norm})
            groups.append({"params": [neurons.banks], "lr": learning_rate * BANK_RATE * residual_rms})
        return groups
