"""Conversations to tokens and back, under the module's chat-template arguments."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from jinja2 import TemplateError
from tokenizers.decoders import DecodeStream

from riley.errors import RileyError, one_line
from riley.messages import Message, check_unicode, continues_reply
from riley.store import digest

# No tokenizer packs more into a token on average, so longer text is refused without tokenising it.
MAX_CHARACTERS_PER_TOKEN = 100


def first_steered_position(prompt_length: int) -> int:
    """The state acts from the position that predicts the reply's first token, and nowhere before it."""
    return prompt_length - 1


@dataclass(frozen=True)
class ChatFormat:
    tokenizer: Any
    template_kwargs: Mapping[str, Any]
    context_length: int
    vocabulary_size: int
    eos_ids: int | Sequence[int] | None  # as a generation config has them

    @classmethod
    def for_model(cls, model: Any, tokenizer: Any, template_kwargs: Mapping[str, Any]) -> "ChatFormat":
        text, eos = model.config.get_text_config(), model.generation_config.eos_token_id
        return cls(tokenizer, template_kwargs, text.max_position_embeddings, text.vocab_size, eos)

    def encode_prompt(self, messages: list[Message], reply_tokens: int, continued: bool | None = None) -> list[int]:
        """The prompt, which must leave room for the reply."""
        continued = continues_reply(messages) if continued is None else continued
        text = self._render(messages, add_generation_prompt=not continued, continue_final_message=continued)
        context = f"the model's context of {self.context_length} tokens"
        if len(text) > self.context_length * MAX_CHARACTERS_PER_TOKEN:
            raise RileyError(f"the prompt, of {len(text)} characters, is longer than {context}")
        prompt = self.encode_text(text)
        if not prompt:
            raise RileyError("the chat template made an empty prompt of this conversation")
        if len(prompt) >= self.context_length:
            raise RileyError(f"the prompt, of {len(prompt)} tokens, is too long for {context}")
        if len(prompt) + reply_tokens > self.context_length:
            raise RileyError(
                f"a prompt of {len(prompt)} tokens and a reply of up to {reply_tokens} exceed {context}; "
                f"there is room for {self.context_length - len(prompt)} new tokens"
            )
        return prompt

    def encode_text(self, text: str) -> list[int]:
        check_unicode(text)
        return self.tokenizer.encode(text, add_special_tokens=False, verbose=False)

    def encode_reply(self, text: str) -> list[int]:
        return [*self.encode_text(text), self.end_of_turn]

    def decode(self, token_ids: Sequence[int]) -> str:
        visible = [token for token in token_ids if token not in self.stop_ids]
        return self.tokenizer.backend_tokenizer.decode(visible, skip_special_tokens=True)

    @cached_property
    def end_of_turn(self) -> int:
        """The token that the template puts after a reply, which need not be the tokenizer's end of text."""
        reply = "Noted"
        text = self._render([{"role": "user", "content": "Hello"}, {"role": "assistant", "content": reply}])
        after = self.encode_text(text.rpartition(reply)[2])
        added = self.tokenizer.added_tokens_decoder
        return next((t for t in after if t in added and added[t].special), self.tokenizer.eos_token_id)

    @cached_property
    def stop_ids(self) -> frozenset[int]:
        eos_ids = [self.eos_ids] if isinstance(self.eos_ids, int) else self.eos_ids or ()
        return frozenset({self.end_of_turn, self.tokenizer.eos_token_id, *eos_ids} - {None})

    @cached_property
    def template_hash(self) -> str:
        return digest(self.tokenizer.chat_template, self.template_kwargs, sorted(self.stop_ids))

    def _render(self, messages: list[Message], **options: bool) -> str:
        try:
            return self.tokenizer.apply_chat_template(messages, tokenize=False, **options, **self.template_kwargs)
        except (TemplateError, TypeError, ValueError) as error:
            raise RileyError(f"the model's chat template refuses this conversation: {one_line(error)}") from None


class TextStream:
    """A reply's text as its tokens arrive. The pieces join to what `ChatFormat.decode` gives."""

    def __init__(self, chat: ChatFormat) -> None:
        self._chat = chat
        self._decoder = DecodeStream(skip_special_tokens=True)
        self._tokens: list[int] = []
        self._characters = 0

    def push(self, token: int, last: bool) -> str:
        self._tokens.append(token)
        if last:
            # The decoder holds back the bytes of an unfinished character.
            return self._chat.decode(self._tokens)[self._characters :]
        piece = self._decoder.step(self._chat.tokenizer.backend_tokenizer, token) or ""
        self._characters += len(piece)
        return piece
