"""From stories to emotion vectors, in one pass that serves every layer and keeps only running sums.

Shape suffixes: W words, K folds, L layers, H hidden size.
"""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import torch
from safetensors.torch import load, save
from torch import Tensor

from riley.errors import RileyError
from riley.progress import bar
from riley.store import atomic_write, digest
from riley.vectors.emotion_vectors import EmotionVectors, Origin
from riley.vectors.stories import Stories
from riley.vectors.subject import Subject

# A story's opening has not yet set its emotion.
FIRST_TOKEN = 50
SAVE_SECONDS = 60


@dataclass(frozen=True)
class StorySums:
    """Each word's stories are dealt into folds, so that results can be had from some stories without a new pass."""

    origin: Origin
    sums_WKLH: Tensor
    counts_WK: Tensor
    norms_L: Tensor
    lengths_W: Tensor  # a story's mean number of tokens

    def means(self, kept_WK: Tensor | None = None) -> Tensor:
        """Over the kept folds. A word that has no story in them keeps all of its own."""
        weights_WK = torch.ones_like(self.counts_WK) if kept_WK is None else kept_WK.float().expand_as(self.counts_WK)
        weights_WK = weights_WK.where((weights_WK * self.counts_WK).sum(dim=1, keepdim=True) > 0, 1)
        weights_WK = weights_WK / (weights_WK * self.counts_WK).sum(dim=1, keepdim=True)
        return torch.einsum("wk,wklh->wlh", weights_WK, self.sums_WKLH)

    def vectors(self, kept_WK: Tensor | None = None) -> EmotionVectors:
        means_WLH = self.means(kept_WK)
        stories_W = (self.counts_WK if kept_WK is None else self.counts_WK * kept_WK).sum(dim=1)
        centre_LH = torch.einsum("w,wlh->lh", stories_W / stories_W.sum(), means_WLH)
        return EmotionVectors(self.origin, means_WLH - means_WLH.mean(dim=0), centre_LH, self.norms_L)

    def only(self, words: Sequence[str] | None = None, layers: Sequence[int] | None = None) -> "StorySums":
        """Fewer words are another pool to centre on."""
        words, layers = tuple(words or self.origin.pool), tuple(layers or self.origin.layers)
        rows, columns = list(map(self.origin.pool.index, words)), list(map(self.origin.layers.index, layers))
        stories = tuple(self.origin.stories[row] for row in rows)
        return replace(
            self,
            origin=self.origin.model_copy(update={"pool": words, "layers": layers, "stories": stories}),
            sums_WKLH=self.sums_WKLH[:, :, columns][rows],
            counts_WK=self.counts_WK[rows],
            norms_L=self.norms_L[columns],
            lengths_W=self.lengths_W[rows],
        )


def extract(
    subject: Subject, stories: Stories, layers: Sequence[int] | None = None, first_token: int = FIRST_TOKEN
) -> EmotionVectors:
    """Each word's mean residual, from each story's `first_token` on, less the mean over the words."""
    return sum_stories(subject, stories, layers, first_token).vectors()


def sum_stories(
    subject: Subject,
    stories: Stories,
    layers: Sequence[int] | None = None,
    first_token: int = FIRST_TOKEN,
    per_word: int | None = None,
    folds: int = 1,
    cache: Path | None = None,
) -> StorySums:
    """Of the first `per_word` stories that are long enough. With a `cache` folder, it carries on where it stopped."""
    layers = tuple(sorted(set(layers or subject.layers)))
    subject.check_layers(layers)
    usable, too_short = encode_stories(subject, stories, first_token)
    usable = {word: texts[:per_word] for word, texts in usable.items()}
    if len(usable) < 2:
        raise RileyError(
            f"vectors need two emotions with a story of at least {first_token} tokens; {too_short} stories are shorter"
        )
    origin = Origin(
        model=subject.source.name,
        revision=subject.source.revision,
        fingerprint=subject.fingerprint,
        layers=layers,
        layer_count=len(subject.layers),
        corpus=digest(usable),
        first_token=first_token,
        pool=tuple(usable),
        stories=tuple(map(len, usable.values())),
        too_short=too_short,
    )
    texts = [tokens for own in usable.values() for tokens in own]
    rows = [row for row, count in enumerate(origin.stories) for _ in range(count)]
    places = [(row, index % folds) for index, row in enumerate(rows)]
    key = digest(origin.model_dump(exclude={"components_removed"}), folds, str(subject.model.dtype))
    totals = _totals(subject, origin, texts, places, folds, cache and cache / f"{key[:16]}.safetensors")
    lengths_W = torch.tensor([sum(map(len, own)) / len(own) for own in usable.values()])
    return StorySums(origin, totals["sums"], totals["counts"], totals["norms"] / len(texts), lengths_W)


def encode_stories(subject: Subject, stories: Stories, first_token: int) -> tuple[dict[str, list[list[int]]], int]:
    """The tokens of those that reach `first_token`, under each word that has any, and how many do not."""
    options = {"truncation": True, "max_length": subject.max_tokens, "split_special_tokens": True}
    encoded = {
        word: subject.tokenizer(own, padding=False, **options)["input_ids"] for word, own in stories.items() if own
    }
    usable = {word: [tokens for tokens in own if len(tokens) >= first_token] for word, own in encoded.items()}
    too_short = sum(map(len, encoded.values())) - sum(map(len, usable.values()))
    return {word: own for word, own in usable.items() if own}, too_short


def _totals(
    subject: Subject,
    origin: Origin,
    texts: Sequence[list[int]],
    places: Sequence[tuple[int, int]],
    folds: int,
    path: Path | None,
) -> dict[str, Tensor]:
    totals = {
        "sums": torch.zeros(len(origin.pool), folds, len(origin.layers), subject.hidden_size),
        "counts": torch.zeros(len(origin.pool), folds),
        "norms": torch.zeros(len(origin.layers)),
        "read": torch.zeros(len(texts), dtype=torch.bool),
    }
    if path and path.exists():
        totals = load(path.read_bytes())
    unread = (~totals["read"]).nonzero()[:, 0].tolist()
    batches, saved = subject.batches([texts[index] for index in unread]), time.monotonic()
    with bar("reading stories", total=len(texts), initial=len(texts) - len(unread)) as progress:
        for batch in batches:
            indices = [unread[row] for row in batch]
            for index, found in zip(
                indices, subject.residuals([texts[i] for i in indices], origin.layers), strict=True
            ):
                counted_TLH = found[origin.first_token - 1 :].float()
                totals["sums"][places[index]] += counted_TLH.mean(dim=0).cpu()
                totals["counts"][places[index]] += 1
                totals["norms"] += counted_TLH.norm(dim=-1).mean(dim=0).cpu()
            totals["read"][indices] = True
            if path and (batch is batches[-1] or time.monotonic() - saved >= SAVE_SECONDS):
                with atomic_write(path) as file:
                    file.write(save(totals))
                saved = time.monotonic()
            progress.update(len(batch))
    return totals
