"""The decode loop: finished rows leave the batch and waiting ones join, within a memory budget."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from foregone.engine.caches import Layers, RowCache
from foregone.engine.model import Model
from foregone.engine.requests import Edit, LowRank, Reply
from foregone.engine.rows import Row
from foregone.engine.sampling import choose

HEADROOM = 512
"""Slots are made this much longer than the longest row, or as much as the budget leaves, since growing copies them."""
FEED = 32
"""The most tokens of a new turn that one row feeds in one step."""


class Decoder:
    def __init__(
        self, model: Model, adapter: LowRank | None, layers: Sequence[int], max_rows: int, cache_bytes: int
    ) -> None:
        self.model, self.adapter, self.layers = model, adapter, layers
        self.max_rows, self.cache_bytes = max_rows, cache_bytes
        self.cache = RowCache()
        self.rows: list[Row] = []
        self.token_bytes = 1

    def join(self, row: Row, logits_V: Tensor, path: Layers) -> Iterator[tuple[int, Reply]]:
        """Add a prefilled row, first decoding the others until there is room for it."""
        self._extend([row], logits_V[None].clone())
        if row.done:
            yield row.reply()
            return
        self.token_bytes = sum(k[:, 0].nbytes + v[:, 0].nbytes for k, v in path.values())
        while len(self.rows) >= self._shape(len(row.sequence))[0]:
            yield from self.step()
        self._fit(len(row.sequence))
        self.cache.add(path)
        self.rows.append(row)

    def step(self) -> Iterator[tuple[int, Reply]]:
        """Feed each row what its cache lacks: its last token, or a new turn. Those that catch up say one more."""
        while len(self.rows) > self._shape(0)[0]:
            self._remove(len(self.rows) - 1)
        self._fit(0)
        tokens: list[int] = []
        positions: list[int] = []
        edits: list[Edit] = []
        captures: dict[int, tuple[Row, int]] = {}
        counts, speakers = [], {}
        for row, start in zip(self.rows, self.cache.lengths, strict=True):
            stop, shift = min(len(row.sequence), start + FEED), len(tokens) - start
            tokens += row.sequence[start:stop]
            positions += range(start, stop)
            counts.append(stop - start)
            edits += [e.at([(p + shift, v) for p, v in places]) for e in row.edits if (places := e.places(start, stop))]
            captures |= {p + shift: (row, p) for p in row.uncaptured() if p < stop}
            if row.speaking and stop == len(row.sequence):
                speakers[len(tokens) - 1] = row
        self.cache.advance(counts)
        with self.model.watching(list(captures), self.layers if captures else ()) as found:
            logits_BV = self.model.logits(tokens, positions, self.cache, list(speakers), edits, self.adapter)
        for slot, (row, position) in enumerate(captures.values()):
            row.store(position, found, slot)
        self._extend(list(speakers.values()), logits_BV)
        for slot in reversed(range(len(self.rows))):
            if self.rows[slot].done:
                yield self._remove(slot).reply()

    def _extend(self, rows: list[Row], logits_BV: Tensor) -> None:
        for row, logits_V in zip(rows, logits_BV, strict=True):
            if legal := row.legal():
                kept = logits_V[legal]
                logits_V.fill_(-torch.inf)[legal] = kept
        tokens = choose(logits_BV, [row.turn.sampling for row in rows], [row.next_draw for row in rows])
        for row, token in zip(rows, tokens, strict=True):
            row.take(token)

    def _shape(self, joining: int) -> tuple[int, int]:
        """The slots and tokens per slot that the budget gives, with a row of this length joining."""
        needed = max([joining, *(len(row.sequence) for row in self.rows)])
        budget, capacity = self.cache_bytes // self.token_bytes, self.cache.capacity
        if not needed <= capacity <= 2 * (needed + HEADROOM):
            capacity = max(needed + needed // 4 + 16, min(needed + HEADROOM, budget // self.max_rows))
        return max(1, min(self.max_rows, budget // capacity)), capacity

    def _fit(self, joining: int) -> None:
        rows, capacity = self._shape(joining)
        if capacity != self.cache.capacity or (joining and len(self.rows) == self.cache.rows):
            # Slots that nothing waits for are not allocated again.
            self.cache.resize(rows if joining else len(self.rows), capacity)

    def _remove(self, slot: int) -> Row:
        self.cache.remove(slot)
        self.rows[slot], self.rows[-1] = self.rows[-1], self.rows[slot]
        return self.rows.pop()
