"""`riley train grpo`: RL on a module, against the judge."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from accelerate import PartialState

from riley.base.architecture import check_fits
from riley.base.loading import BaseSource, stage_dtype
from riley.checkpoint import find_module, load_module, save_module, weights_hash
from riley.config import RunConfig
from riley.engines.encoding import RequestEncoder
from riley.engines.opening import open_engines
from riley.errors import RileyError, located
from riley.imports import load_object, source_hash
from riley.judges.opening import open_judge
from riley.neurons import Neurons
from riley.progress import note
from riley.prompts import ChatFormat
from riley.runs import GRPO, SFT_STAGE1, SFT_STAGE2, STAGE_FILE, is_whole, locked, modules_of
from riley.stats import estimate
from riley.steered import SteeredModel
from riley.store import digest, write_json_lines
from riley.training.grpo.prompts import Prompts
from riley.training.grpo.rollouts import Sampler
from riley.training.grpo.trainer import SteeredGrpoTrainer
from riley.training.runs import CHECKPOINTS, Bookkeeper, claim, last_checkpoint, step_of
from riley.training.trainable import Trainable, micro_batch_size, training_device

# These change how long a run goes on and what it reports, and never its weights at any step.
FREE_SETTINGS = {"start", "max_steps", "save_steps", "eval_steps", "max_unjudged", "micro_batch_size", "rewards"}


def starting_module(config: RunConfig, out: Path) -> Path:
    if config.grpo.start:
        return find_module(config.grpo.start)
    stages = (SFT_STAGE1, SFT_STAGE2)
    if any((out / stage / STAGE_FILE).exists() and not is_whole(out / stage) for stage in stages):
        raise RileyError(f"the SFT in {out} is not finished; run `riley train sft` again, or name a --module")
    start = modules_of(config, out, stages)[-1]
    note(f"starting from {start}")
    return start


def train_grpo(config: RunConfig, out: Path) -> Path:
    """Train into `out`, carrying on from its last whole checkpoint, and return the module's folder."""
    device, settings, folder = training_device(config), config.grpo, out / GRPO
    micro_batch_size(settings.groups, settings.micro_batch_size, "grpo.groups")
    start = starting_module(config, out)
    reference = load_module(start).requires_grad_(False)
    if reference.config.kind != "neurons":
        raise RileyError("GRPO trains neurons, and this module is one of vectors")
    config = config.model_copy(update={"dials": reference.config.dials, "device": str(device)})
    source = BaseSource.of(reference.config).pinned()
    check_fits(source.config(), reference.config)
    prompts = Prompts.load(config)
    extras = {path: load_object(path) for path in settings.rewards}
    with locked(out), open_judge(config, out, modules=[start]) as judge:
        claim(folder, _recipe(prompts, source, reference, judge.identity))
        checkpoint = last_checkpoint(folder)
        step = step_of(checkpoint) if checkpoint else 0
        if step > settings.max_steps:
            raise RileyError(f"{folder} has had {step} steps, more than grpo.max_steps; choose another --out")
        neurons = (
            load_module(checkpoint) if checkpoint else Neurons.from_tensors(reference.config, reference.state_dict())
        )
        # A run that stopped during a measurement makes up for it.
        due = step == settings.max_steps or step % settings.eval_steps == 0
        unmeasured = bool(prompts.development) and due and not (folder / "held_out" / f"step-{step}.jsonl").exists()
        if step == settings.max_steps and not unmeasured:
            note(f"{folder} is already trained")
        else:
            base = source.model(device, stage_dtype(config.dtype, device))
            encoder = RequestEncoder(
                reference.config, ChatFormat.for_model(base, source.tokenizer(), reference.config.chat_template_kwargs)
            )
            for dialogue in (*prompts.train, *prompts.development):
                with located(dialogue.place):
                    encoder.chat.encode_prompt(dialogue.messages, settings.max_new_tokens)
            model = Trainable(SteeredModel(base), neurons.to(device))
            with open_engines(config, source, base) as engines, Bookkeeper(folder, neurons, config) as bookkeeper:
                sampler, keeper = Sampler(engines, judge, extras), _Keeper(folder, bookkeeper)
                trainer = SteeredGrpoTrainer(
                    model, reference.to(device), encoder, prompts, sampler, folder / CHECKPOINTS, keeper
                )
                trainer.run(bookkeeper, checkpoint, unmeasured)
        # The last checkpoint stays, with its optimiser, so that a higher max_steps carries on.
        if PartialState().is_main_process:
            save_module(neurons, folder)
        PartialState().wait_for_everyone()
    return folder


def _recipe(prompts: Prompts, source: BaseSource, reference: Neurons, judge: str) -> dict[str, Any]:
    config = prompts.config
    return {
        "data": digest([[dialogue.messages for dialogue in part] for part in (prompts.train, prompts.development)]),
        "base": [source.name, source.fingerprint()],
        "starting weights": digest(weights_hash(reference.state_dict()), reference.config.model_dump(mode="json")),
        "judge": judge,
        "reward functions": list(map(source_hash, config.grpo.rewards)),
        "dtype": config.dtype,
        "grpo settings": config.grpo.model_dump(mode="json", exclude=FREE_SETTINGS),
        "seed": config.seed,
    }


@dataclass(frozen=True)
class _Keeper:
    """Writes replies into the run, and compares held-out ones with those from before the first update."""

    folder: Path
    bookkeeper: Bookkeeper

    def __call__(self, kind: str, step: int, records: list[dict[str, Any]]) -> dict[str, float]:
        write_json_lines(self.folder / kind / f"step-{step}.jsonl", records)
        if kind == "samples":
            self.bookkeeper.show_samples(step, records)
            return {}
        first = map(json.loads, (self.folder / kind / "step-0.jsonl").read_bytes().splitlines())
        before = {_case(record): record["parts"]["reward"] for record in first if record["parts"]}
        pairs = [record for record in records if record["parts"] and _case(record) in before]
        conversations = [digest(record["messages"]) for record in pairs]
        if not step or len(set(conversations)) < 2:
            return {}
        gain = estimate([record["parts"]["reward"] - before[_case(record)] for record in pairs], conversations)
        return {"gain": gain.mean, "gain_low": gain.low, "gain_high": gain.high}


def _case(record: dict[str, Any]) -> str:
    return digest(record["messages"], record["emotion"])
