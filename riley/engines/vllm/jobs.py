"""Riley's requests as vLLM's prompts and sampling parameters, and its outputs as log-probabilities."""

from collections.abc import Sequence
from typing import Any, TypeAlias

from riley.engines.encoding import EncodedRequest, RequestEncoder
from riley.engines.vllm import wire
from riley.errors import RileyError
from riley.prefix import SteeredReply
from riley.prompts import first_steered_position

Job: TypeAlias = tuple[dict[str, Any], Any]  # a prompt and its SamplingParams


def generation_job(request: EncodedRequest, encoder: RequestEncoder) -> Job:
    return _job(
        request.prompt,
        max_tokens=request.sampling.max_new_tokens,
        temperature=request.sampling.temperature,
        top_p=request.sampling.top_p,
        seed=request.sampling.seed,
        stop_token_ids=list(encoder.chat.stop_ids),
        logprobs=0,
        extra_args={wire.EMOTION: _emotion(request.state, encoder)},
    )


def scoring_job(reply: SteeredReply, encoder: RequestEncoder) -> Job:
    """The reply goes in as prompt, steered from where a generated one would be."""
    tokens = [*reply.prompt, *reply.tokens]
    if len(tokens) >= encoder.chat.context_length:
        raise RileyError(f"vLLM scores at most {encoder.chat.context_length - 1} tokens, not {len(tokens)}")
    return _job(
        tokens,
        max_tokens=1,
        temperature=0,
        prompt_logprobs=0,
        extra_args={
            wire.EMOTION: _emotion(reply.state, encoder),
            wire.EMOTION_FROM: first_steered_position(len(reply.prompt)),
        },
    )


def scores(job: Job, output: Any) -> list[float]:
    start = wire.extra_args(job[1])[wire.EMOTION_FROM] + 1
    return chosen_logprobs(output.prompt_token_ids[start:], output.prompt_logprobs[start:])


def chosen_logprobs(tokens: Sequence[int], logprobs: Sequence[Any]) -> list[float]:
    return [candidates[token].logprob for token, candidates in zip(tokens, logprobs, strict=True)]


def _job(tokens: Sequence[int], **settings: Any) -> Job:
    # Here, because vLLM reads its environment on import, which must follow `launch.switch_on`.
    from vllm.sampling_params import RequestOutputKind, SamplingParams

    params = SamplingParams(detokenize=False, output_kind=RequestOutputKind.FINAL_ONLY, **settings)
    return {"type": "token", "prompt_token_ids": list(tokens)}, params


def _emotion(state: Sequence[float], encoder: RequestEncoder) -> dict[str, float]:
    return {dial.name: value for dial, value in zip(encoder.config.dials, state, strict=False) if value}
