"""From stories to a direction for each emotion, at each of some layers.

Shape suffixes: S stories, W words, L layers, H hidden size.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from sklearn.decomposition import PCA
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from riley.errors import RileyError
from riley.prefix import passes
from riley.progress import bar
from riley.steered import watching
from riley.vectors.stories import NEUTRAL, Stories

# A story's opening has not yet set its emotion.
FIRST_TOKEN = 50
MAX_STORY_TOKENS = 1024
NEUTRAL_VARIANCE = 0.5


@dataclass(frozen=True)
class EmotionVectors:
    words: list[str]  # the pool that they are centred on
    directions_WLH: Tensor
    too_short: int  # stories that were left out


@torch.inference_mode()
def story_means(model: Any, stories: Sequence[list[int]], layers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
    """Each story's index, and its mean residual after each layer, from its 50th token on."""
    decoder = model.get_decoder()
    outputs: dict[int, Tensor] = {}
    watched = {number: decoder.layers[number - 1] for number in layers}
    by_length = sorted(range(len(stories)), key=lambda index: len(stories[index]))
    with watching(watched, lambda number, _, output: outputs.update({number: output})):
        for part in passes(by_length, lambda index: len(stories[index]), 2048):
            # Padding goes on the right, where no real token can see it, so there is no mask.
            tokens = pad_sequence([torch.tensor(stories[index]) for index in part], batch_first=True)
            decoder(input_ids=tokens.to(model.device), use_cache=False)
            for row, index in enumerate(part):
                span = slice(FIRST_TOKEN - 1, len(stories[index]))
                yield index, torch.stack([outputs[number][row, span].float().mean(dim=0) for number in layers]).cpu()


def extract(model: Any, tokenizer: Any, stories: Stories, layers: Sequence[int]) -> EmotionVectors:
    """Means for each word, centred across the words, less what varies most among the neutral stories."""
    owners = [word for word, texts in stories.items() for _ in texts]
    texts = [text for texts in stories.values() for text in texts]
    encoded = tokenizer(texts, truncation=True, max_length=MAX_STORY_TOKENS, split_special_tokens=True)["input_ids"]
    usable = [(word, tokens) for word, tokens in zip(owners, encoded, strict=True) if len(tokens) >= FIRST_TOKEN]
    counts = Counter(word for word, _ in usable)
    words = [word for word in counts if word != NEUTRAL]
    if len(words) < 2 or counts[NEUTRAL] < 2:
        raise RileyError(f"vectors need two emotions and two neutral stories, of at least {FIRST_TOKEN} tokens each")
    sums: dict[str, Tensor] = {}
    neutral = []
    with bar("reading stories", total=len(usable)) as progress:
        for index, mean_LH in story_means(model, [tokens for _, tokens in usable], layers):
            if (word := usable[index][0]) == NEUTRAL:
                neutral.append(mean_LH)
            else:
                sums[word] = mean_LH + sums.get(word, 0)
            progress.update()
    means_WLH = torch.stack([sums[word] / counts[word] for word in words])
    return EmotionVectors(words, denoise(means_WLH, torch.stack(neutral)), len(texts) - len(usable))


def denoise(means_WLH: Tensor, neutral_SLH: Tensor) -> Tensor:
    centred_WLH = means_WLH - means_WLH.mean(dim=0)
    for layer in range(centred_WLH.shape[1]):
        components = PCA(NEUTRAL_VARIANCE, svd_solver="full").fit(neutral_SLH[:, layer].numpy()).components_
        basis_CH = torch.tensor(components.copy())
        centred_WLH[:, layer] -= centred_WLH[:, layer] @ basis_CH.T @ basis_CH
    return centred_WLH
