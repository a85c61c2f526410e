"""A module on disk: riley_config.json and riley_model.safetensors, in one folder."""

import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

from riley.config import MODULE_FORMAT, ModuleConfig, preset_names
from riley.errors import RileyError, located, one_line, suggest
from riley.store import atomic_write, bytes_hash, read_versioned, write_json

if TYPE_CHECKING:
    from torch import Tensor

    from riley.neurons import Neurons

CONFIG_FILE = "riley_config.json"
WEIGHTS_FILE = "riley_model.safetensors"
CARD_FILE = "README.md"
SHIPPED = Path(__file__).parent / "modules"


def shipped_names() -> list[str]:
    return sorted(path.parent.name for path in SHIPPED.glob(f"*/{CONFIG_FILE}"))


def find_module(module: str | Path) -> Path:
    """The folder of a shipped name, a path or a hub id."""
    folder, name = Path(module).expanduser(), str(module)
    if (folder / CONFIG_FILE).is_file():
        return folder
    if name in shipped_names():
        return SHIPPED / name
    if name in preset_names():
        raise RileyError(f"no weights ship for {name}; train them with: riley train sft --config {name}")
    if folder.is_dir():
        inside = sorted(str(path.parent) for path in folder.glob(f"*/{CONFIG_FILE}"))
        hint = f"; did you mean {inside[-1]}?" if inside else ""
        raise RileyError(f"{folder} is not a module: it has no {CONFIG_FILE}{hint}")
    # A mistyped path under an existing folder is not worth sending to the hub.
    if isinstance(module, str) and re.fullmatch(r"\w[\w.-]*/[\w.-]+", name) and not folder.parent.is_dir():
        return _download(name)
    raise RileyError(
        f"no module {name!r}{suggest(name, shipped_names())}; "
        f"give a folder, a hub id or one of {', '.join(shipped_names())}"
    )


def _download(repo_id: str) -> Path:
    from huggingface_hub import snapshot_download

    try:
        folder = Path(snapshot_download(repo_id, allow_patterns=[CONFIG_FILE, WEIGHTS_FILE, CARD_FILE, "judge/*"]))
    except (OSError, ValueError) as error:
        raise RileyError(f"{repo_id!r} is no folder, and the hub says: {one_line(error)}") from None
    if not (folder / CONFIG_FILE).is_file():
        raise RileyError(f"{repo_id} is not a Riley module: it has no {CONFIG_FILE}")
    return folder


def read_config(folder: Path) -> ModuleConfig:
    path = folder / CONFIG_FILE
    values = read_versioned(path, MODULE_FORMAT)
    with located(path):
        return ModuleConfig.parse(values)


# torch is imported where tensors are, so that a command can check a state against the config without it.
def load_module(folder: Path) -> "Neurons":
    from riley.neurons import Neurons

    config = read_config(folder)
    path = folder / WEIGHTS_FILE
    with located(path):
        if not path.is_file():
            raise RileyError("no such file")
        return Neurons.from_tensors(config, decode_weights(path.read_bytes()))


def decode_weights(data: bytes) -> "dict[str, Tensor]":
    from safetensors import SafetensorError
    from safetensors.torch import load

    try:
        return load(data)
    except (SafetensorError, KeyError) as error:
        raise RileyError(f"truncated, damaged or not safetensors: {error}") from None


def encode_weights(tensors: "Mapping[str, Tensor]") -> bytes:
    """The same tensors always give the same bytes: safetensors sorts them by name."""
    from safetensors.torch import save

    return save({name: tensor.detach().float().cpu().contiguous() for name, tensor in tensors.items()})


def weights_hash(tensors: "Mapping[str, Tensor]") -> str:
    """The SHA-256 of the weights file that holds these tensors."""
    return bytes_hash(encode_weights(tensors))


def save_module(neurons: "Neurons", folder: Path) -> None:
    """Save atomically: a new module appears with its config, and an old one changes in a single rename."""
    existing = (folder / CONFIG_FILE).exists()
    if existing and read_config(folder) != neurons.config:
        raise RileyError(f"{folder} holds a different module; save to another folder, or delete that one first")
    with atomic_write(folder / WEIGHTS_FILE) as file:
        file.write(encode_weights(neurons.state_dict()))
    if not existing:
        write_json(folder / CONFIG_FILE, neurons.config.model_dump(mode="json"))


def module_card(config: ModuleConfig, repo_id: str) -> str:
    """A model card for the hub. A base in a local folder goes by the folder's name alone."""
    on_hub = config.base_revision is not None
    base = config.base_model if on_hub else Path(config.base_model).name
    metadata = f"base_model: {base}\nbase_model_relation: adapter\n" if on_hub else ""
    dials = "\n".join(f"- **{dial.name}**: {dial.description}" for dial in config.dials)
    return (
        f"---\nlibrary_name: riley\n{metadata}---\n\n# {repo_id}\n\n"
        f"A Riley module that gives the frozen {base} these dials, each from 0 to 1:\n\n{dials}\n\n"
        f'```python\nfrom riley import Riley\n\nmodel = Riley.from_pretrained("{repo_id}")\n'
        f'model.chat("Hello!", emotion={{"{config.dials[0].name}": 0.8}})\n```\n'
    )
