"""Emotion vectors as a module that is matched to a trained one: the same dials, layers and size."""

from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import replace

import torch
from sklearn.decomposition import PCA
from torch import Tensor
from torch.nn.functional import normalize

from riley.config import ModuleConfig
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prefix import SteeredReply, score_replies
from riley.state import Dial
from riley.steered import SteeredModel, watching
from riley.vectors.emotion_vectors import EmotionVectors
from riley.vectors.extraction import FIRST_TOKEN, sum_stories
from riley.vectors.stories import NEUTRAL, Stories
from riley.vectors.subject import Subject

NEUTRAL_VARIANCE = 0.5


def extract_denoised(subject: Subject, stories: Stories, layers: Sequence[int]) -> EmotionVectors:
    """Less what varies most among the neutral stories, which are each read as a word of their own."""
    emotional = {word: texts for word, texts in stories.items() if word != NEUTRAL}
    neutral = {f"{NEUTRAL}\n{number}": [text] for number, text in enumerate(stories[NEUTRAL])}
    sums = sum_stories(subject, emotional | neutral, layers)
    words, flat = ([word for word in sums.origin.pool if word in kind] for kind in (emotional, neutral))
    if min(len(words), len(flat)) < 2:
        raise RileyError(f"vectors need two emotions and two neutral stories, of at least {FIRST_TOKEN} tokens each")
    vectors = sums.only(words).vectors()
    return replace(vectors, directions_WLH=denoise(vectors.directions_WLH, sums.only(flat).means()))


def denoise(directions_WLH: Tensor, neutral_SLH: Tensor) -> Tensor:
    layers = []
    for directions_WH, neutral_SH in zip(directions_WLH.unbind(dim=1), neutral_SLH.unbind(dim=1), strict=True):
        basis_CH = torch.tensor(PCA(NEUTRAL_VARIANCE, svd_solver="full").fit(neutral_SH.numpy()).components_.copy())
        layers.append(directions_WH - directions_WH @ basis_CH.T @ basis_CH)
    return torch.stack(layers, dim=1)


def words_for(dial: Dial, available: Collection[str] | None = None) -> list[str]:
    """The emotion words that stand for a dial."""
    words = [word.casefold() for word in dial.akin or (dial.name,)]
    return [word for word in words if available is None or word in available]


def added_terms(model: SteeredModel, neurons: Neurons, replies: Sequence[SteeredReply]) -> dict[int, Tensor]:
    """What the module adds at each layer, for each of these replies' tokens."""
    terms = defaultdict(list)
    layers = {layer.number: neurons.at(layer.number) for layer in neurons.config.layers}
    with watching(layers, lambda number, _, term: terms[number].append(term.float().cpu())):
        score_replies(model, neurons, replies)
    return {number: torch.cat(parts) for number, parts in terms.items()}


def added_norms(model: SteeredModel, neurons: Neurons, replies: Sequence[SteeredReply]) -> dict[int, float]:
    return {number: term.norm(dim=-1).mean().item() for number, term in added_terms(model, neurons, replies).items()}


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
