"""What the plugin cannot steer. It is refused at start-up, since the other way to fail is in silence."""

from typing import Any

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from riley.base.architecture import check_fits
from riley.config import ModuleConfig
from riley.errors import RileyError

VLLM_VERSIONS = SpecifierSet(">=0.32,<0.37")
UNSUPPORTED_MODEL_TYPES = ("gemma4_text",)  # its MLP's output meets its experts' before the norm


def check_version(version: str) -> None:
    if Version(version).base_version not in VLLM_VERSIONS:
        raise RileyError(f"Riley's plugin needs vLLM {VLLM_VERSIONS}, not {version}")


def check_supported(vllm_config: Any, module: ModuleConfig) -> None:
    model, parallel = vllm_config.model_config, vllm_config.parallel_config
    check_fits(model.hf_config, module)
    features = {
        f"{module.model_type} models": module.model_type in UNSUPPORTED_MODEL_TYPES,
        f"the {model.runner_type} runner": model.runner_type != "generate",
        "speculative decoding": vllm_config.speculative_config is not None,
        "pipeline parallelism": parallel.pipeline_parallel_size > 1,
        # These four hand an MLP only part of a step's tokens.
        "prefill context parallelism": parallel.prefill_context_parallel_size > 1,
        "micro-batching (dual batch overlap)": parallel.use_ubatching,
        "sequence-parallel experts": parallel.use_sequence_parallel_moe,
        "KV-sharing fast prefill": vllm_config.cache_config.kv_sharing_fast_prefill,
        # A replica that joins later would not get the module's weights.
        "elastic expert parallelism": parallel.enable_elastic_ep,
        # Connectors may key blocks on tokens alone, and so hand steered blocks to other requests.
        "KV transfer or offloading": vllm_config.kv_transfer_config is not None,
    }
    if refused := [name for name, used in features.items() if used]:
        raise RileyError(f"Riley cannot steer vLLM with {' or '.join(refused)}")
