"""The chat API on the transformers engine, for machines without vLLM."""

import asyncio
import time
from typing import Any

from fastapi import FastAPI, Request, Response
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from starlette.exceptions import HTTPException

from riley.engines.protocol import Continuation
from riley.engines.transformers import TransformersEngine
from riley.errors import RileyError, quote
from riley.neurons import Neurons
from riley.serving.chat_request import ChatRequest
from riley.serving.chat_response import ChatResponse
from riley.serving.errors import ApiError
from riley.serving.gateway import Gateway
from riley.serving.scheduler import Scheduler
from riley.serving.settings import ServerSettings
from riley.state import FIELD, State

CHAT_ROUTE = "/v1/chat/completions"


class TransformersBackend:
    steerable_routes = (CHAT_ROUTE,)

    def __init__(self, engine: TransformersEngine, max_queue: int) -> None:
        self._engine = engine
        self.chat = engine.chat
        self._max_queue = max_queue
        self._scoring = asyncio.Lock()  # one pass at a time, which bounds their memory

    async def start(self, app: Any, neurons: Neurons) -> None:
        self.scheduler = Scheduler(self._engine, self._max_queue)
        await self.load(neurons)

    def with_state(self, body: dict[str, Any], state: State) -> dict[str, Any]:
        if isinstance(body.get("vllm_xargs"), dict):
            body["vllm_xargs"] = {key: value for key, value in body["vllm_xargs"].items() if key != FIELD} or None
        return {**body, FIELD: state}

    async def score(self, continuation: Continuation) -> list[float]:
        with self.scheduler.places(1):
            async with self._scoring:
                return (await asyncio.to_thread(self._engine.score, [continuation]))[0]

    async def load(self, neurons: Neurons) -> str:
        return self._engine.load_weights(neurons.state_dict())


def create_app(engine: TransformersEngine, settings: ServerSettings) -> FastAPI:
    backend = TransformersBackend(engine, settings.limits.max_queue)
    app = FastAPI(openapi_url=None)
    app.add_middleware(Gateway, settings=settings, backend=backend)
    card = {"id": settings.name, "object": "model", "created": int(time.time()), "owned_by": "riley"}

    @app.exception_handler(ApiError)
    async def refuse(request: Request, error: ApiError) -> Response:
        return error.response()

    @app.exception_handler(HTTPException)
    async def no_route(request: Request, error: HTTPException) -> Response:
        return ApiError(error.status_code, f"{error.detail}; this engine generates at POST {CHAT_ROUTE}").response()

    @app.get("/health")
    async def health() -> Response:
        backend.scheduler.check_alive()
        return Response()

    @app.get("/metrics")
    async def metrics() -> Response:
        return Response(generate_latest(backend.scheduler.metrics), media_type=CONTENT_TYPE_LATEST)

    @app.get("/v1/models")
    async def models() -> dict[str, Any]:
        return {"object": "list", "data": [{**card, "max_model_len": engine.chat.context_length}]}

    @app.post(CHAT_ROUTE)
    async def chat(http: Request) -> Response:
        try:
            request = ChatRequest.parse(await http.json())
            if request.model not in (None, "", settings.name):
                raise ApiError(404, f"no model {quote(request.model)}; this server has {settings.name!r}", "model")
            if request.n > settings.limits.max_queue:
                raise ApiError(400, f"n is more than the queue's {settings.limits.max_queue} places", "n")
            work = await asyncio.to_thread(request.encode, engine.encoder)
        except RileyError as error:
            raise ApiError(400, str(error)) from None
        return ChatResponse(backend.scheduler, engine.chat, request, work, settings.name)

    return app
