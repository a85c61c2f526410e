"""One config for a whole run, and reading it from a preset or a file."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, Literal

from pydantic import Field, PositiveFloat, PositiveInt, field_validator

from riley.config.atlas import AtlasConfig
from riley.config.endpoints import BudgetConfig, EmbedderConfig, JudgeConfig, TeacherConfig
from riley.config.evaluation import EvalConfig
from riley.config.lab import LabConfig
from riley.config.module import ModuleShape
from riley.config.settings import Settings, Sources, UserPath
from riley.config.training import GrpoConfig, JudgeTrainingConfig, SftConfig, SynthesisConfig, WandbConfig
from riley.config.yaml_files import parse_yaml
from riley.errors import RileyError, located, suggest
from riley.state import Dials

PRESETS = Path(__file__).parents[1] / "configs"
DEFAULT_PRESET = "smollm2-360m"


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
    corpus: UserPath | None = Field(None, description="a .jsonl file or a folder of them; bundled by default")
    dialogues: Sources = Field(("bundled",), description="to synthesize for and train on: hub ids, files or folders")
    engine: Literal["transformers", "vllm"] = Field("transformers", description="what generates replies")
    vllm: dict[str, Any] = Field({}, description="options for vllm.LLM, such as gpu_memory_utilization")
    device: str | None = Field(None, description="cpu, cuda or mps; the best at hand by default")
    dtype: Literal["float32", "bfloat16"] | None = Field(None, description="the base's; the faster by default")
    seed: int = Field(0, ge=0, lt=2**32, description="for the starting weights and the order of the data")
    module: ModuleShape = ModuleShape()
    teacher: TeacherConfig = TeacherConfig()
    judge: JudgeConfig = JudgeConfig()
    eval_judge: JudgeConfig = JudgeConfig()
    embedder: EmbedderConfig = EmbedderConfig()
    budget: BudgetConfig = BudgetConfig()
    synthesis: SynthesisConfig = SynthesisConfig()
    judge_training: JudgeTrainingConfig = JudgeTrainingConfig()
    sft: SftConfig = SftConfig()
    grpo: GrpoConfig = GrpoConfig()
    wandb: WandbConfig = WandbConfig()
    eval: EvalConfig = EvalConfig()
    lab: LabConfig = LabConfig()
    atlas: AtlasConfig = AtlasConfig()
    serve: ServeConfig = ServeConfig()

    @field_validator("dials", mode="before")
    @classmethod
    def _read_dials(cls, dials: object) -> object:
        return _read_yaml(_file_or_preset(dials, PRESETS / "dials")) if isinstance(dials, str) else dials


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


def _read_yaml(path: Path) -> Any:
    return parse_yaml(path.read_bytes())
