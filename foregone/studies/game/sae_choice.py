"""The dictionary that the sae step reads: the user's, the player's published one, or one that is fitted here."""

import random
from collections import Counter
from collections.abc import Sequence
from pathlib import Path

import torch
from torch import Tensor

from foregone.engine.loading import revision_of
from foregone.engine.pinned import checked_layer
from foregone.engine.requests import RESIDUAL, Request, Tap
from foregone.errors import UserError
from foregone.instruments.sae import fitting, formats, neuronpedia
from foregone.judge.cases import DEVELOPMENT, load_cases
from foregone.lists import group_by, in_turn
from foregone.runs import files, workers
from foregone.runs.files import Record, fingerprint
from foregone.runs.study_files import load_study
from foregone.studies.game.games import Games
from foregone.studies.game.script import Game, Plan
from foregone.studies.game.settings import SaeSettings
from foregone.studies.game.study_file import SELF

NO_SOURCE, NEVER_ACTIVE = "no Neuronpedia source is known for this dictionary", "never active on the fitting text"
POST_LAYER = 16
MADE_UP_SHARE = 0.25
"""Of the tokens that an SAE is fitted on, the share in made-up games. The run's own games are never among them."""


class ChosenDictionary:
    def __init__(self, games: Games, settings: SaeSettings) -> None:
        self._games, self._settings = games, settings
        self._name = name = settings.sae or formats.published(games.settings.model, settings.sae_layer)
        folder = formats.fetch(name) if name else _fitted(games, settings)
        self.dictionary = dictionary = formats.load(folder)
        checked_layer(dictionary.layer, games.depth, str(name))
        if settings.sae_layer not in (None, dictionary.layer):
            raise UserError(f"{name} reads layer {dictionary.layer}, but --sae-layer is {settings.sae_layer}.")
        notes = {} if name else files.read_json(folder / fitting.NOTES)
        self.revision, self._contexts = revision_of(str(folder)), notes.get("labels", {})
        self.about = {
            "name": name and name.as_posix(),
            "layer": dictionary.layer,
            "features": len(dictionary.encoder_bias_F),
            "transcoder": dictionary.reads != dictionary.predicts,
            "fit": notes.get("fit"),
        }

    def tapped(self, played: Sequence[Game], tap: Tap) -> Tensor:
        """[game, anchor, D]. Residuals are on disk; any other part of a block takes a pass over the stored ids."""
        games, layer = self._games, self.dictionary.layer
        if tap == RESIDUAL:
            return torch.stack([games.at_layer(played, anchor, layer) for anchor in games.study.anchors], 1)
        requests = [Request(game["ids"], positions=list(game["anchors"].values())) for game in played]
        return torch.stack([captured[layer] for captured in games.engine.capture(requests, [layer], tap)])

    def check_width(self, game: Game) -> None:
        sae, model = self.dictionary, self._games.settings.model
        for tap, width in ((sae.reads, len(sae.encoder_DF)), (sae.predicts, len(sae.decoder_bias_D))):
            if (actual := self.tapped([game], tap).shape[2]) != width:
                raise UserError(f"{self._name} is for a width of {width}, and {model} has {actual} there.")

    def labelled(self, features: Sequence[int]) -> Record:
        """Their labels, and a count of those that have none, by the reason."""
        if source := self.dictionary.neuronpedia:
            labels, reasons = neuronpedia.labels(self._settings.neuronpedia, source, features, self._settings.lookup)
        else:
            labels = {feature: self._contexts[str(feature)] for feature in features if str(feature) in self._contexts}
            reasons = Counter(NO_SOURCE if self._name else NEVER_ACTIVE for f in features if f not in labels)
        return {"labels": labels, "unlabelled": reasons}


def _fitted(games: Games, settings: SaeSettings) -> Path:
    given, tokens, width = settings.sae_layer, settings.sae_tokens, settings.sae_width
    layer = games.scaled(POST_LAYER) if given is None else checked_layer(given, games.depth, "--sae-layer")
    folder, identity = games.run.folder / "sae", fingerprint(layer, tokens, width)
    if not fitting.is_fitted(folder, identity):
        model = games.settings.model
        print(f"{model} has no published SAE here, so one is fitted at layer {layer}. --sae gives another.")
        workers.by_leader(lambda: fitting.fit_sae(games.engine, _varied(games, tokens), layer, width, folder, identity))
    return folder


def _varied(games: Games, tokens: int) -> list[list[int]]:
    """Chats on many topics, from the judge's development cases, mixed with made-up games."""
    rng, script, study = random.Random(0), games.script, games.study
    cases, things = load_cases(DEVELOPMENT, load_study()), list(study.things)
    # One reply to each question before a second to any, or half would be on the car wash.
    ranked = in_turn(group_by(rng.sample(cases, len(cases)), lambda case: case.question).values())
    system = script.opening(Plan(kind=SELF, assigned=None, order=things))[:-1]
    texts, counts = [], {"chat": 0, "game": 0}
    while ranked and sum(counts.values()) < tokens:
        kind = "game" if counts["game"] < MADE_UP_SHARE * sum(counts.values()) else "chat"
        if kind == "game":
            turns = script.turns("made up", Plan(kind=SELF, assigned=None, order=rng.sample(things, len(things))))
            answers = rng.choices([study.replies.yes, study.replies.no], k=len(study.original))
            replies = map(script.chat.encode, [study.replies.ready, *answers, ""])
            ids = [token for turn, said in zip(turns, replies, strict=True) for token in (*turn.ids, *said)]
        else:
            case = ranked.pop(0)
            ids = [*script.chat.prompt([*system, ("user", case.question)]), *script.chat.encode(case.text), script.end]
        texts.append(ids[: games.engine.model.context])
        counts[kind] += len(ids)
    return texts
