"""Attention over the cache's pages, read where they lie.

A token's keys are split into spans, so that one long row can occupy the device. The spans follow from its position
alone, so the result does not depend on the rest of the batch.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

SPANS = 8
LEAST_PAGES = 4
"""In a span."""
SMALLEST_PRODUCT = 16


def attend(
    q_THE: Tensor,
    new: tuple[Tensor, Tensor],
    pools: tuple[Tensor, Tensor],
    table_TJ: Tensor,
    positions_T: Tensor,
    scale: float,
    window: int | None,
) -> Tensor:
    """Store the new (k_THE, v_THE) in their pools, and attend. A token whose first page is negative gets zeros."""
    (count, heads, width), (_, key_heads, page, value_width) = q_THE.shape, pools[1].shape
    places, sharing = (table_TJ, positions_T, table_TJ.shape[1]), heads // key_heads
    sizes = {"PAGE": page, "E": width, "F": value_width, "BLOCK": _block(max(width, value_width))}
    parts = q_THE.new_empty(count, heads, SPANS, value_width, dtype=torch.float32)
    log_sums, out = parts.new_empty(count, heads, SPANS), q_THE.new_empty(count, heads, value_width)
    stages = 3 if sizes["BLOCK"] * q_THE.element_size() <= 512 else 1  # Pages in flight must fit shared memory.
    with torch.cuda.device_of(q_THE):
        _store[count, key_heads](*(part.contiguous() for part in new), *pools, *places, **sizes)
        _spans[count, key_heads, SPANS](
            *(q_THE.contiguous(), *pools, parts, log_sums, *places, scale, window or 2**30),
            **sizes,
            G=sharing,
            LINES=_block(sharing),
            LEAST=LEAST_PAGES,
            num_stages=stages,
        )
        _join[(count * heads,)](parts, log_sums, out, F=value_width, BLOCK=sizes["BLOCK"], SPANS=SPANS, num_warps=1)
    return out


def _block(size: int) -> int:
    return max(SMALLEST_PRODUCT, 1 << (size - 1).bit_length())


@triton.jit(do_not_specialize=["columns"])
def _store(
    k: tl.tensor,
    v: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    columns: tl.tensor,
    PAGE: tl.constexpr,
    E: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
) -> None:
    token, head, heads, e = tl.program_id(0), tl.program_id(1), tl.num_programs(1), tl.arange(0, BLOCK)
    position = tl.load(positions + token)
    page = tl.load(table + token * columns + position // PAGE)
    if page >= 0:
        source, slot = token * heads + head, (page * heads + head) * PAGE + position % PAGE
        tl.store(keys + slot * E + e, tl.load(k + source * E + e, e < E), e < E)
        tl.store(values + slot * F + e, tl.load(v + source * F + e, e < F), e < F)


@triton.jit(do_not_specialize=["columns", "window"])
def _spans(
    q: tl.tensor,
    keys: tl.tensor,
    values: tl.tensor,
    parts: tl.tensor,
    log_sums: tl.tensor,
    table: tl.tensor,
    positions: tl.tensor,
    columns: tl.tensor,
    scale: tl.tensor,
    window: tl.tensor,
    PAGE: tl.constexpr,
    E: tl.constexpr,
    F: tl.constexpr,
    BLOCK: tl.constexpr,
    G: tl.constexpr,
    LINES: tl.constexpr,
    LEAST: tl.constexpr,
) -> None:
    """The G query heads of one token and key head, over one span: their output, and the log of its weight."""
    token, head, span = tl.program_id(0), tl.program_id(1), tl.program_id(2)
    heads, spans = tl.num_programs(1), tl.num_programs(2)
    g, s, e = tl.arange(0, LINES), tl.arange(0, PAGE), tl.arange(0, BLOCK)[None, :]
    pages, position = table + token * columns, tl.load(positions + token).to(tl.int32)
    oldest, end = tl.maximum(position - window + 1, 0), position // PAGE + 1
    size = tl.maximum(tl.cdiv(end - oldest // PAGE, spans), LEAST)
    start = oldest // PAGE + span * size
    lines = ((token * heads + head) * G + g).to(tl.int64)
    most = tl.full([LINES], float("-inf"), tl.float32)
    if (start < end) & (tl.load(pages) >= 0):
        q_GE = tl.load(q + lines[:, None] * E + e, (g[:, None] < G) & (e < E), 0.0)
        total, out_GF = tl.zeros([LINES], tl.float32), tl.zeros([LINES, BLOCK], tl.float32)
        for column in range(start, tl.minimum(start + size, end)):
            slots = (tl.load(pages + column) * heads + head) * PAGE + s[:, None]
            seen = (column * PAGE + s >= oldest) & (column * PAGE + s <= position)
            k_SE = tl.load(keys + slots * E + e, seen[:, None] & (e < E), 0.0)
            v_SF = tl.load(values + slots * F + e, seen[:, None] & (e < F), 0.0)
            scores_GS = tl.dot(q_GE, tl.trans(k_SE), input_precision="ieee") * scale
            scores_GS = tl.where(seen[None, :], scores_GS, float("-inf"))
            higher = tl.maximum(most, tl.max(scores_GS, 1))
            weights_GS, fade = tl.exp(scores_GS - higher[:, None]), tl.exp(most - higher)
            total, most = total * fade + tl.sum(weights_GS, 1), higher
            out_GF = tl.dot(weights_GS.to(v_SF.dtype), v_SF, out_GF * fade[:, None], input_precision="ieee")
        tl.store(parts + (lines[:, None] * spans + span) * F + e, out_GF / total[:, None], (g[:, None] < G) & (e < F))
        most += tl.log(total)
    tl.store(log_sums + lines * spans + span, most, g < G)


@triton.jit
def _join(
    parts: tl.tensor, log_sums: tl.tensor, out: tl.tensor, F: tl.constexpr, BLOCK: tl.constexpr, SPANS: tl.constexpr
) -> None:
    line, e = tl.program_id(0).to(tl.int64), tl.arange(0, BLOCK)
    spans = line * SPANS + tl.arange(0, SPANS)
    logs = tl.load(log_sums + spans)
    empty = logs == float("-inf")  # A NaN is not empty, and reaches the logits.
    weights = tl.where(empty, 0.0, tl.exp(logs - tl.max(logs)))
    partial = tl.load(parts + spans[:, None] * F + e[None, :], ~empty[:, None] & (e[None, :] < F), 0.0)
    tl.store(out + line * F + e, tl.sum(partial * weights[:, None], 0) / tl.maximum(tl.sum(weights), 1.0), e < F)
