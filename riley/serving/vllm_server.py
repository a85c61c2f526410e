"""vLLM's own server, with the plugin inside it and the gateway in front."""

import argparse
import os
from collections.abc import Sequence

from riley.checkpoint import read_config
from riley.config import Sampling
from riley.engines.vllm import launch
from riley.errors import RileyError
from riley.serving.settings import ServerSettings, hash_key

SETTINGS_VARIABLE = "RILEY_SERVER_SETTINGS"
MIDDLEWARE = "riley.serving.vllm_backend.VllmGateway"


def serve(settings: ServerSettings, base: str | None, flags: Sequence[str]) -> None:
    """`flags` are those of `vllm serve`."""
    # The Rust front end runs no middleware.
    if os.environ.setdefault("VLLM_USE_RUST_FRONTEND", "0") != "0":
        raise RileyError("Riley cannot steer through vLLM's Rust front end; unset VLLM_USE_RUST_FRONTEND")
    os.environ.setdefault("VLLM_WORKER_MULTIPROC_METHOD", "spawn")
    launch.switch_on()
    from vllm.entrypoints.cli.serve import ServeSubcommand
    from vllm.utils.argparse_utils import FlexibleArgumentParser

    command, parser = ServeSubcommand(), FlexibleArgumentParser(prog="riley")
    serve_parser = command.subparser_init(parser.add_subparsers(dest="subparser"))
    # vLLM lets any web page call it, and samples at temperature 1, where small models ramble.
    serve_parser.set_defaults(allowed_origins=[], model=None)
    arguments = parser.parse_args(["serve", *flags])
    settings = _configure(arguments, settings, base)
    os.environ[SETTINGS_VARIABLE] = settings.model_dump_json()
    command.validate(arguments)
    command.cmd(arguments)


def _configure(arguments: argparse.Namespace, settings: ServerSettings, base: str | None) -> ServerSettings:
    config = read_config(settings.module)
    if arguments.model_tag or arguments.model:
        raise RileyError("the module names its base model; use --module, or --base for another of its shape")
    if arguments.grpc or getattr(arguments, "grpc_port", None):
        raise RileyError("Riley cannot steer through vLLM's gRPC server")
    if arguments.headless or _has_other_front_ends(arguments):
        raise RileyError("Riley needs one front end for all replicas: no --headless, external or hybrid balancing")
    if settings.swap_key_hashes:
        if (arguments.api_server_count or 1) > 1:
            raise RileyError("a weight swap pauses one API server, so --swap-key needs --api-server-count 1")
        arguments.api_server_count = 1

    vars(arguments).update(launch.engine_arguments(config, base, vars(arguments)))
    arguments.served_model_name = [settings.name]
    arguments.middleware = [*arguments.middleware, MIDDLEWARE]
    template_kwargs = arguments.default_chat_template_kwargs or {}
    arguments.default_chat_template_kwargs = {**config.chat_template_kwargs, **template_kwargs}
    if arguments.generation_config == "auto":
        ours = Sampling().model_dump(include={"temperature", "top_p"})
        arguments.override_generation_config = {**ours, **arguments.override_generation_config}
    # vLLM guards only some routes, so a key that reached it under another spelling moves to the gateway.
    keys, arguments.api_key = arguments.api_key or [], None
    return settings.model_copy(update={"api_key_hashes": (*settings.api_key_hashes, *map(hash_key, keys))})


def _has_other_front_ends(arguments: argparse.Namespace) -> bool:
    modes = ("external_lb", "hybrid_lb", "multi_port_external_lb")
    ranks = (arguments.data_parallel_rank, arguments.data_parallel_start_rank)
    return any(getattr(arguments, f"data_parallel_{mode}") for mode in modes) or ranks != (None, None)
