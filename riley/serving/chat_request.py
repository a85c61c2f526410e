"""The chat request that the transformers server takes."""

from typing import Any, Self

from pydantic import Field, PositiveInt, model_validator

from riley.config import Sampling, Settings
from riley.engines.encoding import EncodedRequest, RequestEncoder
from riley.errors import RileyError
from riley.messages import parse_conversation
from riley.state import State, state_vector

DEFAULT_MAX_TOKENS = 1024
MAX_STOPS, MAX_STOP_LENGTH = 16, 1000
# Fields that change nothing in a reply.
IGNORED = ("user", "metadata", "store", "service_tier", "prompt_cache_key", "safety_identifier", "parallel_tool_calls")
# Fields that only vLLM implements. Front ends often send them at these values, which ask for nothing.
VLLM_ONLY: dict[str, tuple[Any, ...]] = {
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "repetition_penalty": (1,),
    "top_k": (0, -1),
    "min_p": (0,),
    "top_logprobs": (0,),
    "logit_bias": ({},),
    "tools": ([],),
    "tool_choice": ("none", "auto"),
    "response_format": ({"type": "text"},),
    "chat_template_kwargs": ({},),
    "modalities": (["text"],),
    "reasoning_effort": ("none",),
}


class StreamOptions(Settings):
    include_usage: bool | None = None
    include_obfuscation: bool | None = None  # padding of events, which changes no reply


class ChatRequest(Settings):
    messages: list[Any]
    model: str | None = None
    emotion: State = {}
    max_tokens: PositiveInt | None = None
    max_completion_tokens: PositiveInt | None = None
    temperature: float = Sampling().temperature
    top_p: float = Sampling().top_p
    seed: int | None = None
    n: int = Field(1, ge=1, le=128)
    stop: tuple[str, ...] = Field((), max_length=MAX_STOPS)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    logprobs: bool = False
    return_token_ids: bool = False
    add_generation_prompt: bool = True
    continue_final_message: bool = False

    @model_validator(mode="before")
    @classmethod
    def _drop_empty_fields(cls, body: dict[str, Any]) -> dict[str, Any]:
        fields = {key: value for key, value in body.items() if value is not None and key not in IGNORED}
        for key in VLLM_ONLY.keys() & fields.keys():
            if fields.pop(key) not in VLLM_ONLY[key]:
                raise RileyError(f"{key} needs a server started with --engine vllm")
        return {**fields, "stop": [fields["stop"]]} if isinstance(fields.get("stop"), str) else fields

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.add_generation_prompt == self.continue_final_message:
            raise RileyError("to continue a reply, set continue_final_message true and add_generation_prompt false")
        if not all(0 < len(stop) <= MAX_STOP_LENGTH for stop in self.stop):
            raise RileyError(f"each stop must have 1 to {MAX_STOP_LENGTH} characters")
        return self

    def encode(self, encoder: RequestEncoder) -> list[EncodedRequest]:
        """One request for each of the `n` choices."""
        limit = self.max_tokens if self.max_completion_tokens is None else self.max_completion_tokens
        messages = parse_conversation(self.messages)
        prompt = tuple(encoder.chat.encode_prompt(messages, limit or 1, self.continue_final_message))
        if limit is None:
            limit = min(DEFAULT_MAX_TOKENS, encoder.chat.context_length - len(prompt))
        settings = self.model_dump(include={"temperature", "top_p", "seed"})
        if self.top_p == 0:  # the smallest nucleus is the likeliest token
            settings |= {"top_p": 1, "temperature": 0}
        sampling = Sampling.parse({**settings, "max_new_tokens": limit})
        state = state_vector(self.emotion, encoder.config.dials)
        return [EncodedRequest(prompt, state, sampling.for_row(choice)) for choice in range(self.n)]
