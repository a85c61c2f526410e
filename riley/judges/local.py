"""The judge that needs no endpoint: a small encoder with a PEFT adapter."""

import itertools
from collections.abc import Iterable, Sequence
from pathlib import Path

import torch
from peft import PeftModel
from safetensors import SafetensorError
from transformers import AutoModel

from riley.base.loading import pick_device, stage_dtype
from riley.base.packing import ENCODER_PROJECTIONS, pack_weights
from riley.encoders import load_pretrained
from riley.errors import RileyError, one_line
from riley.judges.folder import WEIGHTS_FILE, read_judge_config
from riley.judges.protocol import Case, Judgement
from riley.judges.reader import PIECE_CHARACTERS, TOKENS_PER_BATCH, Reader, collate, encode
from riley.prefix import passes
from riley.progress import bar
from riley.state import Dial
from riley.store import digest, file_hash
from riley.text import LOOPING, chunks, repetition, sentences

# Below this, a reading is the network's noise, which would blur every mix's proportions.
FAINTEST = 0.1
CASES_AT_ONCE = 4096


class LocalJudge:
    def __init__(self, folder: Path, dials: Sequence[Dial] | None = None, device: str | None = None) -> None:
        self.config = read_judge_config(folder, dials)
        self.folder = folder
        self._dials = [dial.name for dial in dials] if dials else self.config.dials
        self._device = pick_device(device)
        self._identity = digest(file_hash(folder / WEIGHTS_FILE), self.config.model_dump(), self._dials)
        self._tokenizer, encoder = load_pretrained(AutoModel, self.config.encoder, self.config.encoder_revision)
        try:
            adapted = PeftModel.from_pretrained(Reader(encoder, self.config.outputs), str(folder), torch_device="cpu")
        except (OSError, ValueError, RuntimeError, SafetensorError) as error:
            raise RileyError(f"cannot load the judge in {folder}: {one_line(error)}") from None
        self._reader = adapted.merge_and_unload().to(self._device).eval()
        self._reader.encoder.to(stage_dtype(None, self._device))
        pack_weights(self._reader.encoder, ENCODER_PROJECTIONS)

    @property
    def identity(self) -> str:
        return self._identity

    def judge(self, cases: Iterable[Case]) -> list[Judgement | None]:
        cases = list(cases)
        judgements: list[Judgement | None] = []
        with bar("judging", total=len(cases)) as progress:
            for start in range(0, len(cases), CASES_AT_ONCE):
                group = cases[start : start + CASES_AT_ONCE]
                pieces = [[Case(c.messages, p) for p in chunks(c.reply, PIECE_CHARACTERS)] for c in group]
                readings = self._read(list(itertools.chain(*map(_without_repeats, pieces)))).split(
                    list(map(len, pieces))
                )
                judgements += map(self._judgement, pieces, readings)
                progress.update(len(group))
        return judgements

    @torch.inference_mode()
    def _read(self, cases: Sequence[Case]) -> torch.Tensor:
        texts = encode(self._tokenizer, cases)
        readings = torch.empty(len(texts), self.config.outputs)
        by_length = sorted(range(len(texts)), key=lambda row: len(texts[row][0]))
        for rows in passes(by_length, lambda row: len(texts[row][0]), TOKENS_PER_BATCH):
            batch = collate([texts[row] for row in rows], self._tokenizer.pad_token_id, self._device)
            readings[rows] = self._reader(**batch).sigmoid().cpu()
        return readings

    def _judgement(self, pieces: Sequence[Case], readings: torch.Tensor) -> Judgement:
        flags = self.config.flags
        if not pieces:  # an empty reply shows nothing, and answers nothing
            raised = {flag: flag == "off_topic" for flag in flags}
            return Judgement(emotions=dict.fromkeys(self._dials, 0.0), flags=raised, quality=0.0)
        # A long reply's tone is that of its pieces on average, and it is as faulty as the worst of them.
        weights = torch.tensor([float(len(piece.reply)) for piece in pieces])
        emotions = dict(zip(self.config.dials, (weights @ readings / weights.sum()).tolist(), strict=False))
        chances = dict(zip(flags, readings[:, len(emotions) : -1].T.tolist(), strict=True))
        faults = {flag: max(column) for flag, column in chances.items()}
        faults |= {"off_topic": min(chances["off_topic"]), "cut_off": chances["cut_off"][-1]}
        quality = readings[:, -1].min().item()
        texts = [piece.reply for piece in pieces]
        if len(pieces) > 1 and max(map(repetition, [*texts, " ".join(texts)])) > LOOPING:
            faults["repetitive"], quality = 1.0, 0.0
        # A reply can be likelier bad than good with no one fault likelier than not.
        threshold = 0.5 if quality >= 0.5 else min(0.5, max(faults.values()))
        return Judgement(
            emotions={name: round(emotions[name], 2) if emotions[name] >= FAINTEST else 0.0 for name in self._dials},
            flags={flag: chance >= threshold for flag, chance in faults.items()},
            quality=round(quality, 3),
        )


def _without_repeats(pieces: Sequence[Case]) -> Sequence[Case]:
    """The network hears no tone in a sentence that comes many times. A long reply's loops are counted without it."""
    if len(pieces) < 2:
        return pieces
    return [Case(p.messages, " ".join(dict.fromkeys(map(str.strip, sentences(p.reply))))) for p in pieces]
