"""The judge and the encoders of an evaluation, and whether they are independent of training."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from riley.config import RunConfig
from riley.config.evaluation import EvalConfig
from riley.encoders import Encoder, LabelEncoder
from riley.errors import RileyError
from riley.judges.folder import fitting_judge, read_judge_config
from riley.judges.llm import LlmJudge
from riley.judges.local import LocalJudge
from riley.judges.protocol import Case, Judge, Judgement
from riley.runs import EMOTION_ENCODER, RUN_FORMAT, STAGE_FILE
from riley.store import Store, cached, digest, read_versioned


def cached_judge(judge: Judge, store: Store) -> Callable[[Sequence[Case]], list[Judgement | None]]:
    if isinstance(judge, LlmJudge):  # it has a cache of its own
        return judge.judge

    def judged(cases: Sequence[Case]) -> list[Judgement | None]:
        keys = [digest(judge.identity, case.messages, case.reply) for case in cases]
        kept = cached(store, keys, cases, lambda new: (j and j.model_dump() for j in judge.judge(new)), "judging")
        return [fields and Judgement(**fields) for fields in kept]

    return judged


def emotion_encoder(config: RunConfig, out: Path, store: Store) -> tuple[Encoder | None, list[str]]:
    """Where the default is out of reach, the one that `riley train judge` fitted in this run. Also any warning."""
    name = config.eval.emotion_encoder
    if name is None or "clustering" not in config.eval.tasks:
        return None, []
    try:
        return LabelEncoder(name, config.device, store), []
    except RileyError:
        if name != EvalConfig.model_fields["emotion_encoder"].default:
            raise
    if (out / EMOTION_ENCODER).is_dir():
        return LabelEncoder(str(out / EMOTION_ENCODER), config.device, store), []
    return None, [
        f"There is no purity under an emotion encoder, since {name} is out of reach. To fit one, run "
        "`riley train judge --judge_training.task goemotions` with the same --out."
    ]


def judge_name(config: RunConfig, judge: Judge) -> str:
    return f"the local judge in {judge.folder.name}/" if isinstance(judge, LocalJudge) else str(config.eval_judge.model)


def shared_scorers(
    config: RunConfig, judge: Judge, encoders: Sequence[Encoder], modules: Mapping[str, Path]
) -> list[str]:
    """A warning for each scorer that also gives, or gave, the reward."""
    reward, own = config.judge, config.eval_judge
    same = reward.model == own.model and (reward.model is not None or reward.local == own.local)
    trained = [name for name, folder in modules.items() if _reward_judge(folder) == judge.identity]
    warnings = []
    if trained or same:
        role = f"was also the reward judge of {' and '.join(trained)}" if trained else "is also the reward judge"
        warnings.append(
            f"The evaluation judge, {judge_name(config, judge)}, {role}. Whatever it scores favours a module that was "
            "trained against it: AxBench, intensity, composition, persona, turns, and its flags."
        )
    folder = None if reward.model else fitting_judge(reward.local, config.dials, [f.parent for f in modules.values()])
    beneath = folder and read_judge_config(folder).encoder
    return warnings + [f"{e.name} is also the encoder beneath the reward judge." for e in encoders if e.name == beneath]


def _reward_judge(module: Path) -> str | None:
    path = module / STAGE_FILE
    return read_versioned(path, RUN_FORMAT)["recipe"].get("judge") if path.exists() else None
