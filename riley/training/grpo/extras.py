"""Reward functions for `grpo.rewards`."""

from functools import cache

from sentence_transformers import SentenceTransformer

from riley.training.grpo.reward import Attempt

# Not an encoder that evaluation uses.
RELEVANCE_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
# About what the base's replies reach. More would reward saying the message back.
ENOUGH_RELEVANCE = 0.5
RELEVANCE_WEIGHT = 0.5


def relevance(attempt: Attempt) -> float:
    """A reply that would suit any message passes the gate, and this makes it worth less than one about this message."""
    texts = [attempt.reply, attempt.messages[-1]["content"]]
    reply, message = _encoder().encode(texts, normalize_embeddings=True, show_progress_bar=False)
    return RELEVANCE_WEIGHT * min(float(reply @ message), ENOUGH_RELEVANCE)


@cache
def _encoder() -> SentenceTransformer:
    return SentenceTransformer(RELEVANCE_ENCODER, device="cpu", trust_remote_code=False)
