"""The gateway's side of vLLM, inside each of vLLM's API server processes."""

import asyncio
import json
import os
import uuid
from typing import Any

from starlette.types import ASGIApp
from vllm.v1.engine.exceptions import EngineDeadError

from riley.checkpoint import encode_weights, weights_hash
from riley.engines.encoding import RequestEncoder
from riley.engines.protocol import Continuation
from riley.engines.vllm import jobs, launch, wire
from riley.neurons import Neurons
from riley.serving.errors import ApiError
from riley.serving.gateway import Gateway
from riley.serving.settings import ServerSettings
from riley.serving.vllm_server import SETTINGS_VARIABLE
from riley.state import State

# Beam search resubmits each beam as a new prompt, which would leave the reply so far unsteered.
UNSTEERABLE_OPTIONS = ("use_beam_search", "prompt_embeds")


class VllmBackend:
    steerable_routes = ("/v1/chat/completions", "/v1/completions")

    async def start(self, app: Any, neurons: Neurons) -> None:
        self._engine = app.state.engine_client
        self._encoder = RequestEncoder(neurons.config, launch.chat_format(self._engine.model_config, neurons.config))
        await self.load(neurons)
        jobs.check_steers(neurons, [await self.score(probe) for probe in jobs.probes(neurons)])

    def with_state(self, body: dict[str, Any], state: State) -> dict[str, Any]:
        extra = body.get("vllm_xargs") or {}
        if not isinstance(extra, dict):
            raise ApiError(400, "vllm_xargs must be an object", "vllm_xargs")
        body.pop(wire.EMOTION, None)
        extra = {key: value for key, value in extra.items() if key not in (wire.EMOTION, wire.EMOTION_FROM)}
        if state:
            for option in filter(body.get, UNSTEERABLE_OPTIONS):
                raise ApiError(400, f"{option} cannot be steered; send it without an emotion", option)
            extra[wire.EMOTION] = json.dumps(state)  # vllm_xargs takes no nested objects
        return {**body, "vllm_xargs": extra or None}

    async def score(self, continuation: Continuation) -> list[float]:
        job = jobs.scoring_job(await asyncio.to_thread(self._encoder.continuation, continuation), self._encoder)
        try:
            outputs = [output async for output in self._engine.generate(*job, f"score-{uuid.uuid4().hex}")]
        except EngineDeadError:
            raise ApiError(503, "the engine has stopped") from None
        return jobs.scores(job, outputs[-1])

    async def load(self, neurons: Neurons) -> str:
        weights = neurons.state_dict()
        sha256 = weights_hash(weights)
        await self._engine.collective_rpc("riley_load_weights", args=(encode_weights(weights), sha256))
        return sha256


class VllmGateway(Gateway):
    """What vLLM's --middleware constructs, with the app alone."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app, ServerSettings.model_validate_json(os.environ[SETTINGS_VARIABLE]), VllmBackend())
