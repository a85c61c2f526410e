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
from riley.engines.vllm import jobs, launch, probe, wire
from riley.neurons import Neurons
from riley.serving.errors import ApiError
from riley.serving.gateway import SCORE_ROUTE, Gateway
from riley.serving.settings import ServerSettings
from riley.serving.vllm_server import SETTINGS_VARIABLE
from riley.state import State


class VllmBackend:
    steerable_routes = ("/v1/chat/completions", "/v1/completions")

    async def start(self, app: Any, neurons: Neurons) -> None:
        self._engine, arguments, config = app.state.engine_client, app.state.args, neurons.config
        template_kwargs = arguments.default_chat_template_kwargs
        self.chat = launch.chat_format(self._engine.model_config, template_kwargs, arguments.chat_template)
        self._encoder = RequestEncoder(config, self.chat)
        await self.load(probe.neurons(config))
        # Each replica has its own compiled graphs.
        for replica in range(arguments.data_parallel_size):
            job = jobs.generation_job(self._encoder.request(probe.request(config)), self._encoder)
            [reply] = (await self._run(job, replica)).outputs
            scores = [await self.score(given) for given in probe.continuations(config, reply.token_ids)]
            probe.check(jobs.chosen_logprobs(reply.token_ids, reply.logprobs), *scores)
        await self.load(neurons)

    def with_state(self, body: dict[str, Any], state: State) -> dict[str, Any]:
        extra = body.get("vllm_xargs") or {}
        if not isinstance(extra, dict):
            raise ApiError(400, "vllm_xargs must be an object", "vllm_xargs")
        body.pop(wire.EMOTION, None)
        extra = {key: value for key, value in extra.items() if key not in (wire.EMOTION, wire.EMOTION_FROM)}
        if state:
            _refuse_unsteerable(body)
            extra[wire.EMOTION] = json.dumps(state)  # vllm_xargs takes no nested objects
        return {**body, "vllm_xargs": extra or None}

    async def score(self, continuation: Continuation) -> list[float]:
        job = jobs.scoring_job(await asyncio.to_thread(self._encoder.continuation, continuation), self._encoder)
        return jobs.scores(job, await self._run(job))

    async def load(self, neurons: Neurons) -> str:
        weights = neurons.state_dict()
        sha256 = weights_hash(weights)
        await self._engine.collective_rpc("riley_load_weights", args=(encode_weights(weights), sha256))
        return sha256

    async def _run(self, job: jobs.Job, replica: int | None = None) -> Any:
        outputs = self._engine.generate(*job, f"riley-{uuid.uuid4().hex}", data_parallel_rank=replica)
        try:
            return [output async for output in outputs][-1]
        except EngineDeadError:
            raise ApiError(503, "the engine has stopped") from None


def _refuse_unsteerable(body: dict[str, Any]) -> None:
    # Beam search resubmits each beam as a new prompt, which would leave the reply so far unsteered.
    for option in filter(body.get, ("use_beam_search", "prompt_embeds")):
        raise ApiError(400, f"{option} cannot be steered; send it without an emotion", wire.EMOTION)
    echoes_scores = body.get("echo") and body.get("logprobs") is not None and body["logprobs"] is not False
    if echoes_scores or body.get("prompt_logprobs") is not None:
        raise ApiError(
            400, f"a prompt is never steered; to score text under an emotion, use {SCORE_ROUTE}", wire.EMOTION
        )


class VllmGateway(Gateway):
    """What vLLM's --middleware constructs, with the app alone."""

    def __init__(self, app: ASGIApp) -> None:
        super().__init__(app, ServerSettings.model_validate_json(os.environ[SETTINGS_VARIABLE]), VllmBackend())
