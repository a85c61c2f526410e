"""`Riley`: a chat model with dials."""

import tempfile
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, TypeGuard

import torch
from huggingface_hub import HfApi
from transformers import PreTrainedTokenizerBase

from riley.base.architecture import check_fits
from riley.base.loading import BaseSource, pick_device, pick_dtype
from riley.base.packing import pack_weights
from riley.checkpoint import CARD_FILE, find_module, load_module, module_card, save_module
from riley.config import DEFAULT_PRESET, ModuleConfig, Sampling
from riley.engines.protocol import Request
from riley.engines.transformers import TransformersEngine
from riley.errors import RileyError
from riley.judges.companion import Companion
from riley.messages import Conversation
from riley.mood import Mood
from riley.prompts import ChatFormat
from riley.state import StateLike
from riley.steered import SteeredModel

_DEFAULT = Sampling()


class Riley:
    """A frozen base model and a module. Threads can share one."""

    def __init__(self, engine: TransformersEngine, companion: Companion | None = None) -> None:
        self.engine = engine
        self._companion = companion or Companion(engine.config.dials, None)

    @classmethod
    def from_pretrained(
        cls,
        module: str | Path = DEFAULT_PRESET,
        *,
        base: str | Path | torch.nn.Module | None = None,
        tokenizer: PreTrainedTokenizerBase | None = None,
        device: str | torch.device | None = None,
        dtype: str | torch.dtype | None = None,
        max_kv_tokens: int | None = None,
        judge: str | None = None,
    ) -> "Riley":
        """Load a module by shipped name, folder or hub id, with the base that it was trained on.

        `base` names another base of the same shape, or is a loaded one, which is left as it is. A loaded base
        uses the tokenizer of the module's own base, unless `tokenizer` is given. `judge` is a local one, for moods.
        """
        neurons = load_module(folder := find_module(module))
        config, companion = neurons.config, Companion(neurons.config.dials, folder, judge)
        source = BaseSource.of(config, base if isinstance(base, str | Path) else None)
        if base is None or isinstance(base, str | Path):
            check_fits(source.config(), config)
            chosen = pick_device(device)
            model = SteeredModel(source.model(chosen, pick_dtype(dtype, chosen)))
            # Not for a base that was passed in: packing would copy its weights, and change its rounding.
            pack_weights(model.network)
        else:
            _check_loaded(base, config, device, dtype)
            model = SteeredModel(base)
        chat = ChatFormat.for_model(model.network, tokenizer or source.tokenizer(), config.chat_template_kwargs)
        return cls(TransformersEngine(model, neurons, chat, max_kv_tokens), companion)

    @property
    def config(self) -> ModuleConfig:
        return self.engine.config

    @property
    def dials(self) -> list[str]:
        return [dial.name for dial in self.config.dials]

    def chat(
        self,
        conversation: Conversation,
        emotion: StateLike = None,
        *,
        max_new_tokens: int = _DEFAULT.max_new_tokens,
        temperature: float = _DEFAULT.temperature,
        top_p: float = _DEFAULT.top_p,
        seed: int | None = None,
    ) -> str:
        """The reply to a message, or to a list of messages."""
        sampling = _sampling(max_new_tokens, temperature, top_p, seed)
        return next(self.engine.generate([Request(conversation, emotion, sampling)])).text

    def stream(
        self,
        conversation: Conversation,
        emotion: StateLike = None,
        *,
        max_new_tokens: int = _DEFAULT.max_new_tokens,
        temperature: float = _DEFAULT.temperature,
        top_p: float = _DEFAULT.top_p,
        seed: int | None = None,
    ) -> Iterator[str]:
        """The reply of `chat`, piece by piece."""
        sampling = _sampling(max_new_tokens, temperature, top_p, seed)
        pieces = self.engine.stream(Request(conversation, emotion, sampling))
        return (piece for piece in pieces if isinstance(piece, str))

    def generate(
        self,
        conversations: Sequence[Conversation],
        emotions: Sequence[StateLike] | StateLike = None,
        *,
        max_new_tokens: int = _DEFAULT.max_new_tokens,
        temperature: float = _DEFAULT.temperature,
        top_p: float = _DEFAULT.top_p,
        seed: int | None = None,
    ) -> list[str]:
        """A reply to each conversation, under its own state or one for all. Row `i` has seed `seed + i`."""
        if not _is_batch(conversations):
            raise RileyError("generate takes a list of conversations; for a single one, use chat")
        conversations = list(conversations)
        states: list[Any] = list(emotions) if _is_batch(emotions) else [emotions] * len(conversations)
        if len(states) != len(conversations):
            raise RileyError(f"got {len(conversations)} conversations but {len(states)} emotions")
        sampling = _sampling(max_new_tokens, temperature, top_p, seed)
        requests = [Request(conversations[row], states[row], sampling.for_row(row)) for row in range(len(states))]
        return [reply.text for reply in sorted(self.engine.generate(requests), key=lambda reply: reply.index)]

    def next_mood(self, mood: Mood | Mapping[str, Any], message: str = "", events: Sequence[str] = ()) -> Mood:
        """The mood after the user's message and these events. Its `state` is the emotion to answer under."""
        return self._companion.next_mood(Mood.parse(mood), message, events)[0]

    def save_pretrained(self, folder: str | Path) -> None:
        """Save the module, with any judge of its own. The base is not copied: the config names it."""
        save_module(self.engine.neurons, Path(folder).expanduser())
        self._companion.save_with(Path(folder).expanduser())

    def push_to_hub(self, repo_id: str, *, private: bool = True, token: str | None = None) -> str:
        """Upload the module in one commit, and return the repository's URL. A card already there is kept."""
        hub = HfApi(token=token)
        repository = hub.create_repo(repo_id, private=private, exist_ok=True)
        with tempfile.TemporaryDirectory() as folder:
            self.save_pretrained(folder)
            if not hub.file_exists(repository.repo_id, CARD_FILE):
                Path(folder, CARD_FILE).write_text(module_card(self.config, repository.repo_id), encoding="utf-8")
            hub.upload_folder(repo_id=repository.repo_id, folder_path=folder, commit_message="Upload a Riley module")
        return str(repository)


def _is_batch(value: object) -> TypeGuard[Iterable[Any]]:
    return isinstance(value, Iterable) and not isinstance(value, str | Mapping)


def _sampling(max_new_tokens: int, temperature: float, top_p: float, seed: int | None) -> Sampling:
    return Sampling.parse({"max_new_tokens": max_new_tokens, "temperature": temperature, "top_p": top_p, "seed": seed})


def _check_loaded(
    base: Any, config: ModuleConfig, device: str | torch.device | None, dtype: str | torch.dtype | None
) -> None:
    if not hasattr(base, "get_output_embeddings") or base.get_output_embeddings() is None:
        raise RileyError(f"base must be a path or a causal language model, not a {type(base).__name__}")
    check_fits(base.config, config)
    if device is not None and torch.empty(0, device=pick_device(device)).device != base.device:
        raise RileyError(f"the base is on {base.device}, not {device}; move it first, or leave device out")
    if dtype is not None and pick_dtype(dtype, base.device) != base.dtype:
        raise RileyError(f"the base is in {base.dtype}, not {dtype}; convert it first, or leave dtype out")
