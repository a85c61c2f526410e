"""The local judge's network: an encoder that reads a reply after its conversation, and a head on the reply."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn

from riley.judges.protocol import Case

# The end of the conversation matters most. A longer reply is read in pieces.
CONTEXT_CHARACTERS = 240
PIECE_CHARACTERS = 400
MAX_TOKENS = 512
TOKENS_PER_BATCH = 2048
HEAD_SIZE = 256

Encoded = tuple[list[int], list[int], list[bool]]  # token ids, their segments, and which belong to the reply


class Reader(nn.Module):
    def __init__(self, encoder: Any, outputs: int) -> None:
        super().__init__()
        self.encoder = encoder
        if encoder.config.model_type == "deberta-v2" and encoder.config.relative_attention:
            for layer in encoder.encoder.layer:
                layer.attention.self.register_forward_pre_hook(_only_distances_in_use, with_kwargs=True)
        width = 2 * encoder.config.hidden_size
        self.head = nn.Sequential(
            nn.LayerNorm(width), nn.Linear(width, HEAD_SIZE), nn.GELU(), nn.Linear(HEAD_SIZE, outputs)
        )

    def forward(self, input_ids: Tensor, segments: Tensor, attention_mask: Tensor, in_reply: Tensor) -> Tensor:
        """The mean over the reply carries its tone, and the maximum any one word that is wrong."""
        types = {"token_type_ids": segments} if getattr(self.encoder.config, "type_vocab_size", 0) > 1 else {}
        hidden_BTH = self.encoder(input_ids=input_ids, attention_mask=attention_mask, **types).last_hidden_state.float()
        reply_BT1 = in_reply[:, :, None]
        mean_BH = (hidden_BTH * reply_BT1).sum(dim=1) / reply_BT1.sum(dim=1)
        return self.head(torch.cat([mean_BH, hidden_BTH.masked_fill(~reply_BT1, -torch.inf).amax(dim=1)], dim=-1))


def _only_distances_in_use(attention: Any, inputs: tuple[Any, ...], options: dict[str, Any]) -> tuple[Any, Any]:
    """DeBERTa scores each token against all 512 distances, which for a short text is half of its work."""
    table = options["rel_embeddings"]
    middle = len(table) // 2
    attention.pos_ebd_size = span = min(middle, inputs[0].shape[1])
    return inputs, options | {"rel_embeddings": table[middle - span : middle + span]}


def encode(tokenizer: Any, cases: Sequence[Case]) -> list[Encoded]:
    if not cases:
        return []
    contexts = [" / ".join(m["content"] for m in case.messages[-3:])[-CONTEXT_CHARACTERS:] for case in cases]
    batch = tokenizer(
        contexts,
        [case.reply for case in cases],
        truncation=True,
        max_length=MAX_TOKENS,
        return_token_type_ids=True,
        split_special_tokens=True,
    )
    # The closing token counts as reply, so that even an empty one has something to pool.
    return [
        (ids, batch["token_type_ids"][row], [part == 1 for part in batch.sequence_ids(row)[:-1]] + [True])
        for row, ids in enumerate(batch["input_ids"])
    ]


def collate(texts: Sequence[Encoded], pad_id: int, device: torch.device) -> dict[str, Tensor]:
    width = max(len(ids) for ids, _, _ in texts)

    def padded(rows: Iterator[list[Any]], filler: int) -> Tensor:
        return torch.tensor([row + [filler] * (width - len(row)) for row in rows], device=device)

    return {
        "input_ids": padded((ids for ids, _, _ in texts), pad_id),
        "segments": padded((segments for _, segments, _ in texts), 0),
        "attention_mask": padded(([1] * len(ids) for ids, _, _ in texts), 0),
        "in_reply": padded((in_reply for _, _, in_reply in texts), False),
    }
