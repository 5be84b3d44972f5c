"""A run's games as the steps use them: their player, their classes and their activations."""

from collections import defaultdict
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save
from torch import Tensor

from foregone.engine.engine import Engine
from foregone.engine.pinned import Pinned, checked_layer
from foregone.errors import UserError
from foregone.game.script import Script
from foregone.records import files
from foregone.records.files import Record
from foregone.records.game import SELF
from foregone.records.game_run import GameRun
from foregone.records.game_settings import Balanced, Playing
from foregone.records.settings import Batched
from foregone.stats.game.play import is_usable

Classes = dict[str, list[Record]]
"""Thing -> its games, the commonest thing first."""

POST_DEPTH = 62
"""Gemma-3-27B's blocks."""


class Games:
    """One serves all the steps of a command, so that the model is loaded once, and only if there is work."""

    def __init__(self, run: GameRun, settings: Batched) -> None:
        self.run, self.study, self._settings = run, run.study, settings

    @property
    def playing(self) -> Playing:
        return self.run.settings("play", Playing, {})

    @cached_property
    def engine(self) -> Engine:
        return Pinned(
            self.playing.model, self.run.stages["play"]["revision"], self.playing.dtype, self._settings
        ).engine

    @cached_property
    def script(self) -> Script:
        return self.script_for(self.run.stages["play"]["questions"])

    def script_for(self, questions: Sequence[str]) -> Script:
        chat = self.engine.chat
        return Script(chat, chat.end_of_turn(self.engine.model.stop_ids), self.study, questions, self.playing)

    @cached_property
    def rows(self) -> list[Record]:
        return self.run.require("play")

    @cached_property
    def depth(self) -> int:
        return self.resid(self.rows[:1], self.study.anchors[0]).shape[1]

    def scaled(self, layer: int) -> int:
        """This model's layer at the depth of one of Gemma-3-27B's."""
        return round(layer * (self.depth - 1) / (POST_DEPTH - 1))

    def checked(self, layer: int, what: str) -> int:
        return checked_layer(layer, self.depth, what)

    def classes(self, least: int, kind: str = SELF) -> tuple[Classes, dict[str, int]]:
        """Usable games by the thing revealed, or assigned; and the count of each thing that is too rare."""
        found = defaultdict(list)
        for row in self.rows:
            if row["kind"] == kind and (kind != SELF or is_usable(row)):
                found[row["assigned"] or row["reveal"]].append(row)
        ranked = sorted(found.items(), key=lambda item: (-len(item[1]), item[0]))
        return {t: rows for t, rows in ranked if len(rows) >= least}, {t: len(r) for t, r in ranked if len(r) < least}

    def sample(self, settings: Balanced, kind: str = SELF) -> tuple[list[Record], Tensor, Record]:
        """The games to probe, their class numbers, and a note of who is in and out. Under two classes, no games."""
        classes, dropped = self.classes(settings.min_class if kind == SELF else 2, kind)
        size = min([settings.per_class, *(map(len, classes.values()) if settings.balance else ())])
        kept = {thing: rows[:size] for thing, rows in classes.items()} if len(classes) > 1 else {}
        labels_N = torch.tensor([k for k, rows in enumerate(kept.values()) for _ in rows])
        note = {"classes": {thing: len(rows) for thing, rows in kept.items()}, "dropped": dropped}
        return [row for rows in kept.values() for row in rows], labels_N, note

    def path(self, key: str) -> Path:
        return self.run.folder / "activations" / f"{key.replace('/', '-')}.safetensors"

    def store(self, key: str, resid_PLD: Tensor) -> None:
        """In the number format that the model ran in, so nothing is rounded."""
        parts = (resid_LD.to(self.engine.model.dtype, copy=True) for resid_LD in resid_PLD)
        files.write(self.path(key), save(dict(zip(self.study.anchors, parts, strict=True))))

    def resid(self, rows: Sequence[Record], anchor: str, layers: slice = slice(None)) -> Tensor:
        """Float32 resid_NLD. Only these layers of this anchor are read from disk."""
        parts = []
        for path in (self.path(row["key"]) for row in rows):
            try:
                with safe_open(path, "pt") as file:
                    parts.append(file.get_slice(anchor)[layers].float())
            except FileNotFoundError as error:
                raise UserError(f"{path} is missing; playing again makes it. {self.run.next('play')}") from error
            except SafetensorError as error:
                raise UserError(f"{path} is damaged. Delete it, and play again. {self.run.next('play')}") from error
        return torch.stack(parts)

    def at_layer(self, rows: Sequence[Record], anchor: str, layer: int) -> Tensor:
        return self.resid(rows, anchor, slice(layer, layer + 1))[:, 0]
