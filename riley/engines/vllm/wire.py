"""How a module and a request's state travel inside vLLM."""

from functools import cache
from typing import Any

from riley.config import ModuleConfig
from riley.prompts import first_steered_position
from riley.state import FIELD

# Keys of SamplingParams.extra_args, which is `vllm_xargs` over HTTP.
EMOTION = FIELD
EMOTION_FROM = "emotion_from"  # the first steered position, where a prompt ends in a reply to be scored

CONFIG_KEY = "riley"


def additional_config(config: ModuleConfig) -> dict[str, Any]:
    """vLLM hashes this into its compile cache's key, so no graph of the stock model or another layout is reused."""
    return {CONFIG_KEY: config.model_dump_json()}


def module_config(vllm_config: Any) -> ModuleConfig | None:
    settings = vllm_config.additional_config
    return _parse_config(settings[CONFIG_KEY]) if isinstance(settings, dict) and CONFIG_KEY in settings else None


@cache
def _parse_config(text: str) -> ModuleConfig:
    """Cached, since every request is checked against it."""
    return ModuleConfig.model_validate_json(text)


def extra_args(sampling_params: Any) -> dict[str, Any]:
    return getattr(sampling_params, "extra_args", None) or {}


def steered_from(sampling_params: Any, prompt_length: int) -> int | None:
    """A request's first steered position, or None if it has no state.

    `prompt_length` must be that of the original prompt: after preemption, vLLM prefills the reply too.
    """
    extra = extra_args(sampling_params)
    return extra.get(EMOTION_FROM, first_steered_position(prompt_length)) if extra.get(EMOTION) else None
