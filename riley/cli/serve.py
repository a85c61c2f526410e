"""`riley serve`: an OpenAI-compatible server in which each request has its own state."""

import importlib.util
import os
from argparse import ArgumentParser, Namespace
from pathlib import Path

from riley.checkpoint import find_module, read_config
from riley.cli import options
from riley.config import DEFAULT_PRESET, ServeConfig, load_config
from riley.errors import RileyError, located, require_extra
from riley.judges.folder import DEFAULT_JUDGE, fitting_judge
from riley.progress import note
from riley.serving.settings import ServerSettings, hash_key
from riley.state import NEUTRAL_WORDS, State, parse_state

VLLM_DTYPES = {"fp32": "float32", "bf16": "bfloat16"}


def add_arguments(parser: ArgumentParser) -> None:
    parser.epilog = "With --engine vllm, any other flag goes to `vllm serve`."
    parser.set_defaults(other_flags=[])
    add = parser.add_argument
    add("--engine", choices=["vllm", "transformers"], help="default: vllm where it is installed")
    add("--host", default="127.0.0.1", help="default: %(default)s")
    add("--port", type=int, default=8000, help="default: %(default)s")
    add("--served-model-name", metavar="NAME", help="the name that clients give as `model` (default: the module's)")
    add("--api-key", nargs="+", metavar="KEY", help="keys that clients must send (or set RILEY_API_KEY)")
    add("--swap-key", nargs=1, metavar="KEY", help="allow weight swaps, with this key (or set RILEY_SWAP_KEY)")
    add("--config", default=DEFAULT_PRESET, help="a YAML file, for its `serve` section")
    options.add_emotion_option(parser, "--default-emotion", "the state of requests that name none")
    options.add_model_options(parser)
    options.add_judge_option(parser)
    options.add_overrides(parser, ServeConfig, "serve.")


def run(arguments: Namespace) -> None:
    if not 0 <= arguments.port < 2**16:
        raise RileyError(f"--port must be from 0 to 65535, not {arguments.port}")
    settings = _settings(arguments)
    if arguments.host not in ("127.0.0.1", "localhost", "::1") and not settings.api_key_hashes:
        note(f"anyone who can reach {arguments.host} can use this server; --api-key prevents that")
    engine = arguments.engine or ("vllm" if importlib.util.find_spec("vllm") else "transformers")
    if engine == "vllm":
        _serve_vllm(arguments, settings)
        return
    if arguments.other_flags:
        flag = arguments.other_flags[0].partition("=")[0]
        raise RileyError(f"unknown option {flag}; vLLM's own flags need --engine vllm")
    require_extra("serve", "fastapi", "uvicorn", "prometheus_client")
    if arguments.engine is None:
        note("vLLM is not installed, so this is the transformers engine")
    import uvicorn

    from riley.serving.transformers_server import create_app

    app = create_app(options.load_model(arguments).engine, settings)
    # The access log would go to standard output, and show whatever a client puts in a URL.
    uvicorn.run(app, host=arguments.host, port=arguments.port, access_log=False)


def _serve_vllm(arguments: Namespace, settings: ServerSettings) -> None:
    require_extra("vllm", "vllm")
    if arguments.device is not None:
        raise RileyError("vLLM picks its own device; use CUDA_VISIBLE_DEVICES, or --engine transformers")
    from riley.serving.vllm_server import serve

    flags = ["--host", arguments.host, "--port", str(arguments.port), *arguments.other_flags]
    dtype = ["--dtype", VLLM_DTYPES.get(arguments.dtype, arguments.dtype)] if arguments.dtype else []
    serve(settings, arguments.base, flags + dtype)


def _settings(arguments: Namespace) -> ServerSettings:
    folder = find_module(arguments.module).resolve()
    dials = read_config(folder).dials
    fitting_judge(arguments.judge or DEFAULT_JUDGE, dials, ())  # refuses a bad one before any model loads
    config = load_config(arguments.config, options.overrides(arguments, ServeConfig, "serve."))
    default = options.state_option(arguments, dials)
    states: dict[str, State] = {NEUTRAL_WORDS[0]: {}} if default else {}
    states |= {dial.name: {dial.name: 1.0} for dial in dials}
    for name, emotion in config.serve.states.items():
        with located(f"serve.states.{name}"):
            states[name] = parse_state(emotion, dials)

    api_keys = _keys(arguments.api_key, "RILEY_API_KEY", "VLLM_API_KEY")
    swap_keys = _keys(arguments.swap_key, "RILEY_SWAP_KEY")
    if not all(key and key.isascii() and key == key.strip() for key in (*api_keys, *swap_keys)):
        raise RileyError("a key must be ASCII text that is not empty and has no space around it")
    if set(api_keys) & set(swap_keys):
        raise RileyError("the swap key must differ from the API key, which every client has")
    return ServerSettings(
        module=folder,
        name=arguments.served_model_name
        or (folder.name if Path(arguments.module).expanduser().exists() else arguments.module),
        states=states,
        judge=arguments.judge,
        default_state=default,
        api_key_hashes=tuple(map(hash_key, api_keys)),
        swap_key_hashes=tuple(map(hash_key, swap_keys)),
        limits=config.serve,
    )


def _keys(given: list[str] | None, *variables: str) -> list[str]:
    """The variables are taken out even when a flag overrides them, or vLLM would ask for its key as well."""
    from_environment = [os.environ.pop(name) for name in variables if name in os.environ]
    return given or from_environment
