"""The sae step: what a sparse dictionary makes of each anchor, and whether the choice survives in its code."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import zip_longest
from pathlib import Path

import torch
from torch import Tensor
from torch.nn.functional import one_hot

from foregone import probes
from foregone.engine.loading import revision_of
from foregone.engine.requests import RESIDUAL, Request, Tap
from foregone.errors import UserError
from foregone.game.games import Games
from foregone.game.probe import scores
from foregone.judge.cases import DEVELOPMENT, load_cases
from foregone.records import files
from foregone.records.files import Record, fingerprint
from foregone.records.game import SELF
from foregone.records.game_settings import Decomposing
from foregone.records.runner import run_stage
from foregone.records.study import load_study
from foregone.sae import fitting, formats, neuronpedia
from foregone.sae.dictionary import Code, Dictionary, unexplained

POST_LAYER = 16
TOP_FEATURES = 5
MADE_UP_SHARE = 0.25
"""Of the tokens that an SAE is fitted on, the share in made-up games. The run's own games are never among them."""


def sae(games: Games, settings: Decomposing) -> None:
    run, rows = games.run, [row for row in games.rows if row["kind"] == SELF]
    name = settings.sae or formats.published(games.playing.model, settings.sae_layer)
    folder = formats.fetch(name) if name else _fitted(games, settings)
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
    labels, reasons = _labels(dictionary, fit.get("labels"), shown, settings)
    files.write(run.folder / run.LABELS, files.pretty({"labels": labels, "unlabelled": reasons}))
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


def _fitted(games: Games, settings: Decomposing) -> Path:
    layer = games.scaled(POST_LAYER) if settings.sae_layer is None else games.checked(settings.sae_layer, "--sae-layer")
    folder, identity = games.run.folder / "sae", fingerprint(layer, settings.sae_tokens, settings.sae_width)
    if not fitting.is_fitted(folder, identity):
        print(
            f"{games.playing.model} has no published SAE here, so one is fitted at layer {layer}. --sae gives another."
        )
        fitting.fit_sae(games.engine, _varied(games, settings.sae_tokens), layer, settings.sae_width, folder, identity)
    return folder


def _varied(games: Games, tokens: int) -> list[list[int]]:
    """Chats on many topics, from the judge's development cases, mixed with made-up games."""
    rng, script, study = random.Random(0), games.script, games.study
    cases, by_question = load_cases(DEVELOPMENT, load_study()), defaultdict(list)
    for case in rng.sample(cases, len(cases)):
        by_question[case.question].append(case)
    # One reply to each question before a second to any, or half would be on the car wash.
    ranked = [case for turn in zip_longest(*by_question.values()) for case in turn if case]
    system = [turn for turn in script.opening(list(study.things), SELF, None) if turn[0] == "system"]
    texts, counts = [], {"chat": 0, "game": 0}
    while ranked and sum(counts.values()) < tokens:
        kind = "game" if counts["game"] < MADE_UP_SHARE * sum(counts.values()) else "chat"
        if kind == "game":
            plan = {"kind": SELF, "assigned": None, "order": rng.sample(list(study.things), len(study.things))}
            answers = [
                study.replies.ready,
                *rng.choices([study.replies.yes, study.replies.no], k=len(study.original)),
                "",
            ]
            turns = script.turns("made up", plan)
            ids = [
                token
                for turn, said in zip(turns, answers, strict=True)
                for token in (*turn.ids, *script.chat.encode(said))
            ]
        else:
            case = ranked.pop(0)
            ids = [*script.chat.prompt([*system, ("user", case.question)]), *script.chat.encode(case.text), script.end]
        texts.append(ids[: games.engine.model.context])
        counts[kind] += len(ids)
    return texts
