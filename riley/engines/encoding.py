"""Requests, checked and turned into tokens and state vectors, for the engines that hold a tokenizer."""

from dataclasses import dataclass

from riley.config import ModuleConfig, Sampling
from riley.engines.protocol import Continuation, Request
from riley.errors import RileyError
from riley.messages import parse_conversation
from riley.prefix import SteeredReply, Tokens
from riley.prompts import ChatFormat
from riley.state import StateLike, parse_state, state_vector


@dataclass(frozen=True)
class EncodedRequest:
    prompt: Tokens
    state: list[float]
    sampling: Sampling


@dataclass(frozen=True)
class RequestEncoder:
    config: ModuleConfig
    chat: ChatFormat

    def request(self, request: Request) -> EncodedRequest:
        state = self._state(request.emotion)
        messages = parse_conversation(request.conversation)
        prompt = self.chat.encode_prompt(messages, request.sampling.max_new_tokens)
        return EncodedRequest(tuple(prompt), state, request.sampling)

    def continuation(self, continuation: Continuation) -> SteeredReply:
        state = self._state(continuation.emotion)
        reply = continuation.reply
        tokens = self.chat.encode_text(reply) if isinstance(reply, str) else list(reply)
        if not tokens:
            raise RileyError("the continuation is empty")
        if min(tokens) < 0 or max(tokens) >= self.chat.vocabulary_size:
            raise RileyError(f"token ids run from 0 to {self.chat.vocabulary_size - 1}")
        prompt = self.chat.encode_prompt(parse_conversation(continuation.conversation), len(tokens))
        return SteeredReply(tuple(prompt), state, tokens)

    def _state(self, emotion: StateLike) -> list[float]:
        return state_vector(parse_state(emotion, self.config.dials), self.config.dials)
