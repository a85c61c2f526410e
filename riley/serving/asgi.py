"""Reading and replacing bodies, for a middleware that must leave streaming and disconnects as they are."""

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Receive, Scope

from riley.serving.errors import ApiError


async def read_body(request: Request, limit: int) -> bytes:
    too_large = ApiError(413, f"the request's body is larger than {limit} bytes")
    if int(request.headers.get("content-length", 0)) > limit:
        raise too_large
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > limit:
            raise too_large
    return bytes(body)


def with_body(scope: Scope, receive: Receive, body: bytes) -> tuple[Scope, Receive]:
    headers = MutableHeaders(scope=scope)
    headers["content-length"] = str(len(body))
    del headers["transfer-encoding"]
    unread: list[Message] = [{"type": "http.request", "body": body}]

    async def replay() -> Message:
        return unread.pop() if unread else await receive()

    return scope, replay


async def whole_answer(app: ASGIApp, scope: Scope, receive: Receive) -> tuple[int, dict[str, str], bytes]:
    """An app's status, headers and body, for the caller to amend."""
    messages: list[Message] = []

    async def collect(message: Message) -> None:
        messages.append(message)

    await app(scope, receive, collect)
    headers = MutableHeaders(raw=list(messages[0]["headers"]))
    del headers["content-length"]
    return messages[0]["status"], dict(headers), b"".join(message.get("body", b"") for message in messages[1:])
