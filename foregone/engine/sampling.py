"""Choosing the next token. A row's draws depend on its seed alone, never on its place in a batch."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from foregone.engine.requests import Request, Sampling

SHORTLIST = 256
"""Top-p nearly always ends within this many tokens, which spares sorting the whole vocabulary."""


def draws(request: Request) -> list[float]:
    """One uniform number per new token. A continued reply picks the stream up where it stopped."""
    stream = np.random.default_rng(request.seed).random(request.drawn + request.budget)
    return stream[request.drawn :].tolist()


def choose(logits_BV: Tensor, rules: Sequence[Sampling], uniforms: Sequence[float]) -> list[int]:
    groups = defaultdict(list)
    for row, rule in enumerate(rules):
        groups[rule].append(row)
    tokens_B = torch.empty(len(rules), dtype=torch.long, device=logits_BV.device)
    uniform_B = torch.tensor(uniforms, device=logits_BV.device).clamp(max=1 - 1e-6)  # Float32 can round to 1.
    for rule, rows in groups.items():
        if rule.temperature == 0:
            tokens_B[rows] = logits_BV[rows].argmax(-1)
        else:
            tokens_B[rows] = _sample(logits_BV[rows] / rule.temperature, rule, uniform_B[rows], SHORTLIST)
    return tokens_B.tolist()


def _sample(logits_BV: Tensor, rule: Sampling, uniform_B: Tensor, shortlist: int) -> Tensor:
    """Inverse-CDF sampling after top-k and then top-p, the order in which `transformers` filters."""
    vocabulary = logits_BV.shape[1]
    top_BK, tokens_BK = logits_BV.topk(min(rule.top_k or shortlist, vocabulary))
    probs_BK = (top_BK - (top_BK if rule.top_k else logits_BV).logsumexp(-1, keepdim=True)).exp()
    mass_BK = probs_BK.cumsum(-1)
    last_B1 = (mass_BK < rule.top_p).sum(-1, keepdim=True).clamp(max=mass_BK.shape[1] - 1)
    index_B1 = (mass_BK <= uniform_B[:, None] * mass_BK.gather(1, last_B1)).sum(-1, keepdim=True)
    tokens_B = tokens_BK.gather(1, torch.minimum(index_B1, last_B1))[:, 0]
    if not rule.top_k and shortlist < vocabulary and (wide_B := mass_BK[:, -1] < rule.top_p).any():
        tokens_B[wide_B] = _sample(logits_BV[wide_B], rule, uniform_B[wide_B], vocabulary)
    return tokens_B
