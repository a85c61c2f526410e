"""Text encoders: for meaning, and for emotion."""

from base64 import b64decode, b64encode
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from transformers import AutoModelForSequenceClassification, AutoTokenizer

from riley.base.loading import BaseSource, only_errors_logged, pick_device
from riley.base.packing import ENCODER_PROJECTIONS, pack_weights
from riley.errors import RileyError, one_line
from riley.store import Store, cached, digest

BATCH, TEXTS_AT_ONCE = 32, 256


def load_pretrained(kind: Any, name: str, revision: str | None = None, **options: Any) -> tuple[Any, Any]:
    """A tokenizer, and a model of one of transformers' Auto classes, in fp32."""
    common = {"revision": revision, "trust_remote_code": False}
    try:
        # transformers would print a table of the pretraining heads that are left behind.
        with only_errors_logged():
            model = kind.from_pretrained(name, dtype=torch.float32, **common, **options)
        return AutoTokenizer.from_pretrained(name, **common), model.eval()
    except (OSError, ValueError) as error:
        raise RileyError(f"cannot load the encoder {name}: {one_line(error)}") from error


def cached_vectors(
    store: Store, identity: str, texts: Sequence[str], encode: Callable[[list[str]], NDArray], at_once: int
) -> NDArray[np.float32]:
    ordered = sorted(set(texts), key=lambda text: (len(text), text))  # so that batches pad little
    keys = [digest("float32", identity, text) for text in ordered]

    def packed(some: list[str]) -> list[str]:
        return [b64encode(row.astype("<f4").tobytes()).decode() for row in encode(some)]

    vectors = dict(zip(ordered, cached(store, keys, ordered, packed, "encoding", at_once), strict=True))
    return np.array([np.frombuffer(b64decode(vectors[text]), "<f4") for text in texts], dtype=np.float32)


class Encoder:
    """A vector for each text, kept in the store. The model is loaded only when some text is new."""

    def __init__(self, name: str, device: str | None, store: Store) -> None:
        self.name = name
        self._source = BaseSource(name, role="encoder").pinned()
        self.identity = digest(type(self).__name__, self._source.fingerprint())
        self._device = pick_device(device)
        self._store = store
        self._model: Any = None

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        return cached_vectors(self._store, self.identity, texts, self._vectors, TEXTS_AT_ONCE)

    def _vectors(self, texts: list[str]) -> NDArray:
        if self._model is None:
            self._model = self._load()
            pack_weights(self._model, ENCODER_PROJECTIONS)
        with torch.inference_mode():
            return self._encode(texts).float().numpy()

    def _load(self) -> Any:
        raise NotImplementedError

    def _encode(self, texts: list[str]) -> torch.Tensor:
        raise NotImplementedError


class SentenceEncoder(Encoder):
    """Unit vectors from a sentence-transformers model."""

    def _load(self) -> Any:
        from sentence_transformers import SentenceTransformer

        source = self._source
        try:
            return SentenceTransformer(
                source.name, revision=source.revision, device=str(self._device), trust_remote_code=False
            )
        except (OSError, ValueError) as error:
            raise RileyError(f"cannot load the encoder {self.name}: {one_line(error)}") from error

    def _encode(self, texts: list[str]) -> torch.Tensor:
        return self._model.encode(
            texts, normalize_embeddings=True, convert_to_tensor=True, show_progress_bar=False
        ).cpu()


class LabelEncoder(Encoder):
    """The probability of each label of a multi-label classifier, such as GoEmotions' 28."""

    def _load(self) -> Any:
        source = self._source
        self._tokenizer, model = load_pretrained(AutoModelForSequenceClassification, source.name, source.revision)
        return model.to(self._device)

    def _encode(self, texts: list[str]) -> torch.Tensor:
        parts = (texts[start : start + BATCH] for start in range(0, len(texts), BATCH))
        batches = (self._tokenizer(part, padding=True, truncation=True, return_tensors="pt") for part in parts)
        return torch.cat([self._model(**batch.to(self._device)).logits.sigmoid().cpu() for batch in batches])
