"""Keys and values, and attention over them.

The model always sees one row of packed tokens. Which tokens belong together is known only to the
cache, which `transformers` reaches through a registered attention function. No padding passes through the model.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import scaled_dot_product_attention

from foregone.engine.tree import Nodes, Tree
from foregone.errors import UserError

Layers = dict[int, tuple[Tensor, Tensor]]
"""Block number -> (keys, values)."""


class Cache(Protocol):
    def attend(
        self, layer: int, q_HQE: Tensor, k_HQE: Tensor, v_HQE: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        """Store the new keys and values, and return attention's output as out_QHE."""


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """The function registered with `transformers`."""
    if kwargs.get("softcap") is not None or kwargs.get("s_aux") is not None:
        raise UserError("This model caps attention scores or has attention sinks; neither is supported.")
    cache: Cache = kwargs["engine_cache"]
    layer: Any = module.layer_idx
    out_QHE = cache.attend(layer, query[0], key[0], value[0], kwargs.get("scaling"), kwargs.get("sliding_window"))
    return out_QHE[None], None


def _bias(mask: Tensor, like: Tensor) -> Tensor:
    return torch.zeros(mask.shape, dtype=like.dtype).masked_fill_(~mask, -torch.inf).to(like.device)


class TreeCache:
    """Goes through a tree a chunk of nodes at a time, keeping only the ancestors of what is still to come."""

    def __init__(self, tree: Tree) -> None:
        self.tree = tree
        self.layers: Layers = {}
        self._held: Nodes = np.empty(0, np.int64)

    def advance(self, start: int, stop: int) -> None:
        kept = np.flatnonzero(self.tree.end[self._held] > start)
        self._kept = torch.from_numpy(kept)
        self._new = np.arange(start, stop)
        self._held = np.concatenate([self._held[kept], self._new])
        self._biases: dict[int | None, Tensor] = {}

    def attend(
        self, layer: int, q_HQE: Tensor, k_HQE: Tensor, v_HQE: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        k_HKE, v_HKE = k_HQE, v_HQE
        if layer in self.layers:
            self._kept = self._kept.to(q_HQE.device)
            old_k, old_v = self.layers[layer]
            k_HKE = torch.cat([old_k[:, self._kept], k_HQE], 1)
            v_HKE = torch.cat([old_v[:, self._kept], v_HQE], 1)
        self.layers[layer] = k_HKE, v_HKE
        if window not in self._biases:
            self._biases[window] = _bias(self.tree.visible(self._new, self._held, window), q_HQE)
        out = scaled_dot_product_attention(
            q_HQE[None], k_HKE[None], v_HKE[None], self._biases[window], scale=scale, enable_gqa=True
        )
        return out[0].transpose(0, 1)

    def path(self, nodes: Nodes) -> Layers:
        """The keys and values along one path that ends in the current chunk, or leads to it."""
        at = torch.from_numpy(np.searchsorted(self._held, nodes)).to(self.layers[0][0].device)
        return {layer: (k[:, at], v[:, at]) for layer, (k, v) in self.layers.items()}


class RowCache:
    """One preallocated slot per row being decoded. Live rows are always the first ones."""

    GROUP = 4
    """Rows attend in groups, each as far as its longest, so one very long reply does not slow all."""

    def __init__(self) -> None:
        self.layers: Layers = {}
        self.lengths: list[int] = []
        self.rows = self.capacity = 0
        self._clean = 0
        """Live slots hold finite numbers this far. Room that attention never reaches is never touched."""

    def resize(self, rows: int, capacity: int) -> None:
        self.rows, self.capacity = rows, capacity
        live, longest = len(self.lengths), max(self.lengths, default=0)
        self._clean = min(self._clean, longest)
        for layer, (k_BHKE, v_BHKE) in self.layers.items():
            new_k, new_v = self.layers[layer] = self._slots(k_BHKE[0]), self._slots(v_BHKE[0])
            new_k[:live, :, :longest] = k_BHKE[:live, :, :longest]
            new_v[:live, :, :longest] = v_BHKE[:live, :, :longest]

    def _slots(self, like_HKE: Tensor) -> Tensor:
        return like_HKE.new_empty(self.rows, like_HKE.shape[0], self.capacity, like_HKE.shape[2])

    def add(self, path: Layers) -> None:
        length = path[0][0].shape[1]
        for layer, (k_HKE, v_HKE) in path.items():
            if layer not in self.layers:
                self.layers[layer] = self._slots(k_HKE), self._slots(v_HKE)
            for slots, new in zip(self.layers[layer], (k_HKE, v_HKE), strict=True):
                slots[len(self.lengths), :, :length] = new
                slots[len(self.lengths), :, length : self._clean] = 0
        self.lengths.append(length)

    def remove(self, row: int) -> None:
        """Free a slot by moving the last row into it."""
        length = self.lengths.pop()
        if row < len(self.lengths):
            self.lengths[row] = length
            for pair in self.layers.values():
                for slots in pair:
                    slots[row, :, :length] = slots[len(self.lengths), :, :length]

    def advance(self, counts: Sequence[int]) -> None:
        """Make each row longer by its count. The new tokens come packed, row after row."""
        device = self.layers[0][0].device
        before, self.lengths = self.lengths, [length + n for length, n in zip(self.lengths, counts, strict=True)]
        if max(self.lengths) > self._clean:
            start, self._clean = self._clean, min(self.capacity, max(self.lengths) + 32)
            for row, length in enumerate(before):
                for pair in self.layers.values():
                    for slots in pair:
                        slots[row, :, max(start, length) : self._clean] = 0
        counts_B = np.array(counts)
        firsts_B, rows_T = counts_B.cumsum() - counts_B, np.repeat(np.arange(len(counts)), counts_B)
        self._positions_T = np.array(before)[rows_T] + np.arange(len(rows_T)) - firsts_B[rows_T]
        # A row with fewer new tokens than its group's most repeats its last, so every query sees some key.
        size = self.GROUP if device.type == "cpu" else len(counts)
        self._groups = [
            (rows, firsts_B[rows, None] + np.minimum(np.arange(counts_B[rows].max()), counts_B[rows, None] - 1))
            for first in range(0, len(counts), size)
            for rows in [slice(first, min(first + size, len(counts)))]
        ]
        padded = np.concatenate([tokens_BQ.ravel() for _, tokens_BQ in self._groups])
        self._rows, self._at, self._padded, self._real = (
            torch.from_numpy(index).to(device)
            for index in (rows_T, self._positions_T, padded, np.unique(padded, return_index=True)[1])
        )
        self._biases: dict[int | None, list[Tensor]] = {}

    def attend(
        self, layer: int, q_HQE: Tensor, k_HQE: Tensor, v_HQE: Tensor, scale: float | None, window: int | None
    ) -> Tensor:
        k_BHKE, v_BHKE = self.layers[layer]
        k_BHKE[self._rows, :, self._at] = k_HQE.transpose(0, 1)
        v_BHKE[self._rows, :, self._at] = v_HQE.transpose(0, 1)
        heads, sharing = k_BHKE.shape[1], len(q_HQE) // k_BHKE.shape[1]
        if window not in self._biases:
            self._biases[window] = [_bias(self._visible(*group, sharing, window), q_HQE) for group in self._groups]
        queries = q_HQE.transpose(0, 1)[self._padded].split([tokens_BQ.size for _, tokens_BQ in self._groups])
        parts = []
        for (rows, tokens_BQ), q_QHE, bias in zip(self._groups, queries, self._biases[window], strict=True):
            # The query heads that share a key head stand in as its queries, so keys are never repeated.
            q_BHQE = q_QHE.view(*tokens_BQ.shape, heads, sharing, -1).transpose(1, 2).flatten(2, 3)
            k, v = k_BHKE[rows, :, : bias.shape[-1]], v_BHKE[rows, :, : bias.shape[-1]]
            out_BHQE = scaled_dot_product_attention(q_BHQE, k, v, bias, scale=scale)
            parts.append(out_BHQE.unflatten(2, (-1, sharing)).transpose(1, 2).reshape(q_QHE.shape))
        return torch.cat(parts)[self._real]

    def _visible(self, rows: slice, tokens_BQ: Nodes, sharing: int, window: int | None) -> Tensor:
        back_BQK = self._positions_T[tokens_BQ.repeat(sharing, 1), None] - np.arange(max(self.lengths[rows]))
        return torch.from_numpy((back_BQK >= 0) & (back_BQK < (window or self.capacity)))[:, None]
