"""Embeddings from an OpenAI-compatible endpoint."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from riley.calls.caller import endpoint_url
from riley.calls.forecast import BYTES_PER_TOKEN, Forecast
from riley.calls.ledger import Ledger
from riley.calls.live import metered_client
from riley.calls.opening import CALLS_FILE
from riley.config import RunConfig
from riley.encoders import cached_vectors
from riley.endpoint import calling
from riley.errors import RileyError, located
from riley.store import Store, digest, open_store

# OpenAI takes 2,048 texts and 300,000 tokens in a call. A character of a short chunk is at most a few tokens.
TEXTS_PER_CALL = 256


class EndpointEncoder:
    """The config's `embedder`, under the run's spending limit."""

    def __init__(self, config: RunConfig, run: Path | None, store: Store) -> None:
        self.name = str(config.embedder.model)
        self.identity = digest(endpoint_url(config.embedder), self.name, config.embedder.extra_body)
        self._config, self._run, self._store = config, run, store

    def __call__(self, texts: Sequence[str]) -> NDArray[np.float32]:
        endpoint = self._config.embedder
        with open_store(self._run and self._run / CALLS_FILE) as spent, located("embedder"):
            client = metered_client(endpoint, Ledger(spent, self._config.budget, endpoint))

            def embed(some: list[str]) -> NDArray:
                try:
                    with calling(client):
                        answer = client.embeddings.create(model=self.name, input=some, extra_body=endpoint.extra_body)
                    rows = {item.index: item.embedding for item in answer.data}
                    vectors = np.array([rows[index] for index in range(len(some))], dtype=np.float32)
                    if vectors.ndim == 2 and vectors.size and np.isfinite(vectors).all():
                        return vectors
                except RileyError:
                    raise
                except (KeyError, TypeError, ValueError, AttributeError):
                    pass
                raise RileyError("the endpoint's answer is not one embedding for each text")

            with client:
                return cached_vectors(self._store, self.identity, texts, embed, TEXTS_PER_CALL)


def embedding_forecast(texts: Sequence[str]) -> Forecast:
    different = set(texts)
    tokens = sum(len(text.encode()) for text in different) // BYTES_PER_TOKEN
    return Forecast("atlas", "embedder", -(-len(different) // TEXTS_PER_CALL), tokens, 0)
