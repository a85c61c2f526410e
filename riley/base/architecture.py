"""Which decoders Riley steers. Everything here reads a transformers config, and no weights."""

from typing import Any

from riley.config import ModuleConfig
from riley.errors import RileyError

# Each is tested against transformers' own forward pass. Others may have attention that ours would get wrong.
FAMILIES = {
    "Llama": ("llama",),
    "Qwen2": ("qwen2", "qwen2_moe"),
    "Qwen3": ("qwen3", "qwen3_moe"),
    "Mistral": ("mistral", "ministral", "ministral3", "mixtral"),
    "Gemma": ("gemma", "gemma2", "gemma3_text", "gemma4_text"),
}
MODEL_TYPES = [model_type for family in FAMILIES.values() for model_type in family]
ATTENTION_LAYERS = {"attention", "full_attention", "sliding_attention"}


def check_steerable(config: Any) -> None:
    text = config.get_text_config()
    kinds = getattr(text, "layer_types", None) or getattr(text, "layers_block_type", None) or ()
    if others := sorted(set(kinds) - ATTENTION_LAYERS):
        raise RileyError(
            f"{text.model_type} has {' and '.join(others)} layers, which Riley cannot steer: sharing a prompt "
            "needs full or sliding-window attention in every layer, not recurrent or hybrid ones"
        )
    if text.model_type not in MODEL_TYPES:
        raise RileyError(f"Riley cannot steer {text.model_type} models; it steers {', '.join(MODEL_TYPES)}")
    if getattr(text, "use_bidirectional_attention", None) in (True, "all"):
        raise RileyError(f"this {text.model_type} model has bidirectional attention, so it is no decoder")


def check_fits(config: Any, module: ModuleConfig) -> None:
    check_steerable(config)
    text = config.get_text_config()
    shapes = [
        f"{shape.model_type}, {shape.num_hidden_layers} layers, hidden size {shape.hidden_size}"
        for shape in (module, text)
    ]
    if shapes[0] != shapes[1]:
        raise RileyError(
            f"the base has the wrong shape ({shapes[1]}): this module is for {module.base_model} ({shapes[0]})"
        )


def attention_windows(config: Any) -> list[int | None]:
    """For each layer, how many positions a token sees, itself included; None is all."""
    text = config.get_text_config()
    window = getattr(text, "sliding_window", None)
    if text.model_type in ("llama", "gemma"):  # these ignore the setting
        return [None] * text.num_hidden_layers
    kinds = getattr(text, "layer_types", None) or ["sliding_attention"] * text.num_hidden_layers
    return [window if kind == "sliding_attention" else None for kind in kinds]
