"""The engine that a config asks for, under one module after another."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from riley.base.architecture import check_steerable
from riley.base.loading import BaseSource, pick_device, stage_dtype
from riley.base.packing import pack_weights
from riley.checkpoint import weights_hash
from riley.config import ModuleConfig, RunConfig, SteeredLayer
from riley.engines.protocol import Engine
from riley.engines.transformers import TransformersEngine
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prompts import ChatFormat
from riley.steered import SteeredModel

VLLM_SHARE = 0.4


class Engines:
    """One base in memory. An engine is good until the next is asked for."""

    def __init__(self, config: RunConfig, source: BaseSource, base: Any = None) -> None:
        """`base` is the model itself, where the caller has loaded it already."""
        self.source = source
        self._config = config
        self._base = base
        self._model: SteeredModel | None = None
        self._engine: Any = None

    @property
    def current(self) -> Engine | None:
        return self._engine

    def under(self, neurons: Neurons) -> Engine:
        tensors = neurons.state_dict()
        if self._engine is None or self._engine.config != neurons.config:
            self._stop()
            own = Neurons.from_tensors(neurons.config, tensors)
            self._engine = self._vllm(own) if self._config.engine == "vllm" else self._transformers(own)
        elif self._engine.weights_hash != (sent := weights_hash(tensors)):
            received = self._engine.load_weights(tensors)
            if received != sent:
                raise RileyError(f"the engine holds weights {received}, not the {sent} that it was sent")
        return self._engine

    def unsteered(self, template_kwargs: dict[str, Any]) -> Engine:
        """For a base that has no module yet."""
        check_steerable(self.source.config())
        layer = SteeredLayer(number=1, input_norm=1, residual_norm=1)
        settings = {"layers": (layer,), "neurons": 1, "cap": 1, "chat_template_kwargs": template_kwargs}
        return self.under(Neurons(ModuleConfig(**self.source.module_fields(), dials=self._config.dials, **settings)))

    def release(self) -> None:
        """Free the base's memory. The next engine loads it again."""
        self._stop()
        self._model = None
        gc.collect()

    def _stop(self) -> None:
        if self._engine is not None and self._config.engine == "vllm":
            self._engine.close()
        self._engine = None

    def _transformers(self, neurons: Neurons) -> Engine:
        if self._model is None:
            device = pick_device(self._config.device)
            base = self._base or self.source.model(device, stage_dtype(self._config.dtype, device))
            self._model = SteeredModel(base)
            pack_weights(self._model.network)
        chat = ChatFormat.for_model(self._model.network, self.source.tokenizer(), neurons.config.chat_template_kwargs)
        return TransformersEngine(self._model, neurons, chat)

    def _vllm(self, neurons: Neurons) -> Engine:
        from riley.engines.vllm.engine import VllmEngine

        device = pick_device(self._config.device)
        dtype = str(stage_dtype(self._config.dtype, device)).removeprefix("torch.")
        options: dict[str, Any] = {"dtype": dtype, "revision": self.source.revision}
        if device.type == "cuda" and self._base is not None:  # beside a trainer, on that process's own GPU
            options |= {"device_ids": [self._base.device.index], "gpu_memory_utilization": VLLM_SHARE}
        return VllmEngine(neurons, self.source.name, **options | self._config.vllm)


@contextmanager
def open_engines(config: RunConfig, source: BaseSource, base: Any = None) -> Iterator[Engines]:
    engines = Engines(config, source, base)
    try:
        yield engines
    finally:
        engines.release()
