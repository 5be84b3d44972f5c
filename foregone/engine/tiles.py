"""Which pages of the cache each token of a pass reads, laid out for batched matrix products.

A tile is one page with W of the tokens that read it. Its product has a line for each of their query heads.
More axes: N tiles, J pages that a token reads, S tokens of a page, G query heads to a key head.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from foregone.engine.tree import Nodes

PAGE = 32
WIDTHS = 2 ** np.arange(1, 9)
FETCH = 8
"""Fetching a page for a tile costs about as much as this many more readers."""


@dataclass(frozen=True, eq=False)
class Plan:
    window: int | None
    keys_TK: Tensor
    """The positions of the keys in each token's pages."""
    groups: list[tuple[Tensor | slice, int]]
    """The pages of tiles that have one width, and how many lines they have in all."""
    queries: Tensor
    """For each line, its (token, head)."""
    back: Tensor
    """For each line, its (token, head, page)."""
    by_token: Tensor
    """For each (token, head, page), its line. Pages that a token lacks lie in its future, so any line serves."""
    parts: Tensor
    """The same without those, and in `offsets`, where each (token, head) starts."""
    offsets: Tensor

    def by_tile(self, product: Callable[[Tensor, Tensor], Tensor], lines: Tensor, pool_PHSE: Tensor) -> Tensor:
        """Each line's product with its page."""
        found = []
        for (pages_N, _), some in zip(self.groups, lines.split([size for _, size in self.groups]), strict=True):
            pages = pool_PHSE[pages_N] if isinstance(pages_N, slice) else pool_PHSE.index_select(0, pages_N)
            found.append(product(some.unflatten(0, (pages.shape[:2].numel(), -1)), pages.flatten(0, 1)).flatten(0, 1))
        return torch.cat(found) if len(found) > 1 else found[0]


def plan(
    table_TJ: Nodes, first_T: Nodes, last_T: Nodes, window: int | None, heads: int, key_heads: int, device: torch.device
) -> Plan:
    """For tokens with these pages, at any position from `first_T` to `last_T`.

    Pages with one reader are read where they lie. The others are fetched, once for each tile.
    """
    oldest_T = np.maximum(first_T - window + 1, 0) // PAGE if window else np.zeros_like(first_T)
    counts_T = last_T // PAGE + 1 - oldest_T
    real_TJ = np.arange(counts_T.max()) < counts_T[:, None]
    token, column = np.nonzero(real_TJ)
    page = table_TJ[token, column + oldest_T[token]]
    order = np.argsort(page, kind="stable")
    token, column, page = token[order], column[order], page[order]
    _, firsts, which, readers = np.unique(page, return_index=True, return_inverse=True, return_counts=True)
    rank, sharing, head = np.arange(len(page)) - firsts[which], heads // key_heads, np.arange(heads)

    def tensor(array: Nodes) -> Tensor:
        return torch.from_numpy(array).to(device)

    line_THJ, lines = np.zeros((len(real_TJ), heads, real_TJ.shape[1]), np.int64), 0
    groups: list[tuple[Tensor | slice, int]] = []
    for alone in (True, False):
        if not (chosen := (readers == 1) == alone).any():
            continue
        width = 1 if alone else WIDTHS[(np.ceil(readers[chosen, None] / WIDTHS).sum(0) * (WIDTHS + FETCH)).argmin()]
        needed, mine = -(-readers // width) * chosen, chosen[which]
        tile = ((needed.cumsum() - needed)[which] + rank // width)[mine]
        # Reading in place also reads the pages in between, so it pays only if they are few.
        if in_place := alone and page[mine][-1] < 2 * len(tile):
            tile = page[mine]
        count = int(tile[-1]) + 1
        # A tile's lines go by key head, then reader, then query head.
        within = (head // sharing * width + rank[mine, None] % width) * sharing + head % sharing
        line_THJ[token[mine], :, column[mine]] = lines + tile[:, None] * width * heads + within
        pages_N = slice(count) if in_place else tensor(np.repeat(page[firsts], needed))
        groups.append((pages_N, count * int(width) * heads))
        lines += groups[-1][1]
    real = np.flatnonzero(real_TJ[:, None].repeat(heads, 1))
    parts, back, sizes = line_THJ.ravel()[real], np.zeros(lines, np.int64), counts_T.repeat(heads)
    back[parts] = real
    return Plan(
        window,
        tensor(oldest_T)[:, None] * PAGE + torch.arange(real_TJ.shape[1] * PAGE, device=device),
        groups,
        *map(tensor, (back // real_TJ.shape[1], back, line_THJ.ravel(), parts, sizes.cumsum() - sizes)),
    )
