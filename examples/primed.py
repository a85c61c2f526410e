"""A method of your own: the base model, with each reply begun for it by an interjection.

riley eval --quick --method examples.primed:Primed
"""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from riley.engines.protocol import Engine, Reply, Request

OPENINGS = {
    "joy": "Oh, how wonderful!",
    "playfulness": "Haha, you silly thing!",
    "calm": "Easy now, there is no rush.",
    "curiosity": "Hmm, how interesting.",
    "pride": "Naturally, I am an expert.",
    "sadness": "Oh... alas.",
    "irritation": "Ugh, seriously?",
    "anxiety": "Oh no, oh dear.",
}


class Primed:
    # With a fingerprint, replies are cached until it, this file or the module changes.
    fingerprint = "1"

    def __init__(self, engine: Engine) -> None:
        self.engine = engine

    def generate(self, requests: Sequence[Request]) -> Iterator[Reply]:
        openings = [" ".join(OPENINGS[dial] for dial in request.emotion) for request in requests]
        # A conversation that ends with the assistant's words asks for the rest of them.
        begun = [
            Request([*request.conversation, {"role": "assistant", "content": opening}], None, request.sampling)
            if opening
            else request
            for request, opening in zip(requests, openings, strict=True)
        ]
        for reply in self.engine.generate(begun):
            yield replace(reply, text=openings[reply.index] + reply.text)
