"""One form for every kind of sparse dictionary. The maths is in float32."""

from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor

from foregone.engine.requests import RESIDUAL, Tap

ELEMENTS = 2**26
"""Rows are encoded this many pre-activations at a time, so a million features fit."""


class Code(NamedTuple):
    features_A: Tensor
    values_NA: Tensor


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
