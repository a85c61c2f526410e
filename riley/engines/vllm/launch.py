"""Starting vLLM with a module, for the offline engine and the server alike."""

import os
import sys
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any

import torch

from riley.base.loading import BaseSource
from riley.config import ModuleConfig
from riley.engines.vllm import plugin, wire
from riley.engines.vllm.support import check_version
from riley.errors import RileyError, require_extra
from riley.prompts import ChatFormat

PLUGIN_NAME = "riley"
WORKER_EXTENSION = "riley.engines.vllm.worker.WorkerExtension"
RAY_VARIABLES = "VLLM_RAY_EXTRA_ENV_VARS_TO_COPY"
# Left unset, vLLM reports usage, and its processes listen for each other on the machine's network address.
ENVIRONMENT = {"VLLM_NO_USAGE_STATS": "1", "DO_NOT_TRACK": "1", "VLLM_LOGGING_STREAM": "ext://sys.stderr"}
ONE_MACHINE = {"VLLM_HOST_IP": "127.0.0.1", "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}
LAUNCHER_PREFIXES = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_", "TORCHELASTIC_")
OWN_PROCESS = {"VLLM_ENABLE_V1_MULTIPROCESSING": "1", "VLLM_WORKER_MULTIPROC_METHOD": "spawn"}


def switch_on() -> None:
    """Load the plugin into this process, and into those that vLLM starts from it."""
    require_extra("vllm", "vllm")
    if PLUGIN_NAME not in entry_points(group="vllm.general_plugins").names:
        raise RileyError("vLLM finds its plugins by entry point, so Riley must be installed: pip install .")
    if PLUGIN_NAME not in os.environ.get("VLLM_PLUGINS", PLUGIN_NAME).split(","):
        raise RileyError(f"VLLM_PLUGINS leaves out {PLUGIN_NAME}, so vLLM could not steer")
    os.environ[plugin.SWITCH] = "1"
    for_ray = os.environ.get(RAY_VARIABLES, "").split(",")
    os.environ[RAY_VARIABLES] = ",".join(sorted({*for_ray, plugin.SWITCH} - {""}))
    # Whoever names this machine's address is joining it to others.
    for name, value in {**ENVIRONMENT, **({} if "VLLM_HOST_IP" in os.environ else ONE_MACHINE)}.items():
        os.environ.setdefault(name, value)
    import vllm

    check_version(vllm.__version__)
    plugin.register()


@contextmanager
def apart_from_trainers() -> Iterator[None]:
    """In one of several trainers, vLLM starts in a process of its own, which does not see the launcher's variables.

    Otherwise it would join the trainers' process group, and destroy it when it stops.
    """
    if not (torch.distributed.is_available() and torch.distributed.is_initialized() and "RANK" in os.environ):
        yield
        return
    before = {name: os.environ.pop(name) for name in list(os.environ) if name.startswith(LAUNCHER_PREFIXES)}
    os.environ.update(OWN_PROCESS)
    try:
        yield
    finally:
        os.environ.update(before)


def engine_arguments(config: ModuleConfig, base: str | None, given: Mapping[str, Any]) -> dict[str, Any]:
    """What a module adds to the user's own engine arguments."""
    if given.get("worker_extension_cls"):
        raise RileyError("Riley uses vLLM's worker extension class, so it cannot take another")
    source = BaseSource.of(config, base)
    return {
        "model": source.name,
        "revision": given.get("revision") or source.revision,
        "worker_extension_cls": WORKER_EXTENSION,
        "additional_config": {**(given.get("additional_config") or {}), **wire.additional_config(config)},
    }


def chat_format(model_config: Any, template_kwargs: Mapping[str, Any], template: str | None) -> ChatFormat:
    """`template` is vLLM's --chat-template: a file, or the template itself."""
    tokenizer = BaseSource(model_config.tokenizer, model_config.tokenizer_revision).tokenizer()
    if template is not None:
        tokenizer.chat_template = template if "{" in template else Path(template).read_text(encoding="utf-8")
    eos = model_config.try_get_generation_config().get("eos_token_id")
    return ChatFormat(tokenizer, template_kwargs, model_config.max_model_len, model_config.get_vocab_size(), eos)
