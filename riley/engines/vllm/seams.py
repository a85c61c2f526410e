"""Every private part of vLLM that the plugin touches.

Each patch passes straight through for an engine without a module and a request without a state. The agreement
tests in tests/vllm fail if a seam moves.
"""

import uuid
from functools import cache
from typing import Any

import numpy as np
from vllm.config import VllmConfig
from vllm.exceptions import VLLMValidationError
from vllm.v1.core import kv_cache_utils
from vllm.v1.engine.input_processor import InputProcessor
from vllm.v1.worker.worker_base import WorkerWrapperBase

from riley.engines.vllm import wire
from riley.engines.vllm.router import Router
from riley.engines.vllm.support import check_supported
from riley.engines.vllm.worker import attach
from riley.errors import RileyError, quote
from riley.state import parse_state


@cache
def install() -> None:
    _refuse_at_start_up()
    _validate_requests()
    _keep_steered_blocks_private()
    _attach_after_loading()


def _refuse_at_start_up() -> None:
    from vllm.engine.arg_utils import EngineArgs

    create = EngineArgs.create_engine_config

    def create_engine_config(self: Any, *args: Any, **kwargs: Any) -> VllmConfig:
        vllm_config = create(self, *args, **kwargs)
        if config := wire.module_config(vllm_config):
            check_supported(vllm_config, config)
        return vllm_config

    EngineArgs.create_engine_config = create_engine_config


def _validate_requests() -> None:
    """In the front end: an error in a worker would take the engine down."""
    validate = InputProcessor._validate_params

    def _validate_params(self: Any, params: Any, *args: Any, **kwargs: Any) -> Any:
        extra = wire.extra_args(params)
        if wire.EMOTION in extra:
            try:
                config = wire.module_config(self.vllm_config)
                if config is None:
                    raise RileyError("this engine has no Riley module, so it cannot steer")
                parse_state(extra[wire.EMOTION], config.dials)
                start = extra.get(wire.EMOTION_FROM, 0)
                if type(start) is not int or not 0 <= start < self.vllm_config.model_config.max_model_len:
                    raise RileyError(f"{wire.EMOTION_FROM} must be a position, not {quote(start)}")
            except RileyError as error:
                raise VLLMValidationError(str(error), parameter=wire.EMOTION) from None
        return validate(self, params, *args, **kwargs)

    InputProcessor._validate_params = _validate_params


def _keep_steered_blocks_private() -> None:
    """A block that holds a steered position gets a key of its request's own, for reading as well as writing.

    So it never serves as another's prompt, is never filled from a shared block, and outlives no weight swap.
    """
    stock_keys = kv_cache_utils.generate_block_hash_extra_keys

    def extra_keys(request: Any, start: int, end: int, *args: Any, **kwargs: Any) -> tuple[Any, int]:
        keys, next_media = stock_keys(request, start, end, *args, **kwargs)
        first = wire.steered_from(request.sampling_params, request.num_prompt_tokens)
        if first is not None and end > first:
            if not hasattr(request, "riley_key"):
                request.riley_key = uuid.uuid4().hex  # not the request's id, which a client can choose
            keys = (*(keys or ()), ("riley", request.riley_key))
        return keys, next_media

    kv_cache_utils.generate_block_hash_extra_keys = extra_keys


def _attach_after_loading() -> None:
    # The wrapper has no load_model of its own: it forwards to whichever worker class the platform chose.
    def load_model(self: Any, *args: Any, **kwargs: Any) -> None:
        self.worker.load_model(*args, **kwargs)
        if config := wire.module_config(self.worker.vllm_config):
            runner, router = self.worker.model_runner, attach(self.worker, config)
            if hasattr(runner, "model_state"):
                _route_v2(runner.model_state, router)
            elif hasattr(runner, "_prepare_inputs"):
                _route_v1(runner, router)
            else:
                raise RileyError(f"Riley cannot steer vLLM's {type(runner).__module__}.{type(runner).__name__}")

    WorkerWrapperBase.load_model = load_model


def _route_v2(model_state: Any, router: Router) -> None:
    """The runner of GPUs, and the only one from vLLM 0.35 on."""
    add, prepare = model_state.add_request, model_state.prepare_inputs
    rows = np.zeros((model_state.max_num_reqs, router.row_size), dtype=np.float32)

    def add_request(req_index: int, new_req_data: Any) -> None:
        add(req_index, new_req_data)
        rows[req_index] = router.row(new_req_data.sampling_params, new_req_data.prompt_len)

    def prepare_inputs(input_batch: Any, *args: Any, **kwargs: Any) -> Any:
        count = input_batch.num_reqs
        slots, token_counts = input_batch.idx_mapping_np[:count], input_batch.num_scheduled_tokens[:count]
        router.route(rows[slots], token_counts, input_batch.positions)
        return prepare(input_batch, *args, **kwargs)

    model_state.add_request, model_state.prepare_inputs = add_request, prepare_inputs


def _route_v1(runner: Any, router: Router) -> None:
    prepare = runner._prepare_inputs

    def row(request: Any) -> Any:
        if not hasattr(request, "riley_row"):
            request.riley_row = router.row(request.sampling_params, request.num_prompt_tokens)
        return request.riley_row

    def _prepare_inputs(scheduler_output: Any, num_scheduled_tokens: Any) -> Any:
        prepared = prepare(scheduler_output, num_scheduled_tokens)
        rows = np.stack([row(runner.requests[request_id]) for request_id in runner.input_batch.req_ids])
        router.route(rows, num_scheduled_tokens, runner.positions)
        return prepared

    runner._prepare_inputs = _prepare_inputs
