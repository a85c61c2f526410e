"""Any transformers decoder, as the subject of a study: reading its residual stream, and adding to it.

Shape suffixes: B rows, T tokens, L layers, H hidden size, A additions, C choices.
"""

import copy
import inspect
import itertools
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pad_sequence

from riley.base.loading import BaseSource, pick_device, pick_dtype
from riley.base.packing import pack_weights
from riley.config import Sampling
from riley.errors import RileyError
from riley.messages import check_unicode
from riley.prefix import passes
from riley.steered import watching

BATCH_TOKENS = 2048
MAX_TOKENS = 1024
MAX_WRITING_ROWS = 48


class _DeepEnough(Exception):
    """No later layer is read."""


class Subject:
    """Layers are counted from 1, and each is read at its output."""

    def __init__(
        self, model: Any, tokenizer: Any, source: BaseSource, template_kwargs: Mapping[str, Any] | None = None
    ) -> None:
        text = model.config.get_text_config()
        stacks = (m for m in model.get_decoder().modules() if isinstance(m, nn.ModuleList))
        blocks = next((stack for stack in stacks if len(stack) == text.num_hidden_layers), None)
        if blocks is None:
            raise RileyError(f"{source.name} has no stack of {text.num_hidden_layers} layers to read")
        self.model, self.tokenizer, self.source = model, tokenizer, source
        self.fingerprint = source.fingerprint()
        self.hidden_size: int = text.hidden_size
        self._context: int = getattr(text, "max_position_embeddings", MAX_TOKENS)
        self.max_tokens = min(MAX_TOKENS, self._context)
        self.batch_tokens = BATCH_TOKENS
        self._blocks = dict(enumerate(blocks, 1))
        self._template_kwargs = template_kwargs or {}

    @classmethod
    def load(
        cls,
        name: str,
        revision: str | None = None,
        device: str | None = None,
        dtype: str | None = None,
        template_kwargs: Mapping[str, Any] | None = None,
    ) -> "Subject":
        """A hub id or a folder, base or instruction-tuned."""
        source, chosen = BaseSource(str(name), revision, role="model").pinned(), pick_device(device)
        model = source.model(chosen, pick_dtype(dtype, chosen))
        pack_weights(model)
        return cls(model, source.tokenizer(for_chat=False), source, template_kwargs)

    @property
    def layers(self) -> list[int]:
        return list(self._blocks)

    def check_layers(self, layers: Sequence[int]) -> None:
        if unknown := set(layers) - self._blocks.keys():
            raise RileyError(f"{self.source.name} has layers 1 to {len(self._blocks)}, and no layer {min(unknown)}")

    def prompt(self, message: str, opening: str = "") -> list[int]:
        """Up to where a reply starts, and then the reply's `opening`. A base model gets a plain transcript."""
        check_unicode(message)
        if self.tokenizer.chat_template:
            turn, options = {"role": "user", "content": message}, {"tokenize": False, **self._template_kwargs}
            text = self.tokenizer.apply_chat_template([turn], add_generation_prompt=True, **options) + opening
        else:
            text = f"User: {message}\nAssistant: {opening}".rstrip()
        tokens = self.tokenizer.encode(text, add_special_tokens=not self.tokenizer.chat_template, verbose=False)
        if len(tokens) > self.max_tokens:
            raise RileyError(f"the message takes {len(tokens)} tokens, and the limit is {self.max_tokens}")
        return tokens

    def batches(self, texts: Sequence[Sequence[int]]) -> list[list[int]]:
        """The texts' indices, in groups of like length."""
        by_length = sorted(range(len(texts)), key=lambda index: len(texts[index]))
        return list(passes(by_length, lambda index: len(texts[index]), self.batch_tokens))

    @torch.inference_mode()
    def residuals(self, batch: Sequence[Sequence[int]], layers: Sequence[int]) -> list[Tensor]:
        """For each text, a tensor of tokens by layers by hidden size."""
        self.check_layers(layers)
        outputs: dict[int, Tensor] = {}

        def record(number: int, _: object, output: Any) -> None:
            outputs[number] = _hidden(output)
            if number == max(layers):
                raise _DeepEnough

        # Padding goes on the right, where no real token can see it, so there is no mask.
        tokens_BT = pad_sequence([torch.tensor(text) for text in batch], batch_first=True).to(self.model.device)
        with watching({number: self._blocks[number] for number in layers}, record), suppress(_DeepEnough):
            self.model.get_decoder()(input_ids=tokens_BT, use_cache=False)
        stacked_BTLH = torch.stack([outputs[number] for number in layers], dim=2)
        return [stacked_BTLH[row, : len(text)] for row, text in enumerate(batch)]

    def each_residual(self, texts: Sequence[Sequence[int]], layers: Sequence[int]) -> Iterator[tuple[int, Tensor]]:
        """Any number of texts, each with its index, in no set order."""
        for batch in self.batches(texts):
            residuals = self.residuals([texts[index] for index in batch], layers)
            yield from ((index, found_TLH.float().cpu()) for index, found_TLH in zip(batch, residuals, strict=True))

    @torch.inference_mode()
    def choose(self, prompts: Sequence[list[int]], choices: Sequence[int], layer: int, additions_AH: Tensor) -> Tensor:
        """The log-probability of each choice as the next token, by addition and prompt. A prompt is run only once."""
        # transformers renamed it within the range of releases that Riley takes.
        keyword = "cache" if "cache" in inspect.signature(self.model.forward).parameters else "past_key_values"
        logprobs_ABC = torch.empty(len(additions_AH), len(prompts), len(choices))
        for batch in self.batches(prompts):
            for _, same_length in itertools.groupby(batch, key=lambda index: len(prompts[index])):
                rows = list(same_length)
                tokens_BT = torch.tensor([prompts[row] for row in rows], device=self.model.device)
                _, past = self.model.get_decoder()(input_ids=tokens_BT[:, :-1], use_cache=True)[:2]
                for number, addition_H in enumerate(additions_AH):
                    with self._adding(layer, addition_H):
                        logits = self.model(input_ids=tokens_BT[:, -1:], **{keyword: copy.deepcopy(past)}).logits
                    logprobs_ABC[number, rows] = logits[:, -1].float().log_softmax(dim=-1)[:, list(choices)].cpu()
        return logprobs_ABC

    @torch.inference_mode()
    def write(
        self, messages: Sequence[str], sampling: Sampling, layer: int = 1, additions_BH: Tensor | None = None
    ) -> list[str]:
        """A reply to each message, with its row's addition to the residual stream from the last prompt token on."""
        additions_BH = torch.zeros(len(messages), 1) if additions_BH is None else additions_BH
        drawn = {"temperature": sampling.temperature, "top_p": sampling.top_p, "top_k": 0}
        options = {"do_sample": True, **drawn} if sampling.temperature else {"do_sample": False}
        replies, device = [], self.model.device
        for start in range(0, len(messages), MAX_WRITING_ROWS):
            rows = slice(start, start + MAX_WRITING_ROWS)
            prompts = [torch.tensor(self.prompt(message), device=device) for message in messages[rows]]
            tokens_BT, mask_BT = (
                pad_sequence(parts, batch_first=True, padding_side="left")
                for parts in (prompts, list(map(torch.ones_like, prompts)))
            )
            if tokens_BT.shape[1] + sampling.max_new_tokens > self._context:
                raise RileyError(f"the message and the new tokens exceed the model's context of {self._context} tokens")
            if sampling.seed is not None:
                torch.manual_seed(sampling.seed + start)
            with self._adding(layer, additions_BH[rows]):
                written = self.model.generate(
                    input_ids=tokens_BT,
                    attention_mask=mask_BT,
                    max_new_tokens=sampling.max_new_tokens,
                    pad_token_id=self.tokenizer.eos_token_id,
                    **options,
                )
            replies += self.tokenizer.batch_decode(written[:, tokens_BT.shape[1] :], skip_special_tokens=True)
        return [reply.strip() for reply in replies]

    @contextmanager
    def _adding(self, layer: int, addition: Tensor) -> Iterator[None]:
        """At the last position of each pass."""
        self.check_layers([layer])

        def add(number: int, _: object, output: Any) -> None:
            hidden_BTH = _hidden(output)
            hidden_BTH[:, -1] += addition.to(hidden_BTH)

        with watching({layer: self._blocks[layer]}, add):
            yield


def _hidden(output: Any) -> Tensor:
    return output if isinstance(output, Tensor) else output[0]
