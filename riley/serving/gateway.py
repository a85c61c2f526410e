"""The middleware in front of either server: keys, limits, states, and Riley's own routes."""

import json
from typing import Any

from starlette._utils import get_route_path
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from riley.checkpoint import encode_weights, load_module
from riley.data.files import parse_json
from riley.engines.protocol import Continuation
from riley.errors import RileyError, one_line, quote
from riley.judges.companion import Companion
from riley.serving import playground
from riley.serving.asgi import read_body, whole_answer, with_body
from riley.serving.backend import Backend
from riley.serving.errors import ApiError
from riley.serving.judge_routes import MAX_BODY_BYTES, JudgeRoutes
from riley.serving.settings import ServerSettings, has_key
from riley.serving.states import mentions, named_state, requested_state
from riley.serving.swap import WeightSwap
from riley.state import FIELD
from riley.store import json_line

OPEN_ROUTES = ("/health", "/metrics", "/ping", *playground.FILES)
MODELS_ROUTE = "/v1/models"
MODULE_ROUTE = "/v1/riley/module"
SCORE_ROUTE = "/v1/riley/score"
WEIGHTS_ROUTE = "/v1/riley/weights"
# A body with one of these asks for generation, unless it only goes to the tokenizer.
PROMPT_FIELDS = {"messages", "prompt", "input", "token_ids", "query"}
TOKENIZER_ROUTES = ("/tokenize", "/count_tokens")
SAFETENSORS_HEADER_BYTES = 2**20


class Gateway:
    def __init__(self, app: ASGIApp, settings: ServerSettings, backend: Backend) -> None:
        self._app = app
        self._settings = settings
        self._backend = backend
        neurons = load_module(settings.module)
        self._config = neurons.config
        self._judged = JudgeRoutes(Companion(neurons.config.dials, settings.module, settings.judge))
        self._weights = WeightSwap(backend, neurons, settings.limits)
        self._weights_limit = len(encode_weights(neurons.state_dict())) + SAFETENSORS_HEADER_BYTES

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._lifespan(scope, receive, send)
            return
        try:
            self._authenticate(scope)
            response = await self._handle(scope, receive, send)
        except ApiError as error:
            response = error.response()
        except ClientDisconnect:
            return
        if response is not None:
            await response(scope, receive, send)

    async def _lifespan(self, scope: Scope, receive: Receive, send: Send) -> None:
        """No request is taken until the backend has shown that it steers."""

        async def start_backend(message: Message) -> None:
            if message["type"] == "lifespan.startup.complete":
                try:
                    await self._backend.start(scope["app"], self._weights.neurons)
                except Exception as error:
                    message = {"type": "lifespan.startup.failed", "message": f"riley: error: {one_line(error)}"}
            await send(message)

        await self._app(scope, receive, start_backend)

    def _authenticate(self, scope: Scope) -> None:
        route, method = _route(scope), scope.get("method")
        hashes = self._settings.api_key_hashes
        if route == WEIGHTS_ROUTE:
            hashes = self._settings.swap_key_hashes
            if not hashes:
                raise ApiError(403, "swapping weights is off; start the server with --swap-key")
        elif method == "OPTIONS" or (method == "GET" and route in OPEN_ROUTES):
            return
        if hashes and not has_key(Headers(scope=scope).get("authorization", ""), hashes):
            raise ApiError(401, "a valid key is needed, as `Authorization: Bearer KEY`")

    async def _handle(self, scope: Scope, receive: Receive, send: Send) -> Response | None:
        """Answer, or let the app answer and return None."""
        route, method = _route(scope), scope.get("method")
        if method == "GET" and route in playground.FILES:
            return playground.page(route)
        if method == "GET" and route == MODELS_ROUTE:
            return await self._models(scope, receive)
        if method == "GET" and route == MODULE_ROUTE:
            return self._module()
        if route == "/health" and self._weights.fault:
            raise self._weights.fault
        if method not in ("POST", "PUT", "PATCH"):
            await self._app(scope, receive, send)
            return None

        request = Request(scope, receive)
        if route == WEIGHTS_ROUTE:
            data = await read_body(request, self._weights_limit)
            return JSONResponse({"sha256": await self._weights.swap(data, request.query_params.get("sha256"))})
        limit = self._settings.limits.max_body_bytes
        data = await read_body(request, min(limit, MAX_BODY_BYTES) if route in self._judged.handlers else limit)
        if mentions(dict(request.query_params), ()):
            raise ApiError(400, f"{FIELD} goes in the JSON body, not in the URL", FIELD)
        if route == SCORE_ROUTE:
            return await self._score(_json_object(request, data))
        if route in self._judged.handlers:
            return _json(await self._judged.answer(route, _json_object(request, data)))
        if route in self._backend.steerable_routes:
            data = json.dumps(self._steered(_json_object(request, data))).encode()
        else:
            self._refuse_steering(route, data)
        async with self._weights.admitted():
            await self._app(*with_body(scope, receive, data), send)
        return None

    def _steered(self, body: dict[str, Any]) -> dict[str, Any]:
        state = requested_state(body, self._settings, self._config.dials)
        if named_state(body, self._settings) is not None or body.get("model") == self._config.base_model:
            body["model"] = self._settings.name
        return self._backend.with_state(body, state)

    def _refuse_steering(self, route: str, data: bytes) -> None:
        # Not only bodies that say they are JSON: some of vLLM's routes never look at the content type.
        if not data or data.startswith(b"--"):  # nothing, or a multipart form
            return
        body = _parsed(data)
        if not isinstance(body, dict):
            return
        generates = PROMPT_FIELDS & body.keys() and not route.endswith(TOKENIZER_ROUTES)
        routes = " or ".join(self._backend.steerable_routes)
        if mentions(body, self._config.dials) or named_state(body, self._settings) is not None:
            raise ApiError(400, f"this route cannot steer; send {FIELD} and named states to {routes}", FIELD)
        if generates and self._settings.default_state:
            raise ApiError(400, f"this route cannot apply the server's default {FIELD}; use {routes}", FIELD)

    def _module(self) -> Response:
        hashes = {"sha256": self._weights.sha256, "template_hash": self._backend.chat.template_hash}
        offered = {"states": self._settings.states, "judge": self._judged.companion.folder is not None}
        return JSONResponse(
            {"model": self._settings.name, **hashes, **offered, "config": self._config.model_dump(mode="json")}
        )

    async def _models(self, scope: Scope, receive: Receive) -> Response:
        status, headers, content = await whole_answer(self._app, scope, receive)
        if status == 200:
            listing = json.loads(content)
            base = listing["data"][0]
            named = self._settings.models.items()
            listing["data"] += [{**base, "id": name, "parent": base["id"], FIELD: state} for name, state in named]
            content = json.dumps(listing).encode()
        return Response(content, status, headers)

    async def _score(self, body: dict[str, Any]) -> Response:
        if unknown := body.keys() - {"model", "messages", "reply", FIELD}:
            raise ApiError(400, f"unknown key {quote(min(unknown))}")
        if body.get("model") not in (None, self._settings.name) and named_state(body, self._settings) is None:
            raise ApiError(404, f"no model {quote(body['model'])}", "model")
        state, reply = requested_state(body, self._settings, self._config.dials), body.get("reply")
        if not (isinstance(reply, str) or (isinstance(reply, list) and all(type(token) is int for token in reply))):
            raise ApiError(400, "reply must be text or a list of token ids", "reply")
        try:
            async with self._weights.admitted():
                logprobs = await self._backend.score(Continuation(body.get("messages", ()), state, reply))
        except RileyError as error:
            raise ApiError(400, str(error)) from None
        return JSONResponse({"logprobs": logprobs})


def _json(value: Any) -> Response:
    return Response(json_line(value), media_type="application/json")


def _route(scope: Scope) -> str:
    """The path as the app's router reads it, without the --root-path."""
    return get_route_path(scope).rstrip("/")


def _parsed(data: bytes) -> Any:
    try:
        return parse_json(data)
    except RileyError as error:
        raise ApiError(400, f"the request's body: {error}") from None


def _json_object(request: Request, data: bytes) -> dict[str, Any]:
    # A web page can send any other type to a server on this machine without asking first.
    if request.headers.get("content-type", "").partition(";")[0].strip().lower() != "application/json":
        raise ApiError(400, "send the header `Content-Type: application/json`")
    body = _parsed(data)
    if not isinstance(body, dict):
        raise ApiError(400, "the request's body must be a JSON object")
    return body
