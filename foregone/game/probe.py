"""Probe every anchor and layer for the thing revealed, beside the assigned games and two baselines."""

from collections.abc import Iterator, Sequence

import torch
from torch import Tensor

from foregone import probes
from foregone.game.games import Games
from foregone.records.files import Record, fingerprint
from foregone.records.game import KINDS, SELF
from foregone.records.game_settings import Balanced
from foregone.records.runner import run_stage
from foregone.stats.game.probes import LIST_ORDER, TRANSCRIPT


def probe(games: Games, settings: Balanced) -> None:
    samples = {kind: games.sample(settings, kind) for kind in KINDS}
    inputs = {
        f"{kind}/{name}": fingerprint(rows, settings.permutations)
        for kind, (rows, _, _) in samples.items()
        for name in (*games.study.anchors, *(LIST_ORDER, TRANSCRIPT) * (kind == SELF))
        if rows
    }

    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        for key in todo:
            kind, name = key.split("/")
            rows, labels_N, _ = samples[kind]
            yield key, {"kind": kind, "reads": name} | scores(_features(games, rows, name), labels_N, settings)

    games.run.begin("probe", settings, samples={kind: note for kind, (_, _, note) in samples.items()})
    run_stage(games.run.path("probe"), "Probes", inputs, work)
    games.run.finish("probe")


def scores(x_NLD: Tensor, labels_N: Tensor, settings: Balanced) -> Record:
    """Rows that each layer's probes get right, and the best layer's under each shuffle of the labels."""
    labels_SN = probes.shuffles(labels_N, settings.permutations)
    ridge_LS = torch.stack([probes.ridge_hits(x_ND, labels_SN) for x_ND in x_NLD.unbind(1)])
    return {
        "games": len(labels_N),
        "hits": (probes.logistic(x_NLD, labels_N).argmax(2) == labels_N[:, None]).sum(0).tolist(),
        "ridge_hits": ridge_LS[:, 0].tolist(),
        "shuffled_best": ridge_LS[:, 1:].amax(0).tolist(),
    }


def _features(games: Games, rows: Sequence[Record], name: str) -> Tensor:
    if name == LIST_ORDER:
        places_ND = torch.tensor([[row["order"].index(thing) for thing in games.study.things] for row in rows])
        return torch.cat([places_ND, places_ND == 0, places_ND == places_ND.max()], 1).float()[:, None]
    if name == TRANSCRIPT:
        said = [set(enumerate(row["texts"][:-1])) for row in rows]
        known = sorted(set().union(*said))
        return torch.tensor([[reply in replies for reply in known] for replies in said]).float()[:, None]
    return games.resid(rows, name)
