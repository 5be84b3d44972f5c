"""The decode loop: finished rows leave the batch and waiting ones join, within a memory budget."""

from collections.abc import Iterator
from dataclasses import dataclass, field

from torch import Tensor

from foregone.engine.caches import Layers, RowCache
from foregone.engine.model import Model
from foregone.engine.requests import LowRank, Reply, Request
from foregone.engine.sampling import choose, draws

HEADROOM = 512
"""Slots are made this much longer than the longest row, or as much as the budget leaves, since growing copies them."""


@dataclass
class Row:
    """A request's progress. It outlives a pass, so a row pushed out for room goes on in the next."""

    index: int
    request: Request
    ids: list[int] = field(default_factory=list)
    logprobs: list[float] = field(default_factory=list)
    stopped: bool = False

    def __post_init__(self) -> None:
        self._draws = draws(self.request)

    @property
    def next_draw(self) -> float:
        return self._draws[len(self.ids)]

    @property
    def length(self) -> int:
        return len(self.request.ids) + len(self.ids)

    def done(self, context: int) -> bool:
        return self.stopped or len(self.ids) >= self.request.max_new_tokens or self.length >= context

    def reply(self) -> tuple[int, Reply]:
        return self.index, Reply(self.ids, self.stopped, self.logprobs)


class Decoder:
    def __init__(self, model: Model, adapter: LowRank | None, max_rows: int, cache_bytes: int) -> None:
        self.model, self.adapter = model, adapter
        self.max_rows, self.cache_bytes = max_rows, cache_bytes
        self.cache = RowCache()
        self.rows: list[Row] = []
        self.token_bytes = 1

    def join(self, row: Row, logits_V: Tensor, path: Layers) -> Iterator[tuple[int, Reply]]:
        """Add a prefilled row, first decoding the others until there is room for it."""
        self._extend([row], logits_V[None])
        if row.done(self.model.context):
            yield row.reply()
            return
        self.token_bytes = sum(k[:, 0].nbytes + v[:, 0].nbytes for k, v in path.values())
        while len(self.rows) >= self._shape(row.length)[0]:
            yield from self.step()
        self._fit(row.length)
        self.cache.add(path)
        self.rows.append(row)

    def step(self) -> Iterator[tuple[int, Reply]]:
        """One more token for every row."""
        while len(self.rows) > self._shape(0)[0]:
            self._remove(len(self.rows) - 1)
        self._fit(0)
        positions = list(self.cache.lengths)
        self.cache.advance()
        tokens = [row.ids[-1] for row in self.rows]
        logits_BV = self.model.logits(tokens, positions, self.cache, range(len(tokens)), adapter=self.adapter)
        self._extend(self.rows, logits_BV)
        for slot in reversed(range(len(self.rows))):
            if self.rows[slot].done(self.model.context):
                yield self._remove(slot).reply()

    def _extend(self, rows: list[Row], logits_BV: Tensor) -> None:
        tokens = choose(logits_BV, [row.request.sampling for row in rows], [row.next_draw for row in rows])
        for row, token in zip(rows, tokens, strict=True):
            if token in self.model.stop_ids:
                row.stopped = True
            else:
                row.ids.append(token)

    def _shape(self, joining: int) -> tuple[int, int]:
        """The slots and tokens per slot that the budget gives, with a row of this length joining."""
        needed = max([joining, *(row.length for row in self.rows)])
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
