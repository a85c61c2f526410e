"""Options that several commands share."""

import gc
from argparse import SUPPRESS, ArgumentParser, Namespace
from collections.abc import Collection, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from pydantic.fields import FieldInfo

from riley.checkpoint import find_module, read_config
from riley.config import DEFAULT_PRESET, RunConfig, Sampling, Settings, load_config, preset_names
from riley.config.yaml_files import parse_yaml
from riley.errors import located
from riley.state import Dials, State, parse_state

if TYPE_CHECKING:
    from riley.api import Riley

MODEL_KEYS = ("base", "chat_template_kwargs", "dials", "engine", "vllm", "device", "dtype", "seed")
TRAIN_PACKAGES = ("trl", "accelerate", "datasets", "peft", "sklearn")
EVAL_PACKAGES = ("sentence_transformers", "sklearn", "matplotlib", "umap", "peft")


def add_model_options(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--module", default=DEFAULT_PRESET, help="a shipped name, a folder or a hub id (default: %(default)s)"
    )
    parser.add_argument("--base", help="another base model of the same shape, such as a fine-tuned one")
    parser.add_argument("--device", help="cpu, cuda or mps (default: the best at hand)")
    parser.add_argument("--dtype", help="float32 or bfloat16 (default: float32 on a CPU, else bfloat16)")


def add_judge_option(parser: ArgumentParser) -> None:
    parser.add_argument("--judge", metavar="FOLDER", help="a local judge (default: one that reads the module's dials)")


def module_dials(arguments: Namespace) -> Dials:
    """Read without the model, so that a bad state is refused at once."""
    return read_config(find_module(arguments.module)).dials


def load_model(arguments: Namespace) -> "Riley":
    # What imports make lasts until exit, and searching it for garbage takes a sixth of a short chat.
    gc.disable()
    try:
        from riley.api import Riley

        hide_loading_bars()
        given = {name: vars(arguments).get(name) for name in ("base", "device", "dtype", "judge")}
        return Riley.from_pretrained(arguments.module, **given)
    finally:
        gc.freeze()
        gc.enable()


def hide_loading_bars() -> None:
    """Downloads keep their progress bars."""
    from transformers.utils.logging import set_tqdm_hook

    set_tqdm_hook(lambda factory, args, kwargs: factory(*args, **{**kwargs, "disable": True}))


def add_emotion_option(parser: ArgumentParser, flag: str = "--emotion", purpose: str = "dials to set") -> None:
    parser.add_argument(
        flag, dest="emotion", action="append", default=[], metavar="STATE", help=f"{purpose}, as joy=0.8,calm=0.2"
    )


def state_option(arguments: Namespace, dials: Dials) -> State:
    return parse_state(";".join(arguments.emotion), dials)


def add_sampling_options(parser: ArgumentParser, defaults: Sampling | None = None) -> None:
    for name, field in Sampling.model_fields.items():
        default = getattr(defaults or Sampling(), name)
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, metavar="N", help=_help(field, default))


def sampling_option(arguments: Namespace) -> Sampling:
    return Sampling.parse({name: getattr(arguments, name) for name in Sampling.model_fields})


def add_run_options(parser: ArgumentParser, shown: Collection[str], folder_flag: str = "--out") -> None:
    """Any key of the config can be overridden. --help lists those under the `shown` ones, which the command reads."""
    presets = ", ".join(preset_names())
    parser.add_argument("--config", help=f"a YAML file or {presets} (default: %(default)s)")
    parser.set_defaults(config=DEFAULT_PRESET)
    purpose = (
        "the run's folder, which also keeps what endpoints answered and cost (default: runs/ and the config's name)"
    )
    parser.add_argument(folder_flag, dest="folder", metavar="DIR", type=Path, help=purpose)
    add_overrides(parser, RunConfig, shown=shown)


def run_options(arguments: Namespace) -> tuple[RunConfig, Path]:
    name = Path(arguments.config).name.removesuffix(".yaml").removesuffix(".yml")
    return load_config(arguments.config, overrides(arguments, RunConfig)), arguments.folder or Path("runs", name)


def add_dry_run_option(parser: ArgumentParser) -> None:
    parser.add_argument("--dry-run", action="store_true", help="estimate the calls, tokens and cost, and do nothing")


def add_overrides(
    parser: ArgumentParser, settings: type[Settings], prefix: str = "", shown: Collection[str] | None = None
) -> None:
    group = parser.add_argument_group("overrides of the config")
    for key, field in _leaves(settings, prefix):
        listed = shown is None or key.partition(".")[0] in shown
        purpose = _help(field, field.default) if listed else SUPPRESS
        group.add_argument(f"--{key}", dest=f"config.{key}", default=SUPPRESS, metavar="VALUE", help=purpose)


def overrides(arguments: Namespace, settings: type[Settings], prefix: str = "") -> dict[str, Any]:
    given = {key: vars(arguments).get(f"config.{key}") for key, _ in _leaves(settings, prefix)}
    return {key: _value(key, text) for key, text in given.items() if text is not None}


def _value(key: str, text: str) -> Any:
    # Scalars stay text for pydantic to convert, since YAML would make a number of a folder called 2027.
    with located(f"--{key}"):
        return parse_yaml(text) if text == "null" or text.startswith(("[", "{")) else text


def _leaves(settings: type[Settings], prefix: str = "") -> Iterator[tuple[str, FieldInfo]]:
    for name, field in settings.model_fields.items():
        if isinstance(field.default, Settings):
            yield from _leaves(type(field.default), f"{prefix}{name}.")
        else:
            yield prefix + name, field


def _help(field: FieldInfo, default: object) -> str:
    shown = isinstance(default, int | float | str)
    return f"{field.description} (default: {default})" if shown else str(field.description)
