"""Stage 3: the steps of the twenty-questions study, each followed by what it found."""

from collections.abc import Callable, Mapping
from typing import Any

from foregone.game.features import sae
from foregone.game.games import Games
from foregone.game.patch import patch
from foregone.game.play import play
from foregone.game.probe import probe
from foregone.game.steer import steer
from foregone.records.game_run import GameRun
from foregone.records.settings import Batched, Settings
from foregone.stages.conclusion import conclude
from foregone.stats.game import report, summary

WORK: dict[str, Callable[[Games, Any], None]] = {
    "play": play,
    "probe": probe,
    "patch": patch,
    "steer": steer,
    "sae": sae,
}


def run_steps(run: GameRun, steps: Mapping[str, Settings], hardware: Batched) -> None:
    games = Games(run, hardware)
    for step, settings in steps.items():
        WORK[step](games, settings)
        print(f"\n{report.of_step(summary.of_run(run), step)}\n")
    conclude(run)
