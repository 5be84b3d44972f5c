"""What the number format does to the results."""

from typing import Any

import torch
from torch import Tensor
from transformers import AutoModelForCausalLM

from benchmarks.rig import Rig
from foregone.engine.requests import Request


def drift(rig: Rig) -> str:
    """How far bfloat16 moves the last layer and the next token from float32's, in the engine and in plain."""
    exact = AutoModelForCausalLM.from_pretrained(rig.name, dtype=torch.float32).to(rig.device).requires_grad_(False)
    rows, last = (
        [row["primary_prompt_ids"] + row["primary_ids"] for row in rig.rollouts[::21]],
        len(exact.model.layers) - 1,
    )

    def plain(model: Any) -> Tensor:
        seen = []
        with torch.no_grad(), model.model.layers[last].register_forward_hook(lambda *call: seen.append(call[2][0, 1:])):
            for ids in rows:
                model.model(**rig.padded([ids]))
        return torch.cat(seen).float()

    def moved(resid_TD: Tensor) -> str:
        error = ((resid_TD - true_TD).norm(dim=1) / true_TD.norm(dim=1)).mean()
        same = torch.eq(*(exact.lm_head(exact.model.norm(x)).argmax(1) for x in (resid_TD, true_TD))).float().mean()
        return f"residuals move by {error:.1%} and {1 - same:.1%} of likeliest tokens change"

    true_TD, found = (
        plain(exact),
        rig.engine.capture([Request(ids, positions=range(1, len(ids))) for ids in rows], [last]),
    )
    ours = moved(torch.cat([resid[last] for resid in found]).to(rig.device))
    return f"Against float32, over {len(true_TD)} tokens: {ours}. In plain `transformers`, {moved(plain(rig.plain))}."
