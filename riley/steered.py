"""Running a transformers decoder with neurons beside its MLPs."""

import copy
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from transformers import AttentionInterface

from riley.attention import AttentionLayer, Layout
from riley.base.architecture import attention_windows, check_steerable
from riley.errors import RileyError
from riley.neurons import Neurons

ATTENTION_NAME = "riley"


@dataclass(frozen=True)
class Steering:
    """Which module steers a pass, and each token's state vector."""

    neurons: Neurons
    states_TK: Tensor


@dataclass
class _Pass:
    layout: Layout
    windows: list[int | None]
    steering: Steering | None
    term: Tensor | None = None


# The model holds no state between calls, so threads can share it.
_current: ContextVar[_Pass] = ContextVar("riley_pass")


class SteeredModel:
    """A frozen base model that any module of its shape can steer, token by token.

    It works on a twin that shares the base's weights, so the model that was passed in stays as it was.
    """

    def __init__(self, base: Any) -> None:
        check_steerable(base.config)
        if len({parameter.device for parameter in base.parameters()}) > 1:
            raise RileyError("the base is spread over several devices; load it onto one")
        self.network = twin(base)
        self.config = self.network.config.get_text_config()
        self.config._attn_implementation = ATTENTION_NAME
        self.config.output_router_logits = False
        self.decoder = self.network.get_decoder()
        self.device: torch.device = base.device
        self.dtype: torch.dtype = base.dtype
        self._windows = attention_windows(self.config)
        for number, layer in enumerate(self.decoder.layers, 1):
            layer.mlp.register_forward_pre_hook(partial(_read, number))
            # Gemma normalises the MLP's output, which would undo the state's strength.
            getattr(layer, "post_feedforward_layernorm", layer.mlp).register_forward_hook(_write)

    def logits(self, tokens_T: Tensor, positions_T: Tensor, layout: Layout, steering: Steering | None) -> Tensor:
        return self._run(self.network, tokens_T, positions_T, _Pass(layout, self._windows, steering)).logits[0]

    def read(self, tokens_T: Tensor, positions_T: Tensor, layout: Layout) -> None:
        """An unsteered pass without logits, for the keys and values that the layout keeps."""
        self._run(self.decoder, tokens_T, positions_T, _Pass(layout, self._windows, None))

    def _run(self, network: nn.Module, tokens_T: Tensor, positions_T: Tensor, current: _Pass) -> Any:
        token = _current.set(current)
        try:
            # The base runs in its own dtype and the neurons in theirs, whatever a trainer asks for.
            with torch.autocast(self.device.type, enabled=False):
                return network(input_ids=tokens_T[None], position_ids=positions_T[None], use_cache=False)
        finally:
            _current.reset(token)


@contextmanager
def watching(modules: Mapping[int, nn.Module], record: Callable[[int, Any, Any], None]) -> Iterator[None]:
    """While it is open, `record` gets each module's key, first input and output."""

    def hook(number: int, module: nn.Module, inputs: tuple[Tensor, ...], output: Any) -> None:
        record(number, inputs[0] if inputs else None, output)

    handles = [module.register_forward_hook(partial(hook, number)) for number, module in modules.items()]
    try:
        yield
    finally:
        for handle in handles:
            handle.remove()


def twin(base: Any) -> Any:
    """A frozen copy that shares the base's weights."""
    if hasattr(base, "get_base_model"):  # a PEFT wrapper, whose adapters live in the layers beneath it
        base = base.get_base_model()
    shared: dict[int, Tensor] = {id(buffer): buffer for buffer in base.buffers()}
    for weight in base.parameters():
        # A quantised weight is of a class that must stay as it is, and takes no gradient anyway.
        plain = type(weight) is nn.Parameter
        shared[id(weight)] = nn.Parameter(weight.detach(), requires_grad=False) if plain else weight
    return copy.deepcopy(base, shared).eval()


def _read(number: int, mlp: nn.Module, inputs: tuple[Tensor, ...]) -> None:
    current = _current.get()
    if current.steering is not None and str(number) in current.steering.neurons.layers:
        current.term = current.steering.neurons.at(number)(inputs[0][0], current.steering.states_TK)


def _write(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> Tensor:
    current = _current.get()
    term, current.term = current.term, None
    return output if term is None else output + term


def _attend(
    module: Any,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: None,
    scaling: float,
    softcap: float | None = None,
    **unused: Any,
) -> tuple[Tensor, None]:
    current = _current.get()
    layer = AttentionLayer(module.layer_idx, scaling, current.windows[module.layer_idx], softcap)
    output_TAD = current.layout(layer, query[0].transpose(0, 1), key[0].transpose(0, 1), value[0].transpose(0, 1))
    return output_TAD[None], None


AttentionInterface.register(ATTENTION_NAME, _attend)
