"""Sentence encoders."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from sentence_transformers import SentenceTransformer

from riley.errors import RileyError, one_line

MPNET = "sentence-transformers/all-mpnet-base-v2"


class SentenceEncoder:
    def __init__(self, name: str = MPNET, device: str | None = None) -> None:
        try:
            self._model = SentenceTransformer(name, device=device, trust_remote_code=False)
        except (OSError, ValueError) as error:
            raise RileyError(f"cannot load the encoder {name}: {one_line(error)}") from error

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """A unit vector for each text."""
        distinct = {text: row for row, text in enumerate(dict.fromkeys(texts))}
        vectors = self._model.encode(list(distinct), normalize_embeddings=True, show_progress_bar=False)
        return vectors[[distinct[text] for text in texts]]
