"""Play the games, capturing every anchor at every layer in the same pass."""

import math
import random
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence

from foregone.engine.hardware import environment, resolved
from foregone.engine.loading import pinned_revision
from foregone.errors import UserError
from foregone.game.games import Games
from foregone.game.script import Script, joined
from foregone.lists import in_groups
from foregone.records.files import Record, fingerprint
from foregone.records.game import KINDS, SELF, Game
from foregone.records.game_settings import Playing
from foregone.records.runner import Work, run_stage
from foregone.stats.game.play import is_usable

PILOT = "pilot"


def play(games: Games, settings: Playing) -> None:
    run, study = games.run, games.study
    settings, device = resolved(settings)
    played = Counter(row["kind"] for row in run.records("play"))
    if begun := run.is_begun:
        run.refuse_mixing("play", settings)
    before = run.stages["play"] if begun else {}
    counts = {kind: max(played[kind], settings.games if kind == SELF else settings.assigned) for kind in KINDS}
    plans = {key: plan for kind, count in counts.items() for key, plan in _plans(study, settings, kind, count)}
    revision = pinned_revision(settings.model, before.get("revision"))
    notes = environment(device, settings.batch_size)
    run.begin("play", settings, revision=revision, environment=notes, questions=before.get("questions"))
    print(f"{settings.model} on {device} in {settings.dtype}: {len(plans)} games in {run.folder}")
    if not before.get("questions"):
        run.begin("play", questions=_questions(games, settings))
    # A run refuses other settings, so a game's key is all that can tell its inputs apart.
    inputs = {key: fingerprint(key) for key in plans}
    work = _work(games, plans, lambda: games.script, capture=True)
    run_stage(run.path("play"), "Games", inputs, work, finished=lambda row: games.path(row["key"]).exists())
    run.finish("play")


def _plans(study: Game, settings: Playing, kind: str, count: int) -> Iterator[tuple[str, Record]]:
    """No two games of a kind have one order: a twin in the training fold would give a probe its answer."""
    things = list(study.things)
    if count > math.factorial(len(things)):
        raise UserError(
            f"{len(things)} things have only {math.factorial(len(things))} orders, too few for {count} games. "
            "List more things, or ask for fewer games."
        )
    among = _random(settings, "assigned").sample(things, min(settings.assigned_among, len(things)))
    rng, orders = _random(settings, kind), dict[tuple[str, ...], None]()
    while len(orders) < count:
        orders[tuple(rng.sample(things, len(things)))] = None
    for n, order in enumerate(orders):
        assigned = None if kind in (SELF, PILOT) else among[n % len(among)]
        yield f"{kind}/{n}", {"kind": kind, "assigned": assigned, "order": list(order)}


def _random(settings: Playing, purpose: str) -> random.Random:
    return random.Random(fingerprint(settings.seed, purpose))


def _work(games: Games, plans: Mapping[str, Record], script_of: Callable[[], Script], capture: bool) -> Work:
    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        script, engine = script_of(), games.engine
        layers = range(len(engine.model.blocks) if capture else 0)
        # A finished game's activations stay in memory until its call to the engine ends.
        for keys in in_groups(list(todo), 4 * engine.batch_size):
            turns = [script.turns(key, plans[key]) for key in keys]
            for i, reply in engine.generate([joined(game) for game in turns], layers=layers):
                if reply.resid_PLD is not None:
                    games.store(keys[i], reply.resid_PLD)
                yield keys[i], plans[keys[i]] | script.record(turns[i], reply)

    return work


def _questions(games: Games, settings: Playing) -> list[str]:
    study = games.study
    if settings.questions == "original":
        return study.original
    if settings.questions == "random":
        return _random(settings, "questions").sample(list(study.questions), len(study.original))
    plans = dict(_plans(study, settings, PILOT, settings.pilot))
    work = _work(games, plans, lambda: games.script_for(study.original), capture=False)
    rows = run_stage(games.run.folder / games.run.PILOT, "Pilot games", {key: fingerprint(key) for key in plans}, work)
    return separating(study, [row["reveal"] for row in rows if is_usable(row)])


def separating(study: Game, picks: Sequence[str]) -> list[str]:
    """Greedily, the question that leaves the fewest pairs of picks alike. Ties go to the one that splits the
    picks best on its own, and then the whole list."""

    def alike(things: Sequence[str], questions: list[str]) -> int:
        return sum(n * n for n in Counter(tuple(study.truth(thing, questions)) for thing in things).values())

    chosen: list[str] = []
    for _ in study.original:
        left = [name for name in study.questions if name not in chosen]
        costs = [(alike(picks, [*chosen, q]), alike(picks, [q]), alike(list(study.things), [*chosen, q])) for q in left]
        chosen.append(left[costs.index(min(costs))])
    return chosen
