"""Differences of class means, for steering, and how well they part the classes. N rows, D features."""

from collections.abc import Sequence
from itertools import combinations
from statistics import fmean

import torch
from torch import Tensor
from torch.nn.functional import normalize


def dose(push_D: Tensor, resid_ND: Tensor) -> Tensor:
    """The push at the mean norm of these residuals: a dose of 1."""
    return normalize(push_D, dim=0) * resid_ND.norm(dim=1).mean()


def random_like(vector_D: Tensor, seed: int) -> Tensor:
    """A direction drawn evenly from all, at the same norm."""
    noise_D = torch.randn(len(vector_D), generator=torch.Generator().manual_seed(seed))
    return noise_D * (vector_D.norm() / noise_D.norm())


def geometry(classes: Sequence[Tensor]) -> dict[str, float | None]:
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
