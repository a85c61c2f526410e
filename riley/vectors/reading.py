"""How near each token of a text lies to each emotion's vector."""

import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor
from torch.nn.functional import avg_pool1d

from riley.errors import RileyError
from riley.messages import check_unicode
from riley.vectors.emotion_vectors import EmotionVectors, cosines
from riley.vectors.subject import Subject

MAX_CHARACTERS = 1_000_000
SMOOTHING = 5  # tokens
# A model's first position has activations unlike any other's, so it goes to something that is not read.
LEAD = "\n"


@dataclass(frozen=True)
class Reading:
    layer: int
    words: list[str]
    tokens: list[str]  # they join to the text
    cosines_TW: Tensor

    @property
    def mean(self) -> dict[str, float]:
        """Over the tokens, with the highest first."""
        means = zip(self.words, self.cosines_TW.mean(dim=0).tolist(), strict=True)
        return {word: round(value, 4) for word, value in sorted(means, key=lambda pair: -pair[1])}

    def smoothed(self) -> "Reading":
        """A single token's reading is noisy."""
        means_WT = avg_pool1d(self.cosines_TW.T, SMOOTHING, 1, SMOOTHING // 2, count_include_pad=False)
        return replace(self, cosines_TW=means_WT.T)

    def strongest(self, among: Sequence[str]) -> list[dict[str, Any]]:
        """For each token, its text, and the nearest of these words with its reading."""
        values_T, columns_T = self.cosines_TW[:, list(map(self.words.index, among))].max(dim=1)
        found = zip(self.tokens, columns_T.tolist(), values_T.tolist(), strict=True)
        return [{"text": text, "emotion": among[column], "reading": round(value, 4)} for text, column, value in found]


def read(subject: Subject, vectors: EmotionVectors, text: str, layer: int | None = None) -> Reading:
    """The cosine between each token's residual, less the stories' mean, and each vector."""
    vectors.check_for(subject)
    layer, columns = vectors.layer(layer), [vectors.column(layer)]
    centre_LH, directions_WLH = vectors.centre_LH[columns], vectors.directions_WLH[:, columns]
    [(ends, found_TLW)] = by_token(subject, [text], [layer], lambda found: cosines(found - centre_LH, directions_WLH))
    tokens = [text[start:end] for start, end in itertools.pairwise([0, *ends[:-1], len(text)])]
    return Reading(layer, vectors.words, tokens, found_TLW[:, 0])


def by_token(
    subject: Subject, texts: Sequence[str], layers: Sequence[int], reduce: Callable[[Tensor], Tensor]
) -> list[tuple[list[int], Tensor]]:
    """For each text, where its tokens end, and what `reduce` makes of their residuals. A long one is read in parts."""
    for text in texts:
        check_text(text)
    lead = subject.tokenizer.encode(LEAD)
    options = {"add_special_tokens": False, "split_special_tokens": True, "padding": False, "verbose": False}
    encoded = subject.tokenizer(list(texts), return_offsets_mapping=True, **options)
    room = subject.max_tokens - len(lead)
    parts = [[lead + ids[start : start + room] for start in range(0, len(ids), room)] for ids in encoded["input_ids"]]
    found = {i: reduce(r[len(lead) :]) for i, r in subject.each_residual(list(itertools.chain(*parts)), layers)}
    in_order = (found[index] for index in range(len(found)))
    return [
        ([end for _, end in offsets], torch.cat([next(in_order) for _ in own]))
        for offsets, own in zip(encoded["offset_mapping"], parts, strict=True)
    ]


def check_text(text: str) -> None:
    if not text.strip():
        raise RileyError("the text is empty")
    if len(text) > MAX_CHARACTERS:
        raise RileyError(f"the text is longer than {MAX_CHARACTERS:,} characters; split it")
    check_unicode(text)
