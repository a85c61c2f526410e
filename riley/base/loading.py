"""Loading a base model and its tokenizer onto the best device at hand."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
from huggingface_hub import hf_hub_download
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError
from transformers import AutoConfig, AutoModelForCausalLM, AutoTokenizer
from transformers.utils import logging

from riley.config import ModuleConfig
from riley.errors import RileyError, one_line, quote
from riley.store import digest, file_hash

DTYPES = {"float32": torch.float32, "fp32": torch.float32, "bfloat16": torch.bfloat16, "bf16": torch.bfloat16}


def pick_device(device: str | torch.device | None = None) -> torch.device:
    best = torch.accelerator.current_accelerator(check_available=True)
    if device is None or device == "auto":
        return best or torch.device("cpu")
    try:
        chosen = torch.device(device)
    except RuntimeError:
        raise RileyError(f"unknown device {quote(device)}; use cpu, cuda or mps") from None
    present = best and chosen.type == best.type and (chosen.index or 0) < torch.accelerator.device_count()
    if chosen.type != "cpu" and not present:
        raise RileyError(f"this machine has no device {chosen}")
    return chosen


def pick_dtype(dtype: str | torch.dtype | None, device: torch.device) -> torch.dtype:
    """fp32 on a CPU, where replies then hardly depend on the batch; bf16 on accelerators that have it."""
    if dtype is None or dtype == "auto":
        return torch.bfloat16 if device.type != "cpu" and has_fast_bf16(device) else torch.float32
    if dtype not in (*DTYPES, *DTYPES.values()):
        raise RileyError(f"dtype must be float32 or bfloat16, not {quote(dtype)}")
    return DTYPES[dtype] if isinstance(dtype, str) else dtype


def stage_dtype(dtype: str | None, device: torch.device) -> torch.dtype:
    """For training and evaluation, where speed matters more than that a reply is the same in any batch."""
    return pick_dtype(dtype or ("bfloat16" if has_fast_bf16(device) else "float32"), device)


def has_fast_bf16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "mps":
        return torch.backends.mps.is_macos_or_newer(14, 0)
    return device.type == "cpu" and torch.cpu._is_avx512_bf16_supported()


@dataclass(frozen=True)
class BaseSource:
    """Where a base model comes from: a folder, or a hub id at a revision. Its code is never run."""

    name: str
    revision: str | None = None
    role: str = "base model"  # for messages

    def __post_init__(self) -> None:
        if self.name.startswith("~"):
            object.__setattr__(self, "name", str(Path(self.name).expanduser()))

    @classmethod
    def of(cls, module: ModuleConfig, instead: str | Path | None = None) -> "BaseSource":
        return cls(module.base_model, module.base_revision) if instead is None else cls(str(instead))

    def pinned(self) -> "BaseSource":
        """The same model under a name that cannot come to mean another: a full path, or a commit."""
        if Path(self.name).is_dir():
            return replace(self, name=str(Path(self.name).resolve()))
        with self._reading():
            config = hf_hub_download(self.name, "config.json", revision=self.revision)
        return replace(self, revision=Path(config).parent.name)

    def fingerprint(self) -> str:
        """Changes when a pinned model's weights or config do."""
        if self.revision is not None:
            return self.revision
        files = sorted(Path(self.name).iterdir())
        return digest(
            [file_hash(path) for path in files if re.fullmatch(r".*\.json|.*model.*\.(safetensors|bin)", path.name)]
        )

    def config(self) -> Any:
        with self._reading():
            return AutoConfig.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)

    def module_fields(self) -> dict[str, Any]:
        """What a module's config says of its base."""
        text = self.config().get_text_config()
        shape = {name: getattr(text, name) for name in ("model_type", "hidden_size", "num_hidden_layers")}
        return {"base_model": self.name, "base_revision": self.revision, **shape}

    def tokenizer(self, for_chat: bool = True) -> Any:
        with self._reading():
            tokenizer = AutoTokenizer.from_pretrained(self.name, revision=self.revision, trust_remote_code=False)
        if for_chat and not tokenizer.chat_template:
            raise RileyError(f"{self.name} has no chat template; Riley needs an instruction-tuned model")
        return tokenizer

    def model(self, device: torch.device, dtype: torch.dtype) -> Any:
        quantised = getattr(self.config(), "quantization_config", None) is not None
        # transformers would print a table of the faults that are refused below.
        with self._reading(), only_errors_logged():
            model, report = AutoModelForCausalLM.from_pretrained(
                self.name,
                revision=self.revision,
                dtype=dtype,
                trust_remote_code=False,
                output_loading_info=True,
                ignore_mismatched_sizes=True,
                # Quantised weights cannot move once loaded. Others can, and then need no accelerate.
                device_map={"": device} if quantised else None,
            )
        if unfit := [*report["missing_keys"], *(name for name, *_ in report["mismatched_keys"])]:
            raise RileyError(f"the {self.role} {self.name} has no {min(unfit)} of the shape that its config gives")
        return model if quantised else model.to(device)

    @contextmanager
    def _reading(self) -> Iterator[None]:
        if self.name.startswith((".", "/")) and not Path(self.name).is_dir():
            raise RileyError(f"cannot load the {self.role} {self.name}: no such folder")
        try:
            yield
        except (OSError, ValueError, ImportError, SafetensorError, StrictDataclassError) as error:
            raise RileyError(f"cannot load the {self.role} {self.name}: {one_line(error)}") from error


@contextmanager
def only_errors_logged() -> Iterator[None]:
    verbosity = logging.get_verbosity()
    logging.set_verbosity_error()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
