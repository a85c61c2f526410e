"""Typed settings: for sampling, for a saved module, and for a whole run."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal, Self

import yaml
from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    ValidationError,
    field_validator,
    model_validator,
)

from riley.errors import RileyError, explain, located, suggest
from riley.state import DERIVED_VALUES, Dials

PRESETS = Path(__file__).parent / "configs"
DEFAULT_PRESET = "smollm2-360m"
MODULE_FORMAT = 1
_YAML_NULL = "tag:yaml.org,2002:null"


class Settings(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def parse(cls, values: object) -> Self:
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            raise RileyError(explain(error)) from None


class Sampling(Settings):
    max_new_tokens: PositiveInt = Field(256, description="the most tokens in a reply")
    temperature: float = Field(0.5, ge=0, description="0 is greedy")
    top_p: float = Field(0.9, gt=0, le=1, description="sample from the likeliest tokens with this much mass")
    seed: int | None = Field(None, ge=-(2**63), lt=2**63, description="makes sampling repeatable")

    def for_row(self, index: int) -> "Sampling":
        """Each row of a batch gets its own seed, or equal rows would get equal replies."""
        return self if self.seed is None else self.model_copy(update={"seed": (self.seed + index) % 2**63})


class SteeredLayer(Settings):
    """A layer with neurons, and the base model's median norms there, at reply positions."""

    number: PositiveInt  # counted from 1
    input_norm: PositiveFloat
    residual_norm: PositiveFloat


class ModuleConfig(Settings):
    """The contents of riley_config.json."""

    format_version: int = MODULE_FORMAT
    base_model: str
    base_revision: str | None = None
    model_type: str
    hidden_size: PositiveInt
    num_hidden_layers: PositiveInt
    layers: tuple[SteeredLayer, ...] = Field(min_length=1)
    neurons: PositiveInt
    cap: PositiveFloat
    dials: Dials
    chat_template_kwargs: dict[str, Any] = {}

    @model_validator(mode="after")
    def _check_layers(self) -> Self:
        numbers = [layer.number for layer in self.layers]
        if numbers != sorted(set(numbers)) or numbers[-1] > self.num_hidden_layers:
            raise RileyError(f"layers must rise, from 1 to at most {self.num_hidden_layers}, not be {numbers}")
        return self

    @property
    def state_size(self) -> int:
        return len(self.dials) + DERIVED_VALUES


class ModuleShape(Settings):
    layer_stride: PositiveInt = Field(4, description="neurons go beside every nth layer's MLP, but not the last")
    neurons: PositiveInt = Field(16, description="neurons at each of those layers")
    cap: PositiveFloat = Field(0.5, description="most that a layer adds, as a share of its residual norm")

    def layer_numbers(self, layer_count: int) -> range:
        if layer_count <= self.layer_stride:
            raise RileyError(f"the base has {layer_count} layers, so module.layer_stride must be below that")
        return range(self.layer_stride, layer_count, self.layer_stride)


class Stage1Config(Settings):
    epochs: PositiveFloat = Field(1, description="passes over the replies with one dial")
    learning_rate: PositiveFloat = Field(0.05, description="peak rate, relative to the base's activations")


class Stage2Config(Settings):
    epochs: PositiveFloat = Field(1, description="passes over the replies with several dials")
    learning_rate: PositiveFloat = Field(0.02, description="peak rate, relative to the base's activations")
    replay: int = Field(2, ge=0, description="one-dial replies kept per conversation, against forgetting")


class SftConfig(Settings):
    stage1: Stage1Config = Stage1Config()
    stage2: Stage2Config = Stage2Config()
    batch_size: PositiveInt = Field(4, description="conversations per update, over all processes")
    micro_batch_size: PositiveInt = Field(4, description="most conversations in one forward pass")
    max_steps: PositiveInt | None = Field(None, description="updates per stage, in place of epochs")
    save_steps: PositiveInt = Field(25, description="updates between checkpoints")
    eval_steps: PositiveInt = Field(340, description="updates between measurements of held-out loss")
    eval_conversations: PositiveInt = Field(120, description="most conversations in that measurement")


class ServeConfig(Settings):
    states: dict[str, Any] = Field({}, description="more named states for /v1/models, as {name: state}")
    max_body_bytes: PositiveInt = Field(8 * 2**20, description="a larger request gets 413")
    max_queue: PositiveInt = Field(512, description="replies that the transformers engine holds; more get 429")
    swap_timeout: PositiveFloat = Field(60, description="seconds that a weight swap waits for running requests")


class RunConfig(Settings):
    base: str = Field("HuggingFaceTB/SmolLM2-360M-Instruct", description="the frozen model: a hub id or a folder")
    chat_template_kwargs: dict[str, Any] = Field({}, description="passed to the base's chat template")
    dials: Dials = Field(
        "emotions", validate_default=True, description="a list of dials, a YAML file of one, or a preset"
    )
    corpus: Path | None = Field(None, description="a .jsonl file or a folder of them; bundled by default")
    device: str | None = Field(None, description="cpu, cuda or mps; the best at hand by default")
    dtype: Literal["float32", "bfloat16"] | None = Field(None, description="the base's; the faster by default")
    seed: int = Field(0, ge=0, lt=2**32, description="for the starting weights and the order of the data")
    module: ModuleShape = ModuleShape()
    sft: SftConfig = SftConfig()
    serve: ServeConfig = ServeConfig()

    @field_validator("dials", mode="before")
    @classmethod
    def _read_dials(cls, dials: object) -> object:
        return _read_yaml(_file_or_preset(dials, PRESETS / "dials")) if isinstance(dials, str) else dials

    @field_validator("corpus")
    @classmethod
    def _expand_home(cls, corpus: Path | None) -> Path | None:
        return corpus and corpus.expanduser()


def preset_names(folder: Path = PRESETS) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml"))


def load_config(source: str | Path = DEFAULT_PRESET, overrides: Mapping[str, Any] | None = None) -> RunConfig:
    """A preset or a YAML file, with overrides under dotted keys such as `sft.max_steps`."""
    path = _file_or_preset(str(source), PRESETS)
    with located(source):
        values = _read_yaml(path)
        if not isinstance(values, dict):
            raise RileyError("expected lines of `key: value`")
        for dotted, value in (overrides or {}).items():
            *parents, key = dotted.split(".")
            section = values
            for parent in parents:
                section = section.setdefault(parent, {})
                if not isinstance(section, dict):
                    raise RileyError(f"{parent}: expected lines of `key: value`")
            section[key] = value
        return RunConfig.parse(values)


def _file_or_preset(name: str, folder: Path) -> Path:
    if (path := Path(name).expanduser()).is_file():
        return path
    names = preset_names(folder)
    if name not in names:
        raise RileyError(f"no file or preset {name!r}{suggest(name, names)}; presets: {', '.join(names)}")
    return folder / f"{name}.yaml"


class _UniqueKeyLoader(yaml.SafeLoader):
    """PyYAML would keep the last of two equal keys, and so drop a setting in silence."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        seen = set()
        for key, _ in node.value:
            if str(key.value) in seen:
                raise RileyError(f"line {key.start_mark.line + 1}: key {key.value!r} is given twice")
            seen.add(str(key.value))
        # A key with nothing after it, such as a section whose lines are commented out, sets nothing.
        node.value = [(key, value) for key, value in node.value if value.value != "" or value.tag != _YAML_NULL]
        return super().construct_mapping(node, deep)


def parse_yaml(text: str | bytes) -> Any:
    try:
        return yaml.load(text, _UniqueKeyLoader)
    except RileyError:
        raise
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise RileyError(f"not valid YAML: {' '.join(str(error).split())}") from None


def _read_yaml(path: Path) -> Any:
    return parse_yaml(path.read_bytes())
