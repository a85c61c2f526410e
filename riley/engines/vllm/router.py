"""Giving each token of a step its own request's state."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from riley.config import ModuleConfig
from riley.engines.vllm import wire
from riley.state import parse_state, state_vector


class Router:
    """Owns the one buffer that the neurons read. It is written in place, so CUDA graphs see each step's states."""

    def __init__(self, config: ModuleConfig, max_tokens: int, device: torch.device) -> None:
        self._dials = config.dials
        # The spare row keeps the compiler from treating a full batch as a shape of its own.
        self.states_TK = torch.zeros(max_tokens + 1, config.state_size, dtype=torch.float32, device=device)
        self.row_size = config.state_size + 1
        self._filled = 0

    def row(self, sampling_params: Any, prompt_length: int) -> NDArray[np.float32]:
        """A request's state vector, and then its first steered position."""
        state = parse_state(wire.extra_args(sampling_params).get(wire.EMOTION), self._dials)
        start = wire.steered_from(sampling_params, prompt_length) or 0
        return np.array([*state_vector(state, self._dials), start], dtype=np.float32)

    def route(self, rows: NDArray[np.float32], token_counts: NDArray[np.integer], positions_T: Tensor) -> None:
        """Fill the buffer for one step, without waiting for the device.

        The positions are the device's own, since the host's can run ahead of them under async scheduling.
        """
        count = 0
        if rows.any():
            tokens = torch.from_numpy(np.repeat(rows, token_counts, axis=0)[: len(positions_T)])
            if self.states_TK.is_cuda:
                tokens = tokens.pin_memory()
            tokens, count = tokens.to(self.states_TK.device, non_blocking=True), len(tokens)
            torch.mul(tokens[:, :-1], positions_T[:count, None] >= tokens[:, -1:], out=self.states_TK[:count])
        if count < self._filled:
            self.states_TK[count : self._filled].zero_()
        self._filled = count
