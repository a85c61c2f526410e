"""A local judge on disk: riley_judge.json beside a PEFT adapter."""

from collections.abc import Sequence
from pathlib import Path

from riley.config import Settings
from riley.errors import RileyError, located, suggest
from riley.state import Dial
from riley.store import read_versioned

JUDGE_FORMAT = 1
CONFIG_FILE = "riley_judge.json"
WEIGHTS_FILE = "adapter_model.safetensors"
SHIPPED = Path(__file__).parent / "shipped"


class LocalJudgeConfig(Settings):
    format_version: int = JUDGE_FORMAT
    encoder: str
    encoder_revision: str | None
    dials: tuple[str, ...]
    flags: tuple[str, ...]

    @property
    def outputs(self) -> int:
        """The dials, the flags, and the quality."""
        return len(self.dials) + len(self.flags) + 1


def find_judge(name: str) -> Path:
    for folder in (Path(name).expanduser(), SHIPPED / name):
        if (folder / CONFIG_FILE).is_file():
            return folder
    shipped = sorted(path.name for path in SHIPPED.iterdir())
    raise RileyError(
        f"no local judge {name!r}{suggest(name, shipped)}; "
        f"give {' or '.join(shipped)}, or a folder that `riley train judge` wrote"
    )


def read_judge_config(folder: Path, dials: Sequence[Dial] | None = None) -> LocalJudgeConfig:
    values = read_versioned(folder / CONFIG_FILE, JUDGE_FORMAT)
    with located(folder / CONFIG_FILE):
        config = LocalJudgeConfig.parse(values)
    if unread := [dial.name for dial in dials or () if dial.name not in config.dials]:
        raise RileyError(
            f"the local judge {folder.name} cannot read {unread[0]!r}; "
            "train one with `riley train judge`, or name an LLM as the judge's `model`"
        )
    return config
