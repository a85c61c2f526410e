"""Attention over tokens that are packed end to end.

The model sees one flat row of tokens, so no projection or MLP spends time on padding. Only attention needs to
know which tokens belong together, and a `Layout` tells it.

Shape suffixes: T tokens, S sequences, A attention heads, Q queries, L keys, D head size.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol, TypeAlias

import torch
from torch import Tensor
from torch.nn.functional import scaled_dot_product_attention
from torch.nn.utils.rnn import pad_sequence

# Keys and values, under each layer's index.
KeyValues: TypeAlias = dict[int, tuple[Tensor, Tensor]]


@dataclass(frozen=True)
class AttentionLayer:
    index: int
    scale: float
    window: int | None
    softcap: float | None


class Layout(Protocol):
    def __call__(self, layer: AttentionLayer, query_TAD: Tensor, key_TAD: Tensor, value_TAD: Tensor) -> Tensor:
        """Attention's output for each token, shaped like the query."""


class Causal:
    """Attention in which key `l` of a sequence is at position `l`, and a query sees none after its own."""

    def __init__(self, positions_SQ: Tensor, key_count: int, plain: bool = False) -> None:
        """`plain` promises that query `q` is at position `q`, which the kernels handle with no mask."""
        self._positions_SQ = positions_SQ
        self._key_count = key_count
        self._plain = plain
        self._masks: dict[tuple[int | None, int], Tensor] = {}

    def __call__(self, layer: AttentionLayer, query_SAQD: Tensor, key_SALD: Tensor, value_SALD: Tensor) -> Tensor:
        window = layer.window if layer.window is not None and layer.window < self._key_count else None
        if self._plain and window is None and layer.softcap is None:
            return scaled_dot_product_attention(
                query_SAQD, key_SALD, value_SALD, is_causal=True, scale=layer.scale, enable_gqa=True
            )
        # Heads that share a key head become extra queries, so keys and values are not repeated for them.
        sequences, heads, _, head_size = query_SAQD.shape
        folded = query_SAQD.reshape(sequences, key_SALD.shape[1], -1, head_size)
        mask = self._mask(window, heads // key_SALD.shape[1], query_SAQD.dtype)
        # On a CPU, the fused kernel's bf16 backward pass takes over three times as long as plain products do.
        slow_backward = folded.requires_grad and folded.is_cpu and folded.dtype == torch.bfloat16
        if layer.softcap is None and not slow_backward:
            output = scaled_dot_product_attention(folded, key_SALD, value_SALD, mask, scale=layer.scale)
        else:
            scores = (folded * layer.scale) @ key_SALD.mT
            if layer.softcap is not None:
                scores = (scores / layer.softcap).tanh() * layer.softcap
            output = (scores + mask).softmax(dim=-1) @ value_SALD
        return output.reshape(query_SAQD.shape)

    def _mask(self, window: int | None, folds: int, dtype: torch.dtype) -> Tensor:
        if (window, folds) not in self._masks:
            positions = self._positions_SQ.repeat(1, folds)[:, None, :, None]
            keys = torch.arange(self._key_count, device=positions.device)
            hidden = keys > positions
            if window is not None:
                hidden |= keys <= positions - window
            self._masks[window, folds] = torch.zeros_like(hidden, dtype=dtype).masked_fill_(hidden, -torch.inf)
        return self._masks[window, folds]


def pad_slots(paths: Sequence[Sequence[int]], device: torch.device) -> Tensor:
    return pad_sequence([torch.tensor(path, dtype=torch.long) for path in paths], batch_first=True).to(device)


class PackedLayout:
    """Sequences that may share their beginnings, with each other and with an earlier pass.

    Every token has a slot: first those of `past`, then this pass's, in order. A sequence's path lists its slots
    by position, and the last `counts[s]` of them are the tokens that it adds in this pass.
    """

    def __init__(
        self,
        paths: Sequence[Sequence[int]],
        counts: Sequence[int],
        device: torch.device,
        past: KeyValues | None = None,
        extend: bool = False,
    ) -> None:
        """With `extend`, this pass's keys and values are added to `past`."""
        self._past = {} if past is None else past
        self._extend = extend
        lengths_S1 = torch.tensor([[len(path)] for path in paths])
        counts_S1 = torch.tensor(counts)[:, None]
        # A short sequence repeats its last query as padding.
        steps_SQ = torch.arange(max(counts)).minimum(counts_S1 - 1)
        real_SQ = torch.arange(max(counts)) < counts_S1
        positions_SQ = lengths_S1 - counts_S1 + steps_SQ
        self.positions_T = positions_SQ[real_SQ].to(device)
        self._queries_SQ = (counts_S1.cumsum(0) - counts_S1 + steps_SQ).to(device)
        self._real_T = real_SQ.flatten().nonzero()[:, 0].to(device)
        self._keys_SL = pad_slots(paths, device)
        self._attend = Causal(positions_SQ.to(device), self._keys_SL.shape[1], lengths_S1.equal(counts_S1))

    def __call__(self, layer: AttentionLayer, query_TAD: Tensor, key_TAD: Tensor, value_TAD: Tensor) -> Tensor:
        if layer.index in self._past:
            past_keys, past_values = self._past[layer.index]
            key_TAD, value_TAD = torch.cat([past_keys, key_TAD]), torch.cat([past_values, value_TAD])
        if self._extend:
            self._past[layer.index] = (key_TAD, value_TAD)
        output_SAQD = self._attend(
            layer, gather(query_TAD, self._queries_SQ), gather(key_TAD, self._keys_SL), gather(value_TAD, self._keys_SL)
        )
        return output_SAQD.transpose(1, 2).flatten(0, 1).index_select(0, self._real_T)


def gather(tokens_TAD: Tensor, slots_SL: Tensor) -> Tensor:
    """Packed tokens, laid out by sequence, head and position."""
    return tokens_TAD.index_select(0, slots_SL.flatten()).unflatten(0, slots_SL.shape).transpose(1, 2)
