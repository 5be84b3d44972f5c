"""Activation patching: overwriting residuals over a band of layers, and how much of an effect that carries."""

from collections.abc import Sequence
from itertools import pairwise
from statistics import fmean
from typing import TYPE_CHECKING

from foregone.engine.pinned import checked_layer
from foregone.engine.requests import Edit, overwrite
from foregone.errors import UserError
from foregone.stats.bootstrap import Uses, ratio

if TYPE_CHECKING:
    from torch import Tensor

Band = tuple[int, int]
"""First and last layer."""


def bands(depth: int, count: int, typed: Sequence[str]) -> list[Band]:
    """All layers, so many equal parts of them, and those typed as 15 or 10-20."""
    count = min(count, depth)
    edges = [round(depth * n / count) for n in range(count + 1)]
    chosen = [(0, depth - 1), *((first, after - 1) for first, after in pairwise(edges))]
    for text in typed:
        first, *_, last = (checked_layer(int(part), depth, "--layers") for part in text.split("-") * 2)
        if first > last:
            raise UserError(f"--layers: {text} runs backwards.")
        chosen.append((first, last))
    return list(dict.fromkeys(chosen))


def overwriting(positions: Sequence[int], first_layer: int, donor_PLD: "Tensor") -> list[Edit]:
    layers = enumerate(donor_PLD.unbind(1), first_layer)
    return [Edit(layer, positions, donor_PD, overwrite) for layer, donor_PD in layers]


class Mediation:
    """The patches' mean effect on a measure, as a share of its mean gap between their sources and their targets."""

    def __init__(self, uses: Uses, effects: Sequence[float], gaps: Sequence[float]) -> None:
        self.gap = round(fmean(gaps), 4)
        low, high = self.gap_interval = ratio(uses, gaps)
        self.effect = round(fmean(effects), 4)
        # Over a gap that may be zero, a share can be anything. One pair gives no interval at all.
        known = len(gaps) > 1 and (low > 0 or high < 0)
        self.share = round(fmean(effects) / fmean(gaps), 4) if known else None
        self.interval = ratio(uses, effects, gaps) if known else None

    def __str__(self) -> str:
        return "withheld" if self.share is None else "{:.0%} [{:.0%}, {:.0%}]".format(self.share, *self.interval or ())
