"""The check at start-up that vLLM really steers.

It is the last guard against a stale compiled graph, or a model that goes round its MLPs' `forward`. It uses strong
random weights, so it holds whatever the module's own are, and it decodes, since decoding has graphs of its own.
"""

from collections.abc import Sequence

import torch

from riley.config import ModuleConfig, Sampling
from riley.engines.protocol import Continuation, Request
from riley.errors import RileyError
from riley.neurons import Neurons

MESSAGE = "Hello"


def neurons(config: ModuleConfig) -> Neurons:
    loud, generator = Neurons.untrained(config, seed=0), torch.Generator().manual_seed(0)
    for layer in config.layers:
        size = layer.residual_norm / config.hidden_size**0.5
        *_, writing = loud.at(layer.number).parameters()  # the banks, or the vectors
        torch.nn.init.normal_(writing, std=size, generator=generator)
    return loud


def request(config: ModuleConfig) -> Request:
    return Request(MESSAGE, {config.dials[0].name: 1.0}, Sampling(max_new_tokens=5, temperature=0))


def continuations(config: ModuleConfig, reply: Sequence[int]) -> list[Continuation]:
    """The reply, steered and then unsteered."""
    return [Continuation(MESSAGE, emotion, reply) for emotion in (request(config).emotion, None)]


def check(generated: Sequence[float], steered: Sequence[float], unsteered: Sequence[float]) -> None:
    def distance(scores: Sequence[float]) -> float:
        gaps = [abs(ours - theirs) for ours, theirs in zip(generated, scores, strict=True)]
        return sum(gaps[1:] or gaps)  # the first token comes from the prefill

    if not distance(steered) < distance(unsteered):
        raise RileyError("vLLM started, but the neurons have no effect on its replies; not serving unsteered")
