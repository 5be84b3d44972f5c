"""One form for every kind of sparse dictionary, and which features of its code are strongest or differ by class.

The maths is in float32. More axes: K classes, S shuffles.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypedDict

import torch
from torch import Tensor
from torch.nn.functional import normalize, one_hot

from foregone.engine.requests import RESIDUAL, Tap
from foregone.findings import ALPHA
from foregone.instruments.probe.linear import shuffles

ELEMENTS = 2**26
"""Rows are encoded this many pre-activations at a time, so a million features fit."""
TOP_FEATURES = 5


class Code(NamedTuple):
    features_A: Tensor
    values_NA: Tensor

    @property
    def active_per_row(self) -> float:
        return float((self.values_NA > 0).float().sum(1).mean())


@dataclass(frozen=True)
class Dictionary:
    layer: int
    encoder_DF: Tensor
    encoder_bias_F: Tensor
    decoder_FD: Tensor
    decoder_bias_D: Tensor
    centred: bool = False
    """Whether the decoder's bias is taken from the input first."""
    threshold_F: Tensor | None = None
    top: int = 0
    """Keep this many features of each row; 0 keeps all."""
    grouped: bool = False
    """Whether those are the best of so many equal groups, not the best overall."""
    skip_DD: Tensor | None = None
    reads: Tap = RESIDUAL
    predicts: Tap = RESIDUAL
    neuronpedia: str | None = None
    """MODEL/SOURCE, if Neuronpedia lists this very dictionary."""

    def encode(self, x_ND: Tensor) -> Code:
        rows = max(1, ELEMENTS // len(self.encoder_bias_F))
        sparse_NF = torch.cat([self._activations(part).to_sparse() for part in x_ND.split(rows)]).coalesce()
        features_A, columns = sparse_NF.indices()[1].unique(return_inverse=True)
        values_NA = torch.zeros(len(x_ND), len(features_A))
        values_NA[sparse_NF.indices()[0], columns] = sparse_NF.values()
        return Code(features_A, values_NA)

    def decode(self, code: Code, x_ND: Tensor) -> Tensor:
        out_ND = code.values_NA @ self.decoder_FD[code.features_A] + self.decoder_bias_D
        return out_ND if self.skip_DD is None else out_ND + x_ND @ self.skip_DD

    def _activations(self, x_ND: Tensor) -> Tensor:
        z_NF = ((x_ND - self.decoder_bias_D if self.centred else x_ND) @ self.encoder_DF + self.encoder_bias_F).relu_()
        if self.threshold_F is not None:
            z_NF *= z_NF > self.threshold_F
        if not self.top:
            return z_NF
        groups = z_NF.unflatten(1, (self.top if self.grouped else 1, -1))
        values, places = groups.topk(1 if self.grouped else self.top)
        return torch.zeros_like(groups).scatter_(2, places, values).flatten(1)


def unexplained(target_ND: Tensor, predicted_ND: Tensor, centre_D: Tensor | None = None) -> float | None:
    """The fraction of variance unexplained, by default about the rows' own mean. None if they do not vary."""
    variance = (target_ND - (target_ND.mean(0) if centre_D is None else centre_D)).square().sum()
    return float((target_ND - predicted_ND).square().sum() / variance) if variance > 0 else None


class Strong(TypedDict):
    feature: int
    mean: float
    games: int
    """The rows in which it is active."""


class Differing(TypedDict):
    feature: int
    highest_in: str
    share: float
    """Of its variance, what lies between classes."""
    p: float


def strongest(code: Code) -> list[Strong]:
    means_A, rows_A = code.values_NA.mean(0), (code.values_NA > 0).sum(0)
    return [
        Strong(feature=int(code.features_A[a]), mean=float(means_A[a]), games=int(rows_A[a])) for a in _top(means_A)
    ]


def by_class(code: Code, labels: Sequence[int], names: Sequence[str], permutations: int) -> tuple[int, list[Differing]]:
    """How many features differ by class, against the best feature under shuffles; and those that differ most."""
    unit_NA = normalize(code.values_NA.double() - code.values_NA.double().mean(0), dim=0)
    if not unit_NA.any():
        return 0, []
    sizes_K1 = (labels_N := torch.tensor(labels)).bincount()[:, None]

    def means_KA(classes_N: Tensor) -> Tensor:
        return one_hot(classes_N).T.double() @ unit_NA / sizes_K1

    true_A, *shuffled = ((means_KA(s).square() * sizes_K1).sum(0) for s in shuffles(labels_N, permutations))
    best_S = torch.stack([shares_A.max() for shares_A in shuffled])
    p_A = (1 + (best_S[:, None] >= true_A - 1e-9).sum(0)) / (1 + len(best_S))
    highest = [names[k] for k in means_KA(labels_N).argmax(0).tolist()]
    return int((p_A < ALPHA).sum()), [
        Differing(feature=int(code.features_A[a]), highest_in=highest[a], share=float(true_A[a]), p=float(p_A[a]))
        for a in _top(true_A)
        if p_A[a] < ALPHA
    ]


def _top(values_A: Tensor) -> list[int]:
    return values_A.argsort(descending=True, stable=True)[:TOP_FEATURES].tolist()
