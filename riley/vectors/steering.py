"""Emotion vectors as a module that is matched to a trained one: the same dials, layers and size."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from statistics import fmean

import torch
from torch.nn.functional import normalize

from riley.config import ModuleConfig
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prefix import SteeredReply, score_replies
from riley.state import Dial
from riley.steered import SteeredModel, watching
from riley.vectors.extraction import EmotionVectors


def words_for(dial: Dial, available: Collection[str] | None = None) -> list[str]:
    """The emotion words that stand for a dial."""
    words = [word.casefold() for word in dial.akin or (dial.name,)]
    return [word for word in words if available is None or word in available]


def added_norms(model: SteeredModel, neurons: Neurons, replies: Sequence[SteeredReply]) -> dict[int, float]:
    """The mean size of what the module adds at each layer, over these replies' tokens."""
    norms = defaultdict(list)
    layers = {layer.number: neurons.at(layer.number) for layer in neurons.config.layers}
    with watching(layers, lambda number, _, term: norms[number].extend(term.float().norm(dim=-1).tolist())):
        score_replies(model, neurons, replies)
    return {number: fmean(values) for number, values in norms.items()}


def vector_module(vectors: EmotionVectors, like: ModuleConfig, norms: dict[int, float]) -> Neurons:
    """A dial's vector is the mean of its words', at the layer's norm."""
    module = Neurons(ModuleConfig(**{**dict(like), "kind": "vectors", "neurons": None, "cap": None}))
    for row, dial in enumerate(like.dials):
        rows = [vectors.words.index(word) for word in words_for(dial, vectors.words)]
        if not rows:
            raise RileyError(f"no story that stands for {dial.name} is long enough to read")
        directions_LH = normalize(vectors.directions_WLH[rows].mean(dim=0), dim=-1)
        for layer, direction_H in zip(like.layers, directions_LH, strict=True):
            with torch.no_grad():
                module.at(layer.number).vectors[row] = norms[layer.number] * direction_H
    return module


def scaled(module: Neurons, scale: float) -> Neurons:
    return Neurons.from_tensors(module.config, {name: scale * tensor for name, tensor in module.state_dict().items()})
