"""Differences of class means, for steering, and how well they part the classes. N rows, D features."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import TypedDict

import torch
from torch import Tensor
from torch.nn.functional import normalize

from foregone.engine.requests import Edit


@dataclass(frozen=True)
class Push:
    """A push from one class's mean towards another's."""

    towards_ND: Tensor
    away_ND: Tensor
    size: float
    """A multiple of the difference of the means; or with `dosed_by_ND`, a share of those residuals' mean norm."""
    dosed_by_ND: Tensor | None = None
    random_seed: int | None = None
    """With one, it is the baseline: as long a push, in a direction drawn evenly from all."""

    def vector(self) -> Tensor:
        push_D = self.towards_ND.mean(0) - self.away_ND.mean(0)
        if self.dosed_by_ND is not None:
            push_D = normalize(push_D, dim=0) * self.dosed_by_ND.norm(dim=1).mean()
        if self.random_seed is not None:
            noise_D = torch.randn(len(push_D), generator=torch.Generator().manual_seed(self.random_seed))
            push_D = noise_D * (push_D.norm() / noise_D.norm())
        return self.size * push_D

    def at(self, layer: int, position: int, onward: bool) -> Edit:
        return Edit(layer, [position], self.vector()[None], torch.add, onward)


class Geometry(TypedDict):
    norm: float
    gap: float
    leverage: float
    d_prime: float | None
    d_prime_cross_validated: float | None


def geometry(classes: Sequence[Tensor]) -> Geometry:
    """The mean norm, and means over every two classes. Leverage is the gap between their means over the norm.

    In sample, noise alone gives a large d'. Cross-validated, the direction comes from every other row and is
    tried on the rest, both ways round, so noise gives 0. That needs four rows in each class.
    """
    twos = list(combinations([x_ND.double() for x_ND in classes], 2))
    norm = float(torch.cat(list(classes)).norm(dim=1).mean())
    gap = fmean(float((a.mean(0) - b.mean(0)).norm()) for a, b in twos)
    halves = [
        _d_prime(a[half::2], b[half::2], a[1 - half :: 2], b[1 - half :: 2])
        for a, b in twos
        if min(len(a), len(b)) >= 4
        for half in (0, 1)
    ]
    return {
        "norm": norm,
        "gap": gap,
        "leverage": gap / norm,
        "d_prime": _mean([_d_prime(a, b, a, b) for a, b in twos]),
        "d_prime_cross_validated": _mean(halves),
    }


def _d_prime(fit_a: Tensor, fit_b: Tensor, a_ND: Tensor, b_ND: Tensor) -> float | None:
    direction_D = fit_a.mean(0) - fit_b.mean(0)
    a_N, b_N = a_ND @ direction_D, b_ND @ direction_D
    spread = ((a_N.var() + b_N.var()) / 2).sqrt()
    return float((a_N.mean() - b_N.mean()) / spread) if spread > 0 else None


def _mean(values: Sequence[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None
