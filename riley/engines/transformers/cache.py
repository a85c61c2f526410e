"""Keys and values of the rows being decoded, in buffers that a step writes in place."""

from collections.abc import Sequence

import torch
from torch import Tensor

from riley.attention import AttentionLayer, Causal, KeyValues, Layout, gather, pad_slots
from riley.prefix import Prefixes, Tokens

WIDTH_STEP = 64


class RowCache:
    """One row per reply, each filled from position 0. It never holds room for more than `max_tokens`,
    unless a single row needs more."""

    def __init__(self, max_tokens: int, device: torch.device) -> None:
        self._max_tokens = max_tokens
        self._device = device
        self._buffers: KeyValues = {}
        self._shape = (0, 0)  # rows, positions
        self._lengths: list[int] = []
        self._reaches: list[int] = []  # the length that each row may grow to

    def fits(self, reaches: Sequence[int]) -> bool:
        rows = len(self._reaches) + len(reaches)
        return rows == 1 or rows * max([*self._reaches, *reaches]) <= self._max_tokens

    def add(self, prefixes: Prefixes, prompts: Sequence[Tokens], reaches: Sequence[int]) -> None:
        if not self._buffers:
            self._buffers = {
                layer: (_no_rows(keys), _no_rows(values)) for layer, (keys, values) in prefixes.key_values.items()
            }
        first = len(self._lengths)
        paths = [prefixes.paths[prompt] for prompt in prompts]
        self._lengths += map(len, paths)
        self._reaches += reaches
        self._make_room()
        slots = pad_slots(paths, self._device)
        for layer, pair in self._buffers.items():
            for buffer, tokens in zip(pair, prefixes.key_values[layer], strict=True):
                buffer[first : first + len(paths), :, : slots.shape[1]] = gather(tokens, slots)

    def remove(self, leaving: set[int]) -> list[int]:
        """Fill the gaps with the last rows, so that the rest need not move. Returns each row's old index."""
        count = len(self._lengths) - len(leaving)
        gaps = sorted(row for row in leaving if row < count)
        movers = [row for row in range(count, len(self._lengths)) if row not in leaving]
        order = list(range(count))
        for gap, mover in zip(gaps, movers, strict=True):
            order[gap] = mover
            length = self._lengths[mover]
            for pair in self._buffers.values():
                for buffer in pair:
                    buffer[gap, :, :length] = buffer[mover, :, :length]
        self._lengths = [self._lengths[row] for row in order]
        self._reaches = [self._reaches[row] for row in order]
        return order

    def advance(self) -> tuple[Tensor, Layout]:
        """The positions and the layout for a pass that adds one token to every row."""
        self._make_room()
        count, width = len(self._lengths), max(self._lengths) + 1
        rows_B = torch.arange(count, device=self._device)
        positions_B = torch.tensor(self._lengths, device=self._device)
        attend = Causal(positions_B[:, None], width)
        self._lengths = [length + 1 for length in self._lengths]

        def layout(layer: AttentionLayer, query_TAD: Tensor, key_TAD: Tensor, value_TAD: Tensor) -> Tensor:
            keys, values = self._buffers[layer.index]
            keys[rows_B, :, positions_B] = key_TAD
            values[rows_B, :, positions_B] = value_TAD
            return attend(layer, query_TAD[:, :, None], keys[:count, :, :width], values[:count, :, :width])[:, :, 0]

        return positions_B, layout

    def _make_room(self) -> None:
        count, needed = len(self._lengths), max(self._lengths) + 1
        if count <= self._shape[0] and needed <= self._shape[1]:
            return
        # Spare rows and positions make reallocation rare, and both stay within the budget.
        reach = max(self._reaches)
        rows = max(count, min(count + count // 4, self._max_tokens // reach))
        width = min(reach, needed + max(WIDTH_STEP, needed // 8))
        self._shape = (rows, width)
        for layer, (keys, values) in self._buffers.items():
            self._buffers[layer] = (_resized(keys, rows, width), _resized(values, rows, width))


def _no_rows(tokens_TAD: Tensor) -> Tensor:
    return tokens_TAD.new_zeros(0, tokens_TAD.shape[1], 0, tokens_TAD.shape[2])


def _resized(buffer: Tensor, rows: int, width: int) -> Tensor:
    # Zeros, because a masked position that held NaN would still spoil its row.
    resized = buffer.new_zeros(rows, buffer.shape[1], width, buffer.shape[3])
    kept = buffer[:rows, :, :width]
    resized[: kept.shape[0], :, : kept.shape[2]] = kept
    return resized
