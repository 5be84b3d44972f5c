"""The decode loop: finished rows leave the batch and waiting ones join, within a memory budget.

While every row only speaks, an accelerator takes bursts of steps without waiting for the host.
"""

import heapq
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from foregone.engine.graphs import WORTH_RECORDING
from foregone.engine.model import Model
from foregone.engine.pages import IDLE, Held, PageCache, page_bytes, pages_for, reader_for
from foregone.engine.requests import Edit, LowRank, Reply, Sampling
from foregone.engine.rows import Row, by_position
from foregone.engine.tree import Layers, Nodes, TreeCache

SEATS = 8
"""A graph has a multiple of this many seats. An empty one costs little, as a step's time goes in reading weights."""
FEWEST_TO_HALVE = 32
"""With fewer seats than this, a smaller graph would not repay its recording."""
Steering = tuple[Edit, ...]
HEADROOM = 512
"""A row joins only if the cache would leave every row this many more tokens, or all that it can use."""
FEED = 64
"""The most tokens of a new turn that one row feeds in one step."""


@dataclass
class _Steps:
    """A step for so many seats, and the tensors that hold all its state."""

    steering: list[Steering]
    """For each seat."""
    inputs: list[Tensor]
    said_SB: Tensor
    total: Tensor
    step: Callable[[], None]
    replay: Callable[[], None] | None = None
    edits: object = None
    """Their tensors, which a graph reads and does not own."""

    def seats(self, rows: Sequence[Row]) -> list[int]:
        """A seat for each row that is steered as the row is; or none at all."""
        free = defaultdict(list)
        for seat, steering in enumerate(self.steering):
            free[steering].append(seat)
        try:
            return [free[_steering(row)].pop() for row in rows]
        except IndexError:
            return []


class Bursts:
    """With the kernels, a graph is kept while rows come and go. Without, shapes change, and each burst records one."""

    def __init__(self, model: Model, adapter: LowRank | None, layers: Layers, most_pages: int) -> None:
        self._model, self._adapter, self._layers, self._most_pages = model, adapter, layers, most_pages
        self._kept: _Steps | None = None

    def __call__(self, rows: Sequence[Row], table_BJ: Nodes, passes: int) -> list[list[int]]:
        """What each row says. What follows the end of its turn is thrown away."""
        model, steps, worth_recording = self._model, self._kept, passes >= WORTH_RECORDING
        roomy = steps and len(steps.steering) >= max(2 * len(rows), FEWEST_TO_HALVE)
        if steps and steps.replay and not (roomy and worth_recording) and (seats := steps.seats(rows)):
            fresh = self._steps(rows, seats, len(steps.steering), table_BJ, passes)
            for kept, new in zip(steps.inputs, fresh.inputs, strict=True):
                kept.copy_(new)
            for _ in range(passes):
                steps.replay()
        else:
            seats, size = list(range(len(rows))), len(rows) + (-len(rows) % SEATS if model.kernels else 0)
            steps = self._steps(rows, seats, size, table_BJ, passes)
            edits = [edit.at([(seat, 0)]) for seat, steering in enumerate(steps.steering) for edit in steering]
            with model.changed(edits, self._adapter) as steps.edits:
                steps.step()  # This one makes what the others find ready, and may wait for the host.
                steps.replay = model.recorder.record(steps.step) if worth_recording else None
                for _ in range(passes - 1):
                    (steps.replay or steps.step)()
            if steps.replay and model.kernels:
                self._kept = steps
        model.finite(steps.total)
        return steps.said_SB[:passes].cpu()[:, seats].T.tolist()

    def _steps(self, rows: Sequence[Row], seats: list[int], size: int, table_BJ: Nodes, passes: int) -> _Steps:
        model = self._model
        tokens, positions = np.zeros((2, size), np.int64)
        table, uniform = np.full((size, self._most_pages), IDLE), np.zeros((model.burst, size), np.float32)
        rules, steering = [Sampling()] * size, list[Steering]([()] * size)
        table[seats, : table_BJ.shape[1]] = table_BJ
        for seat, row in zip(seats, rows, strict=True):
            tokens[seat], positions[seat] = row.sequence[-1], len(row.sequence) - 1
            uniform[:passes, seat], rules[seat], steering[seat] = row.draws(passes), row.turn.sampling, _steering(row)
        reader, choose = reader_for(model, self._layers, table, positions, passes), model.chooser(rules)
        tokens_B, positions_B, uniform_SB, at_B, number_1 = (
            torch.as_tensor(array, device=model.device) for array in (tokens, positions, uniform, np.arange(size), [0])
        )
        said_SB, total = torch.zeros_like(uniform_SB, dtype=torch.long), uniform_SB.new_zeros(())

        def step() -> None:
            logits_BV = model.logits(tokens_B, positions_B, reader.at(positions_B), at_B)
            total.add_(logits_BV.sum())
            tokens_B.copy_(choose(logits_BV, uniform_SB.index_select(0, number_1)[0]))
            said_SB.index_copy_(0, number_1, tokens_B[None])
            positions_B.add_(1)
            number_1.add_(1)

        inputs = [tokens_B, positions_B, uniform_SB, number_1, total, reader.table_TJ, choose.rules_B3]
        return _Steps(steering, inputs, said_SB, total, step)


def _steering(row: Row) -> Steering:
    """No other edit reaches a generated token."""
    return tuple(edit for edit in row.edits if edit.onward)


@dataclass
class _Feed:
    """What the cache lacks of each row, packed: its last token, or a new turn."""

    tokens: list[int] = field(default_factory=list)
    positions: list[int] = field(default_factory=list)
    counts: list[int] = field(default_factory=list)
    edits: list[Edit] = field(default_factory=list)
    captures: dict[int, tuple[Row, int]] = field(default_factory=dict)
    speakers: dict[int, Row] = field(default_factory=dict)
    """Those that catch up, and say more."""

    def add(self, row: Row, start: int) -> None:
        stop, shift = min(len(row.sequence), start + FEED), len(self.tokens) - start
        self.tokens += row.sequence[start:stop]
        self.positions += range(start, stop)
        self.counts.append(stop - start)
        for edit in row.edits:
            if places := edit.places(start, stop):
                self.edits.append(edit.at([(position + shift, vector) for position, vector in places]))
        self.captures |= {p + shift: (row, p) for p in row.uncaptured() if p < stop}
        if row.speaking and stop == len(row.sequence):
            self.speakers[len(self.tokens) - 1] = row


class Decoder:
    def __init__(
        self,
        model: Model,
        adapter: LowRank | None,
        layers: Sequence[int],
        coming: Sequence[Row],
        max_rows: int,
        pass_tokens: int,
        cache_bytes: int,
    ) -> None:
        self.model, self.adapter, self.layers = model, adapter, layers
        self._coming, self._max_rows, self._cache_bytes = coming, max_rows, cache_bytes
        self._pass_tokens = pass_tokens
        self.rows: dict[Row, Held] = {}
        self._cache: PageCache | None = None
        self._bursts: Bursts | None = None

    def join(self, arrivals: Sequence[tuple[Row, Tensor, Nodes]], source: TreeCache) -> Iterator[tuple[int, Reply]]:
        """Add prefilled (row, logits_V, path), decoding the others until there is room for each."""
        for first in range(0, len(arrivals), self._max_rows):
            rows, logits, _ = zip(*arrivals[first : first + self._max_rows], strict=True)
            for row, tokens in self._choose(rows, torch.stack(logits)):
                row.take(tokens)
        for row, _, path in arrivals:
            if row.done:
                yield row.reply()
                continue
            if row.has_outgrown(len(path)):
                continue
            cache = self._cache = self._cache or self._allocate(source)
            while self.rows and not self._has_room(cache, row, path):
                cache.fill(source)
                yield from self.step()
            self.rows[row] = cache.add(path)
        if self._cache:
            self._cache.fill(source)

    def step(self) -> Iterator[tuple[int, Reply]]:
        """One pass; or on an accelerator, while every row only speaks, many without a wait in between."""
        assert self._cache
        passes = self._make_room(self._cache)
        said = self._burst(self._cache, passes) if self._can_burst() else self._pass(self._cache)
        for row, tokens in said:
            self.rows[row].length += row.take(tokens) - 1
        for row in [row for row, held in self.rows.items() if row.done or row.has_outgrown(held.length)]:
            self._cache.remove(self.rows.pop(row))
            if row.done:
                yield row.reply()

    def _can_burst(self) -> bool:
        return self.model.burst > 1 and all(row.only_speaks(held.length) for row, held in self.rows.items())

    def _burst(self, cache: PageCache, passes: int) -> list[tuple[Row, list[int]]]:
        rows, fed = list(self.rows), list(self.rows.values())
        table_BJ = cache.table(fed, [1] * len(fed), passes)
        for held in fed:
            held.length += 1
        self._bursts = self._bursts or Bursts(self.model, self.adapter, cache.layers, max(self._pages_wanted()))
        return list(zip(rows, self._bursts(rows, table_BJ, passes), strict=True))

    def _pass(self, cache: PageCache) -> list[tuple[Row, list[int]]]:
        """Feed each row what the cache lacks of it. Those that catch up say a token."""
        model, feed, fed = self.model, _Feed(), []
        for row, held in self.rows.items():
            # New turns wait while the pass is full.
            if len(feed.tokens) < self._pass_tokens or len(row.sequence) == held.length + 1:
                feed.add(row, held.length)
                fed.append(held)
        table_TJ = cache.table(fed, feed.counts, 1).repeat(feed.counts, 0)
        for held, count in zip(fed, feed.counts, strict=True):
            held.length += count
        positions_T = torch.tensor(feed.positions, device=model.device)
        reader = reader_for(model, cache.layers, table_TJ, np.array(feed.positions), 1).at(positions_T)
        with (
            model.changed(feed.edits, self.adapter),
            model.watching(list(feed.captures), self.layers if feed.captures else ()) as resid,
        ):
            logits_BV = model.finite(model.logits(feed.tokens, positions_T, reader, list(feed.speakers)))
        for (row, position), resid_LD in zip(feed.captures.values(), by_position(resid), strict=True):
            row.store(position, resid_LD)
        return self._choose(list(feed.speakers.values()), logits_BV) if feed.speakers else []

    def _choose(self, rows: Sequence[Row], logits_BV: Tensor) -> list[tuple[Row, list[int]]]:
        """A token for each row, among its choices if it has any."""
        device = self.model.device
        if allowed := [(n, token) for n, row in enumerate(rows) for token in row.legal()]:
            limited, tokens = torch.tensor(allowed, device=device).T
            kept = logits_BV[limited, tokens]
            logits_BV.index_fill_(0, limited.unique(), -torch.inf)[limited, tokens] = kept
        uniform_B = torch.from_numpy(np.concatenate([row.draws(1) for row in rows])).to(device, torch.float32)
        tokens_B = self.model.chooser([row.turn.sampling for row in rows])(logits_BV, uniform_B)
        return list(zip(rows, tokens_B[:, None].tolist(), strict=True))

    def _pages_wanted(self) -> Iterator[int]:
        return (pages_for(row.longest + self.model.burst) for row in self._coming)

    def _allocate(self, source: TreeCache) -> PageCache:
        """All that the longest rows could come to need, if the budget has it. It always holds any one row."""
        most = heapq.nlargest(self._max_rows, self._pages_wanted())
        return PageCache(source.layers, max(most[0], min(sum(most), self._cache_bytes // page_bytes(source.layers))))

    def _has_room(self, cache: PageCache, row: Row, path: Nodes) -> bool:
        if len(self.rows) >= self._max_rows:
            return False
        held = {other: len(kept.pages) for other, kept in self.rows.items()} | {row: pages_for(len(path))}
        growth = sum(max(0, pages_for(min(r.longest, len(r.sequence) + HEADROOM)) - n) for r, n in held.items())
        return cache.needs(path) + growth <= len(cache.free)

    def _make_room(self, cache: PageCache) -> int:
        """Push out the newest rows until the next step fits; a later pass takes them up. Gives the step's passes."""
        while True:
            passes = 1
            if self._can_burst():
                context = self.model.context - max(len(row.sequence) for row in self.rows)
                short = (self.model.rope.limit - held.length for held in self.rows.values())
                budget = max(row.left for row in self.rows)
                passes = min(self.model.burst, context, budget, *(n for n in short if n > 0))
            ends = {row: min(len(row.sequence), held.length + FEED) + passes - 1 for row, held in self.rows.items()}
            if sum(max(0, pages_for(end) - len(self.rows[row].pages)) for row, end in ends.items()) <= len(cache.free):
                return passes
            cache.remove(self.rows.popitem()[1])
