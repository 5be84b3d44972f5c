"""Push a target game along the difference of two classes' means, beside random pushes of the same norm."""

from collections.abc import Iterator
from functools import cache
from itertools import product

import torch
from torch import Tensor

from foregone import directions
from foregone.engine.requests import Edit
from foregone.game.games import Classes, Games
from foregone.game.trials import Pair, Trial, classes_for, pairs, run_trials
from foregone.records.files import Record, fingerprint
from foregone.records.game import LAST, READY
from foregone.records.game_settings import Steering
from foregone.records.runner import run_stage

POST_LAYERS = {READY: 15, "pre_answer_q2": 60, LAST: 57}
COMMON_LAYER = 37
"""The post's 16, 61, 58 and, at its other anchors, 38: it counts one higher."""


def steer(games: Games, settings: Steering) -> None:
    classes, dropped = classes_for(games, "steer", settings.min_class)
    groups = games.study.anchor_groups(settings.anchors)
    if any(len(group) > 1 for group in groups):
        print("Steering takes one anchor at a time, so it skips those joined by +.")
    pusher, chosen, trials = Pusher(games, classes), pairs(classes, settings.trials), []
    for (anchor,) in (group for group in groups if len(group) == 1):
        own, common = games.scaled(POST_LAYERS.get(anchor, COMMON_LAYER)), games.scaled(COMMON_LAYER)
        if settings.steer_layer is not None:
            own = common = games.checked(settings.steer_layer, "--steer-layer")
        sizes = [*((own, "alpha", a) for a in settings.alphas), *((common, "dose", d) for d in settings.doses)]
        for (layer, scale, size), span, direction in product(sizes, settings.spans, ("class", "random")):
            cell = {"anchor": anchor, "layer": layer, "scale": scale, "size": size, "span": span}
            trials += [pusher.trial(pair, cell | {"direction": direction}) for pair in chosen]
    games.run.begin("steer", settings, dropped=dropped)
    run_trials(games, "steer", "Steering", classes, trials)
    pusher.record_geometry()
    games.run.finish("steer")


class Pusher:
    def __init__(self, games: Games, classes: Classes) -> None:
        self.games, self.classes = games, classes
        self._resid = cache(
            lambda anchor, layer: {t: games.at_layer(rows, anchor, layer) for t, rows in classes.items()}
        )

    def trial(self, pair: Pair, cell: Record) -> Trial:
        def edits() -> list[Edit]:
            at = pair.target["anchors"][cell["anchor"]]
            return [Edit(cell["layer"], [at], self._push(pair, cell)[None], torch.add, cell["span"] == "onward")]

        return Trial(pair, cell, edits, regenerate=True)

    def _push(self, pair: Pair, cell: Record) -> Tensor:
        resid, thing = self._resid(cell["anchor"], cell["layer"]), pair.target["reveal"]
        others = [row is not pair.target for row in self.classes[thing]]
        push_D = resid[pair.source["reveal"]].mean(0) - resid[thing][others].mean(0)
        if cell["scale"] == "dose":
            push_D = directions.dose(push_D, torch.cat(list(resid.values())))
        if cell["direction"] == "random":
            push_D = directions.random_like(push_D, int(fingerprint(cell["anchor"], cell["layer"], pair.number), 16))
        return cell["size"] * push_D

    def record_geometry(self) -> None:
        """At every anchor and layer that the run has steered."""
        run, basis = self.games.run, fingerprint(self.classes)
        places = {f"{row['anchor']}/{row['layer']}": (row["anchor"], row["layer"]) for row in run.records("steer")}

        def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
            for key in todo:
                anchor, layer = places[key]
                found = directions.geometry(list(self._resid(anchor, layer).values()))
                yield key, {"anchor": anchor, "layer": layer} | found

        run_stage(run.folder / run.GEOMETRY, None, dict.fromkeys(places, basis), work)
