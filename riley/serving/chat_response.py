"""A job's tokens as an OpenAI chat completion, streamed or whole."""

import asyncio
import json
import time
import uuid
from collections.abc import AsyncIterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from starlette.responses import JSONResponse, Response, StreamingResponse
from starlette.types import Receive, Scope, Send

from riley.engines.encoding import EncodedRequest
from riley.engines.protocol import FinishReason
from riley.prompts import ChatFormat, TextStream
from riley.serving.chat_request import ChatRequest
from riley.serving.errors import ApiError
from riley.serving.scheduler import Job, Scheduler, Token


@dataclass
class _Choice:
    stream: TextStream
    stops: Sequence[str]
    tokens: list[Token] = field(default_factory=list)
    pieces: list[str] = field(default_factory=list)
    finish_reason: FinishReason | None = None
    held: str = ""  # text that may turn out to begin a stop

    def push(self, token: Token) -> None:
        self.finish_reason = token.finish_reason
        text = self.held + self.stream.push(token.id, last=token.finish_reason is not None)
        end = len(text) if self.finish_reason else max(0, len(text) - max(map(len, self.stops), default=1) + 1)
        if found := [text.index(stop) for stop in self.stops if stop in text]:
            end, self.finish_reason = min(found), "stop"
        self.tokens.append(token)
        self.pieces.append(text[:end])
        self.held = text[end:]


class ChatResponse(Response):
    """It holds its places in the queue while it is being sent, and gives them up when the client goes."""

    def __init__(
        self, scheduler: Scheduler, chat: ChatFormat, request: ChatRequest, work: Sequence[EncodedRequest], model: str
    ) -> None:
        super().__init__()
        self._scheduler = scheduler
        self._chat = chat
        self._request = request
        self._work = work
        self._choices = [_Choice(TextStream(chat), request.stop) for _ in work]
        self._head = {"id": f"chatcmpl-{uuid.uuid4().hex}", "created": int(time.time()), "model": model}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        try:
            with self._scheduler.running(self._work) as job:
                answering = asyncio.create_task(self._answer(job, scope, receive, send))
                leaving = asyncio.ensure_future(receive())  # after the body, only a disconnect can come
                try:
                    await asyncio.wait([answering, leaving], return_when=asyncio.FIRST_COMPLETED)
                    if answering.done():
                        answering.result()
                finally:
                    answering.cancel()
                    leaving.cancel()
        except ApiError as error:
            await error.response()(scope, receive, send)

    async def _answer(self, job: Job, scope: Scope, receive: Receive, send: Send) -> None:
        if self._request.stream:
            await StreamingResponse(self._events(job), media_type="text/event-stream").stream_response(send)
            return
        async for _ in self._advance(job):
            pass
        choices = [
            {**self._details(index, choice.tokens), "message": {"role": "assistant", "content": "".join(choice.pieces)}}
            for index, choice in enumerate(self._choices)
        ]
        whole = {**self._head, "object": "chat.completion", "choices": choices, "usage": self._usage()}
        await JSONResponse(whole)(scope, receive, send)

    async def _advance(self, job: Job) -> AsyncIterator[int]:
        """The index of each choice as it gains a token."""
        while len(job.stopped) < len(self._choices):
            token = await job.tokens.get()
            if isinstance(token, ApiError):
                raise token
            if token.choice not in job.stopped:
                self._choices[token.choice].push(token)
                if self._choices[token.choice].finish_reason:
                    job.stopped.add(token.choice)
                yield token.choice

    async def _events(self, job: Job) -> AsyncIterator[str]:
        def event(**fields: Any) -> str:
            return f"data: {json.dumps({**self._head, 'object': 'chat.completion.chunk', **fields})}\n\n"

        try:
            async for index in self._advance(job):
                choice = self._choices[index]
                role = {"role": "assistant"} if len(choice.tokens) == 1 else {}
                delta = {**role, "content": choice.pieces[-1]}
                yield event(choices=[{**self._details(index, choice.tokens[-1:]), "delta": delta}])
            if self._request.stream_options.include_usage:
                yield event(choices=[], usage=self._usage())
        except ApiError as error:
            yield f"data: {json.dumps(error.body())}\n\n"
        yield "data: [DONE]\n\n"

    def _details(self, index: int, tokens: Sequence[Token]) -> dict[str, Any]:
        details = {"index": index, "finish_reason": self._choices[index].finish_reason, "logprobs": None}
        extras: dict[str, Any] = {}
        if self._request.logprobs:
            extras["logprobs"] = {"content": [self._logprob(token) for token in tokens]}
        if self._request.return_token_ids:
            extras["token_ids"] = [token.id for token in tokens]
        return {**details, **extras}

    def _logprob(self, token: Token) -> dict[str, Any]:
        text = self._chat.tokenizer.decode([token.id])
        return {"token": text, "logprob": token.logprob, "bytes": list(text.encode()), "top_logprobs": []}

    def _usage(self) -> dict[str, int]:
        prompt, replies = len(self._work[0].prompt), sum(len(choice.tokens) for choice in self._choices)
        return {"prompt_tokens": prompt, "completion_tokens": replies, "total_tokens": prompt + replies}
