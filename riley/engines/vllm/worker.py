"""The module inside a vLLM worker."""

from typing import Any

import torch

from riley.checkpoint import decode_weights, weights_hash
from riley.config import ModuleConfig
from riley.engines.vllm.layers import add_neurons
from riley.engines.vllm.router import Router
from riley.errors import RileyError
from riley.neurons import Neurons


def neuron_dtype(base_dtype: torch.dtype) -> torch.dtype:
    """bf16 beside a bf16 base, which nearly halves their cost in a large batch. fp16 could overflow."""
    return torch.bfloat16 if base_dtype == torch.bfloat16 else torch.float32


def attach(worker: Any, config: ModuleConfig) -> Router:
    """Add neurons to a worker's model, once it is loaded and before it is compiled.

    They start at zero, and get their weights as a hot swap does. They lie outside the memory pool of vLLM's own
    weights, so sleep mode does not discard them.
    """
    runner = worker.model_runner
    neurons = Neurons(config).requires_grad_(False).to(runner.device, neuron_dtype(runner.model_config.dtype))
    router = Router(config, worker.vllm_config.scheduler_config.max_num_batched_tokens, runner.device)
    add_neurons(runner.get_model(), neurons, router.states_TK)
    worker.riley_neurons = neurons
    return router


class WorkerExtension:
    """vLLM mixes this into its worker class, where `collective_rpc` reaches it."""

    riley_neurons: Neurons

    def riley_load_weights(self, data: bytes, sha256: str) -> str:
        """Copy the weights into place, where compiled and captured graphs already read them."""
        if not hasattr(self, "riley_neurons"):
            raise RileyError("Riley's plugin did not load in this vLLM worker, so it cannot steer")
        weights = Neurons.from_tensors(self.riley_neurons.config, decode_weights(data)).state_dict()
        # With data parallelism vLLM returns one replica's answer, but any replica's error.
        if (received := weights_hash(weights)) != sha256:
            raise RileyError(f"a replica received weights {received}, not {sha256}")
        with torch.inference_mode():
            self.riley_neurons.load_state_dict(weights)
        return received
