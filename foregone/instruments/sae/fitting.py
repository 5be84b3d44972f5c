"""A small top-k SAE for a model that has none, saved as a SAELens folder with each feature's top contexts."""

from collections.abc import Sequence
from pathlib import Path

import torch
from safetensors.torch import save
from torch import Tensor, nn
from torch.nn.functional import embedding_bag, normalize

from foregone.engine.engine import Engine
from foregone.engine.requests import Request
from foregone.engine.training import CHECKPOINT, fit
from foregone.instruments.sae import formats
from foregone.instruments.sae.dictionary import unexplained
from foregone.runs import files

TOP, EPOCHS, BATCH, LEARNING_RATE = 32, 6, 256, 2e-3
OUTLIER = 10
"""Tokens with this many times the median norm are attention sinks. They would be all the variance."""
HELD_OUT = 10
"""One text in so many."""
CONTEXTS, CONTEXT_TOKENS = 3, 5
NOTES = "fitted.json"


class _TopK(nn.Module):
    def __init__(self, x_ND: Tensor, width: int) -> None:
        super().__init__()
        # Features that start on rows of the data are each of use from the first step, so few die.
        start_FD = normalize(x_ND[torch.randint(len(x_ND), (width,))] + 0.5 * torch.randn(width, x_ND.shape[1]))
        self.decoder_FD, self.encoder_FD = nn.Parameter(start_FD), nn.Parameter(start_FD / 8)
        self.encoder_bias_F = nn.Parameter(torch.zeros(width))
        self.decoder_bias_D = nn.Parameter(torch.zeros(x_ND.shape[1]))

    def loss(self, x_ND: Tensor) -> Tensor:
        z_NF = (x_ND - self.decoder_bias_D) @ self.encoder_FD.T + self.encoder_bias_F
        values, features = z_NF.relu().topk(TOP)
        out_ND = embedding_bag(features, normalize(self.decoder_FD), mode="sum", per_sample_weights=values)
        return (out_ND + self.decoder_bias_D - x_ND).square().mean()


def is_fitted(folder: Path, identity: str) -> bool:
    return (folder / NOTES).exists() and files.read_json(folder / NOTES)["identity"] == identity


def fit_sae(engine: Engine, texts: Sequence[list[int]], layer: int, width: int, folder: Path, identity: str) -> None:
    """The tokens with which every text begins are left out, as are sinks."""
    first = max(1, next(at for at, tokens in enumerate(zip(*texts, strict=False)) if len(set(tokens)) > 1))
    captured = engine.capture([Request(ids, positions=range(first, len(ids))) for ids in texts], [layer])
    x_ND = torch.cat([resid[layer] for resid in captured])
    places_N2 = torch.tensor([(text, at) for text, ids in enumerate(texts) for at in range(first, len(ids))])
    usual_N = x_ND.norm(dim=1) < OUTLIER * x_ND.norm(dim=1).median()
    x_ND, places_N2 = x_ND[usual_N], places_N2[usual_N]
    held_N = places_N2[:, 0] % HELD_OUT == HELD_OUT - 1
    mean_D = x_ND[~held_N].mean(0)
    scale = (x_ND[~held_N] - mean_D).std()
    training_ND = (x_ND[~held_N] - mean_D) / scale

    torch.manual_seed(0)
    sae = _TopK(training_ND, width)
    steps = [rows for _ in range(EPOCHS) for rows in torch.randperm(len(training_ND)).split(BATCH)]
    for stale in (NOTES, CHECKPOINT):
        (folder / stale).unlink(missing_ok=True)
    fit(sae, steps, lambda rows: sae.loss(training_ND[rows]), LEARNING_RATE, folder, identity)
    (folder / CHECKPOINT).unlink(missing_ok=True)
    weights = {
        "W_enc": sae.encoder_FD.T,
        "b_enc": sae.encoder_bias_F * scale,
        "W_dec": normalize(sae.decoder_FD),
        "b_dec": sae.decoder_bias_D * scale + mean_D,
    }
    files.write(folder / formats.SAELENS, save({name: w.detach().contiguous() for name, w in weights.items()}))
    config = {"architecture": "topk", "k": TOP, "d_in": x_ND.shape[1], "d_sae": width, "apply_b_dec_to_input": True}
    config["metadata"] = {"hook_name": f"blocks.{layer}.hook_resid_post"}
    files.write(folder / "cfg.json", files.pretty(config))

    dictionary = formats.load(folder)
    code, held_ND = dictionary.encode(x_ND), x_ND[held_N]
    labels = {}
    for feature, values_N in zip(code.features_A.tolist(), code.values_NA.T, strict=True):
        values, rows = values_N.topk(min(8 * CONTEXTS, len(values_N)))
        shown = (_context(engine, texts[text], at) for text, at in places_N2[rows[values > 0]].tolist())
        labels[feature] = " | ".join(list(dict.fromkeys(shown))[:CONTEXTS])
    fvu = unexplained(held_ND, dictionary.decode(dictionary.encode(held_ND), held_ND))
    notes = {"tokens": len(training_ND), "held_out_tokens": len(held_ND), "held_out_fvu": fvu, "alive": len(labels)}
    files.write(folder / NOTES, files.pretty({"identity": identity, "fit": notes, "labels": labels}))


def _context(engine: Engine, ids: Sequence[int], at: int) -> str:
    before, token = engine.chat.decode(ids[max(0, at - CONTEXT_TOKENS) : at]), engine.chat.decode([ids[at]])
    return f"{before}[[{token}]]".replace("\n", "\\n").strip()
