"""Twenty questions: playing, trials and the probe grid. Our side is the steps' own code, writing a real run."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import LeaveOneOut, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from torch import Tensor

from benchmarks.reading import batch_size, traced
from benchmarks.rig import Agreement, Result, Rig, Speed, both
from foregone.instruments.probe import linear as probes
from foregone.lists import in_groups
from foregone.runs.settings import BatchSettings
from foregone.studies.game.games import GameRun, Games
from foregone.studies.game.patch import patched
from foregone.studies.game.play import play
from foregone.studies.game.script import Game
from foregone.studies.game.settings import PlaySettings
from foregone.studies.game.steer import Pusher, Steer
from foregone.studies.game.study_file import SELF, load_game
from foregone.studies.game.trials import Replay, pairs, run_trials

GAMES, PAIRS, WIDTH, CELLS = 122, 8, 5376, 63


@cache
def _played(rig: Rig) -> tuple[Games, Speed]:
    games = Games(GameRun.new(rig.folder / "game", load_game(), "small"), BatchSettings())
    games.engine = rig.engine
    settings = PlaySettings(model=rig.name, games=GAMES, assigned=0, replies="limited", dtype=rig.dtype)  # type: ignore[arg-type]
    return games, rig.ours(partial(play, games, settings), lambda _: GAMES)[1]


def _regret(games: Games, game: Game, turn: int, said: int, logits_V: Tensor) -> float:
    legal = [choice[0] for choice in games.script.turn(game["key"], turn, [0]).choices]
    return float(logits_V[legal].max()) - float(logits_V[said])


def playing(rig: Rig) -> Iterator[Result]:
    """The peer reads only a reply's first token, needs no pass for Ready, and captures in its last pass alone."""
    (games, ours), read = _played(rig), []
    rows = games.of_kind(SELF)[: 2 * batch_size(rig)]

    def peer(group: Sequence[Game]) -> Tensor:
        turns = range(1, len(group[0]["spans"]))
        for turn in turns:
            chats = [game["ids"][: game["spans"][turn][0]] for game in group]
            out = rig.plain(
                **rig.padded(chats), logits_to_keep=1, use_cache=False, output_hidden_states=turn == turns[-1]
            )
            for game, chat, logits in zip(group, chats, out.logits, strict=True):
                read.append((game, turn, game["ids"][len(chat)], logits[-1]))
        places = [[at - len(chat) for at in game["anchors"].values()] for game, chat in zip(group, chats, strict=True)]
        # The last of these has been through the final norm.
        return torch.stack([torch.stack([h[n, at] for h in out.hidden_states[1:-1]], 1) for n, at in enumerate(places)])

    seen, theirs = rig.theirs(lambda: torch.cat([peer(group) for group in in_groups(rows, batch_size(rig))]))
    stored = torch.stack([games.resid(rows, anchor, slice(-1)) for anchor in games.study.anchors], 1)
    regrets = [_regret(games, *reading) for reading in read]
    agreement = both(rig.same_choices(regrets), rig.same_vectors(stored, seen))
    yield Result("Playing and capturing, in games", "a pass over the whole chat per turn", ours, theirs, 5, agreement)


def intervening(rig: Rig) -> Iterator[Result]:
    """Only the reveal is given afresh, which the peer can do in one pass. Regenerating the answers takes it five."""
    games, (model, blocks) = _played(rig)[0], traced(rig)
    classes, depth = games.classes(2)[0], len(blocks)
    pusher = Pusher(games, classes)

    def push(anchor: str, span: str) -> Steer:
        return Steer(anchor=anchor, layer=depth // 2, scale="alpha", size=3, span=span, direction="class")

    trials = [
        trial
        for pair in pairs(classes, PAIRS)
        for (anchor,) in games.study.anchor_groups(["few"])
        for trial in (
            *(patched(games, pair, [anchor], (0, last), "forced", "source") for last in (depth - 1, depth // 2)),
            *(pusher.pushed(pair, push(anchor, span)) for span in ("at", "onward")),
        )
    ]
    trials = [replace(trial, regenerate=False, scored=False) for trial in trials]
    _, ours = rig.ours(partial(run_trials, games, "patch", "Trials", classes, trials), lambda _: len(trials))
    records = {row["key"]: row for row in games.run.records("patch")}

    def peer(group: Sequence[Replay]) -> Tensor:
        chats = [trial.pair.target["ids"][: trial.pair.target["spans"][-1][0]] for trial in group]
        edits = sorted(((n, e) for n, trial in enumerate(group) for e in trial.edits()), key=lambda pair: pair[1].layer)
        with model.trace(**rig.padded(chats), logits_to_keep=1, use_cache=False):
            for n, edit in edits:
                resid, start = blocks[edit.layer].output, edit.positions[0] - len(chats[n])
                at = slice(start, None if edit.onward else start + 1 or None)
                resid[n, at] = edit.combine(resid[n, at].float(), edit.vectors_PD.to(resid.device)).to(resid.dtype)
            logits = model.output.logits.save()
        return logits[:, -1]

    sample = trials[: 2 * len(trials) // PAIRS]
    logits, theirs = rig.theirs(lambda: torch.cat(list(map(peer, in_groups(sample, batch_size(rig))))))
    said = [(trial.pair.target, records[trial.key]["texts"][0]) for trial in sample]
    regrets = [
        _regret(games, g, -1, rig.chat.encode(text)[0], row) for (g, text), row in zip(said, logits, strict=True)
    ]
    flips = sum(text != game["texts"][-1] for game, text in said)
    agreement = both(rig.same_choices(regrets), Agreement(f"{flips} of them flips", flips > 0))
    yield Result("Patching and steering, in trials", "nnsight, batched", ours, theirs, 2.5, agreement)


def probing(rig: Rig) -> Iterator[Result]:
    """A cell is an anchor's real activations at neighbouring layers, joined to Gemma-3-27B's width."""
    games = _played(rig)[0]
    reveals, common = [row["reveal"] for row in games.of_kind(SELF)], list(games.classes(2)[0])
    labels_N = torch.tensor([common.index(thing) if thing in common else len(common) - 1 for thing in reveals])
    wide = [games.resid(games.of_kind(SELF), anchor).flatten(1) for anchor in games.study.anchors]
    starts = np.linspace(0, wide[0].shape[1] - WIDTH, CELLS).astype(int)
    cells = [wide[n % len(wide)][:, start : start + WIDTH].clone() for n, start in enumerate(starts)]
    logits, ours = rig.theirs(lambda: probes.logistic(torch.stack(cells, 1), labels_N).unbind(1))

    def peer(x_ND: Tensor, **solver: Any) -> Any:
        pipeline = make_pipeline(StandardScaler(), LogisticRegression(C=1, max_iter=2000, **solver))
        return cross_val_predict(pipeline, x_ND.numpy(), labels_N.numpy(), cv=LeaveOneOut(), n_jobs=-1)

    sample = range(CELLS // 4, CELLS, CELLS // 2)
    peer(cells[0][:, :8])  # Starts its processes.
    _, theirs = rig.theirs(lambda: [peer(cells[n]) for n in sample])
    tight = np.concatenate([peer(cells[n].double(), solver="newton-cg", tol=1e-7) for n in sample])
    same = tight == torch.cat([logits[n].argmax(1) for n in sample]).numpy()
    agreement = Agreement(f"{same.sum()}/{len(same)} predictions", bool(same.mean() >= 0.99))
    yield Result("Probe grid, in cells", "scikit-learn's leave-one-out loop", ours, theirs, 30, agreement)
