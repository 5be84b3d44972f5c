"""The run directory of a game."""

from typing import ClassVar

from foregone.errors import UserError
from foregone.records.files import fingerprint
from foregone.records.game import Game, load_game
from foregone.records.run import STATISTICS, Directory, Stage
from foregone.records.runner import load_records


def _step(name: str, file: str, *beside: str) -> Stage:
    return Stage("stage3_twenty_questions.py", "game", file, name, beside)


class GameRun(Directory[Game]):
    KIND, STUDY = "game", Game
    load_study = staticmethod(load_game)
    PILOT, ODDS, GEOMETRY, LABELS = "pilot.jsonl", "odds.jsonl", "geometry.jsonl", "feature_labels.json"
    STAGES: ClassVar = {
        "play": _step("play", "games.jsonl"),
        "probe": _step("probe", "probes.jsonl"),
        "patch": _step("patch", "patches.jsonl", ODDS),
        "steer": _step("steer", "steers.jsonl", GEOMETRY),
        "sae": _step("sae", "features.jsonl", LABELS),
        "statistics": STATISTICS,
    }

    @property
    def is_begun(self) -> bool:
        return bool(self.records("play") or load_records(self.folder / self.PILOT))

    def adopt(self, study: Game) -> None:
        """Once a game is played, only the name and the truth table can change: the model saw neither."""

        def shown(game: Game) -> object:
            return list(game.things), game.model_dump(exclude={"name": True, "questions": {"__all__": {"yes"}}})

        if self.is_begun and shown(study) != shown(self.study):
            raise UserError(
                f"The games in {self.folder} were played with other things, questions or prompts. "
                "Give a new --run for the changed study."
            )
        self.study, self.manifest["study"] = study, study.model_dump()

    def _state(self, stage: str) -> str:
        return fingerprint(self._digests(["play", stage]))
