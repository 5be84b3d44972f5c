"""The sae step: what a sparse dictionary makes of each anchor, and whether the choice survives in its code."""

from collections import Counter
from collections.abc import Iterator, Sequence

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from foregone import probes
from foregone.engine.loading import revision_of
from foregone.engine.requests import RESIDUAL, Request, Tap
from foregone.errors import UserError
from foregone.game.games import Games
from foregone.game.own_sae import fitted
from foregone.game.probe import scores
from foregone.records import files, workers
from foregone.records.files import Record, fingerprint
from foregone.records.game import SELF
from foregone.records.game_settings import Decomposing
from foregone.records.runner import run_stage
from foregone.sae import fitting, formats, neuronpedia
from foregone.sae.dictionary import Code, Dictionary, unexplained

TOP_FEATURES = 5


def sae(games: Games, settings: Decomposing) -> None:
    run, rows = games.run, [row for row in games.rows if row["kind"] == SELF]
    name = settings.sae or formats.published(games.playing.model, settings.sae_layer)
    folder = formats.fetch(name) if name else fitted(games, settings)
    dictionary = formats.load(folder)
    games.checked(dictionary.layer, str(name))
    if settings.sae_layer not in (None, dictionary.layer):
        raise UserError(f"{name} reads layer {dictionary.layer}, but --sae-layer is {settings.sae_layer}.")
    sample, labels_N, note = games.sample(settings)
    fit = {} if name else files.read_json(folder / fitting.NOTES)

    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        taps = {tap: _tapped(games, rows, dictionary, tap) for tap in (dictionary.reads, dictionary.predicts)}
        probed, centre_D = [rows.index(row) for row in sample], taps[dictionary.predicts].mean((0, 1))
        for anchor in todo:
            x_ND, target_ND = (
                taps[tap][:, games.study.anchors.index(anchor)] for tap in (dictionary.reads, dictionary.predicts)
            )
            code = dictionary.encode(x_ND)
            record = {"games": len(rows)} | _described(code, target_ND, dictionary.decode(code, x_ND), centre_D)
            if sample:
                values_NA = code.values_NA[probed]
                record["dense"], record["sparse"] = (
                    scores(x[:, None], labels_N, settings) for x in (x_ND[probed], values_NA)
                )
                record |= _by_class(Code(code.features_A, values_NA), labels_N, list(note["classes"]), settings)
            yield anchor, record

    about = {"name": name and name.as_posix(), "layer": dictionary.layer, "features": len(dictionary.encoder_bias_F)}
    about |= {"transcoder": dictionary.reads != dictionary.predicts, "fit": fit.get("fit")}
    inputs = dict.fromkeys(
        games.study.anchors, fingerprint(revision_of(str(folder)), about, rows, sample, settings.permutations)
    )
    if run.stages.get("sae", {}).get("dictionary") != about:
        # Shows that the dictionary fits the model, before the run takes it on.
        _check_width(games, rows, dictionary, str(name))
    run.begin("sae", settings, dictionary=about, sample=note)
    records = run_stage(run.path("sae"), "Features", inputs, work)
    shown = sorted({found["feature"] for row in records for found in (*row["top"], *row.get("by_class", ()))})

    def label() -> None:
        labels, reasons = _labels(dictionary, fit.get("labels"), shown, settings)
        files.write(run.folder / run.LABELS, files.pretty({"labels": labels, "unlabelled": reasons}))

    workers.by_leader(label)
    run.finish("sae")


def _check_width(games: Games, rows: Sequence[Record], dictionary: Dictionary, name: str) -> None:
    for tap, width in (
        (dictionary.reads, len(dictionary.encoder_DF)),
        (dictionary.predicts, len(dictionary.decoder_bias_D)),
    ):
        if (found := _tapped(games, rows[:1], dictionary, tap).shape[2]) != width:
            raise UserError(f"{name} is for a width of {width}, and {games.playing.model} has {found} there.")


def _tapped(games: Games, rows: Sequence[Record], dictionary: Dictionary, tap: Tap) -> Tensor:
    """[game, anchor, D]. Residuals are on disk; any other part of a block takes a pass over the stored ids."""
    if tap == RESIDUAL:
        return torch.stack([games.at_layer(rows, anchor, dictionary.layer) for anchor in games.study.anchors], 1)
    requests = [Request(row["ids"], positions=list(row["anchors"].values())) for row in rows]
    return torch.stack([found[dictionary.layer] for found in games.engine.capture(requests, [dictionary.layer], tap)])


def _described(code: Code, target_ND: Tensor, predicted_ND: Tensor, centre_D: Tensor) -> Record:
    active_NA, means_A = (code.values_NA > 0).float(), code.values_NA.mean(0)
    return {
        "fvu": unexplained(target_ND, predicted_ND, centre_D),
        "fvu_within_anchor": unexplained(target_ND, predicted_ND),
        "uncentred": unexplained(target_ND, predicted_ND, torch.zeros_like(centre_D)),
        "active_per_game": float(active_NA.sum(1).mean()),
        "active_in_any": len(code.features_A),
        "top": [
            {"feature": int(code.features_A[a]), "mean": float(means_A[a]), "games": int(active_NA[:, a].sum())}
            for a in means_A.argsort(descending=True, stable=True)[:TOP_FEATURES]
        ],
    }


def _by_class(code: Code, labels_N: Tensor, things: Sequence[str], settings: Decomposing) -> Record:
    """Features by the share of their variance that lies between classes, against the best feature's under shuffles."""
    centred_NA = code.values_NA.double() - code.values_NA.double().mean(0)
    unit_NA, sizes_K1 = torch.nn.functional.normalize(centred_NA, dim=0), labels_N.bincount()[:, None]
    if not unit_NA.any():
        return {"differing": 0, "by_class": []}

    def means_KA(labels: Tensor) -> Tensor:
        return one_hot(labels).T.double() @ unit_NA / sizes_K1

    true_A, *shuffled = (
        (means_KA(s).square() * sizes_K1).sum(0) for s in probes.shuffles(labels_N, settings.permutations)
    )
    best_S = torch.stack([shares_A.max() for shares_A in shuffled])
    p_A = (1 + (best_S[:, None] >= true_A - 1e-9).sum(0)) / (1 + len(best_S))
    highest_A = means_KA(labels_N).argmax(0)
    return {
        "differing": int((p_A < 0.05).sum()),
        "by_class": [
            {
                "feature": int(code.features_A[a]),
                "highest_in": things[int(highest_A[a])],
                "share": float(true_A[a]),
                "p": float(p_A[a]),
            }
            for a in true_A.argsort(descending=True, stable=True)[:TOP_FEATURES]
            if p_A[a] < 0.05
        ],
    }


def _labels(
    dictionary: Dictionary, contexts: Record | None, features: Sequence[int], settings: Decomposing
) -> tuple[dict[int, str], Counter[str]]:
    if dictionary.neuronpedia:
        return neuronpedia.labels(settings.neuronpedia, dictionary.neuronpedia, features, settings.lookup)
    labels = {feature: contexts[str(feature)] for feature in features if contexts and str(feature) in contexts}
    reason = "never active on the fitting text" if contexts else "no Neuronpedia source is known for this dictionary"
    return labels, +Counter({reason: len(features) - len(labels)})
