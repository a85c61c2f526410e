"""A local judge on disk: riley_judge.json beside a PEFT adapter."""

from collections.abc import Sequence
from pathlib import Path

from riley.config import Settings
from riley.config.endpoints import JudgeConfig
from riley.errors import RileyError, located, suggest
from riley.state import Dial
from riley.store import read_versioned

JUDGE_FORMAT = 1
CONFIG_FILE = "riley_judge.json"
WEIGHTS_FILE = "adapter_model.safetensors"
DEFAULT_JUDGE = JudgeConfig().local
OWN_JUDGE = "judge"  # its folder in a run, or in a module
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


def fitting_judge(name: str, dials: Sequence[Dial], places: Sequence[Path]) -> Path | None:
    """The named judge, which must read the dials. Where the default cannot, one in any of these places that can."""
    if name != DEFAULT_JUDGE:
        read_judge_config(folder := find_judge(name), dials)
        return folder
    folders = (f for f in (find_judge(name), *(place / OWN_JUDGE for place in places)) if (f / CONFIG_FILE).is_file())
    return next((f for f in folders if {dial.name for dial in dials} <= set(read_judge_config(f).dials)), None)


def no_judge(dials: Sequence[Dial]) -> RileyError:
    known = read_judge_config(find_judge(DEFAULT_JUDGE)).dials
    return _cannot_read(DEFAULT_JUDGE, next(dial.name for dial in dials if dial.name not in known))


def read_judge_config(folder: Path, dials: Sequence[Dial] | None = None) -> LocalJudgeConfig:
    values = read_versioned(folder / CONFIG_FILE, JUDGE_FORMAT)
    with located(folder / CONFIG_FILE):
        config = LocalJudgeConfig.parse(values)
    if unread := [dial.name for dial in dials or () if dial.name not in config.dials]:
        raise _cannot_read(folder.name, unread[0])
    return config


def _cannot_read(judge: str, dial: str) -> RileyError:
    advice = "train one with `riley train judge`, or name an LLM as the judge's `model`"
    return RileyError(f"the local judge {judge} cannot read {dial!r}; {advice}")
