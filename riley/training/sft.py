"""Two-stage SFT: one dial at a time, then mixes."""

import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from accelerate import PartialState

from riley.base.architecture import check_steerable
from riley.base.loading import BaseSource, stage_dtype
from riley.checkpoint import load_module, save_module, weights_hash
from riley.config import ModuleConfig, RunConfig
from riley.config.training import Stage1Config, Stage2Config
from riley.data.corpus import Dialogue, load_corpus
from riley.errors import RileyError
from riley.neurons import Neurons
from riley.prefix import SteeredReply
from riley.progress import note
from riley.prompts import ChatFormat
from riley.runs import SFT_STAGE1, SFT_STAGE2, is_whole, locked
from riley.state import state_vector
from riley.steered import SteeredModel
from riley.store import digest
from riley.training.calibration import calibrate, cap_binding
from riley.training.examples import Selection, encode_examples, mixes, mixes_with_replay, singles
from riley.training.runs import CHECKPOINTS, Bookkeeper, claim, last_checkpoint
from riley.training.sft_trainer import SharedPromptTrainer
from riley.training.trainable import Trainable, micro_batch_size, training_device

CALIBRATION_REPLIES = 48
BINDING_STRENGTHS = (0.3, 0.6, 1.0)


def train_sft(config: RunConfig, out: Path) -> Path:
    """Train into `out`, carrying on from whatever it holds, and return the final module's folder."""
    device = training_device(config)
    micro_batch_size(config.sft.batch_size, config.sft.micro_batch_size, "sft.batch_size")
    corpus = training_corpus(config)
    with locked(out):
        training = _Training.load(config, corpus, device)
        folder = training.stage(out / SFT_STAGE1, config.sft.stage1, singles, start=None)
        if not any(mixes(dialogue) for dialogue in corpus if dialogue.split == "train"):
            if (out / SFT_STAGE2).exists():
                raise RileyError(f"{out / SFT_STAGE2} was trained with different data; choose another --out")
            note("the corpus has no replies under several dials, so there is no stage 2")
            return folder
        select = mixes_with_replay(config.sft.stage2.replay)
        return training.stage(out / SFT_STAGE2, config.sft.stage2, select, start=load_module(folder))


def training_corpus(config: RunConfig) -> list[Dialogue]:
    if config.corpus is None and ({d.name for d in RunConfig().dials} - {d.name for d in config.dials}):
        raise RileyError(
            "the bundled corpus is for the eight emotions; for other dials, give your own examples as `corpus`, "
            "or a `teacher.model` or `teacher.local` to write them"
        )
    corpus = load_corpus(config.corpus, config.dials)
    taught = {name for d in corpus if d.split == "train" for reply in singles(d) for name in reply.state}
    if untaught := [dial.name for dial in config.dials if dial.name not in taught]:
        raise RileyError(f"the corpus's train split has no reply under {untaught[0]!r} alone")
    return corpus


@dataclass(frozen=True)
class _Training:
    config: RunConfig
    corpus: Sequence[Dialogue]
    source: BaseSource
    model: SteeredModel
    chat: ChatFormat

    @classmethod
    def load(cls, config: RunConfig, corpus: Sequence[Dialogue], device: torch.device) -> "_Training":
        source = BaseSource(config.base).pinned()
        check_steerable(source.config())
        tokenizer = source.tokenizer()
        base = source.model(device, stage_dtype(config.dtype, device))
        chat = ChatFormat.for_model(base, tokenizer, config.chat_template_kwargs)
        return cls(config, corpus, source, SteeredModel(base), chat)

    def stage(self, folder: Path, stage: Stage1Config | Stage2Config, select: Selection, start: Neurons | None) -> Path:
        examples, development = (
            encode_examples([d for d in self.corpus if d.split == split], select, self.chat, self.config.dials)
            for split in ("train", "development")
        )
        held_out = [reply for example in development[: self.config.sft.eval_conversations] for reply in example]
        data = digest([[(r.prompt, r.state, r.tokens) for r in example] for example in examples])
        claim(folder, {"data": data, **self._recipe(stage, start)})
        if is_whole(folder):
            note(f"{folder} is already trained")
            return folder

        samples = [example[-1] for example in examples[:CALIBRATION_REPLIES]]
        checkpoint = last_checkpoint(folder)
        neurons = load_module(checkpoint) if checkpoint else start or self._untrained(samples)
        trainer = SharedPromptTrainer(
            Trainable(self.model, neurons.to(self.model.device)),
            self.chat.tokenizer,
            examples,
            held_out,
            self.config,
            stage,
            folder / CHECKPOINTS,
        )
        with Bookkeeper(folder, neurons, self.config) as bookkeeper:
            trainer.run(bookkeeper, checkpoint)
            trainer.log(self._cap_figures(neurons, samples))
        if trainer.is_world_process_zero():
            save_module(neurons, folder)
            shutil.rmtree(folder / CHECKPOINTS)
        PartialState().wait_for_everyone()
        return folder

    def _recipe(self, stage: Stage1Config | Stage2Config, start: Neurons | None) -> dict[str, Any]:
        """All that decides a stage's result, beside its data."""
        return {
            "base": [self.source.name, self.source.fingerprint()],
            "starting weights": weights_hash(start.state_dict()) if start else None,
            "dtype": self.config.dtype,
            "dials": [dial.model_dump(mode="json") for dial in self.config.dials],
            "module settings": self.config.module.model_dump(),
            "stage settings": stage.model_dump(),
            "batch_size": self.config.sft.batch_size,
            "max_steps": self.config.sft.max_steps,
            "seed": self.config.seed,
        }

    def _untrained(self, samples: Sequence[SteeredReply]) -> Neurons:
        base, shape = self.model.config, self.config.module
        module = ModuleConfig(
            **self.source.module_fields(),
            layers=tuple(calibrate(self.model, shape.layer_numbers(base.num_hidden_layers), samples)),
            neurons=shape.neurons,
            cap=shape.cap,
            dials=self.config.dials,
            chat_template_kwargs=self.config.chat_template_kwargs,
        )
        return Neurons.untrained(module, self.config.seed)

    def _cap_figures(self, neurons: Neurons, samples: Sequence[SteeredReply]) -> dict[str, float]:
        """How often the cap binds, with each sample's strongest dial set alone to a few strengths."""
        dials = self.config.dials
        strongest = [dials[max(range(len(dials)), key=sample.state.__getitem__)].name for sample in samples]
        figures = {}
        for strength in BINDING_STRENGTHS:
            states = [state_vector({name: strength}, dials) for name in strongest]
            replies = [replace(sample, state=state) for sample, state in zip(samples, states, strict=True)]
            figures[f"cap_binding_at_{strength:g}"] = cap_binding(self.model, neurons, replies)
        return figures
