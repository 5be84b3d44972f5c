"""A run's games and trials as the page lists them, and as tidy rows."""

from collections.abc import Iterator

from foregone.records.files import Record
from foregone.records.game_run import GameRun
from foregone.stats.game.interventions import outcome_of, patch_cell, steer_cell
from foregone.stats.game.play import is_usable

FACETS = ("record", "game", "reveal", "cell", "control", "outcome")
CONTROLS = {"source": "no", "class": "no", "target": "self", "peer": "peer", "random": "random"}


class Games:
    def __init__(self, run: GameRun, found: Record) -> None:
        self.games = {game["key"]: game for game in run.records("play")}
        self.trials = {step: run.records(step) for step in ("patch", "steer") if step in found}
        self.asked = ["Ready?", *found["questions"].values(), "Reveal:"]
        self.fragile = set(found.get("patch", {}).get("fragile_games", ()))

    def items(self) -> Iterator[Record]:
        for key, game in self.games.items():
            tags = {"record": "game", "game": game["kind"], "usable": "yes" if is_usable(game) else "no"}
            before = [["List", ", ".join(game["order"])], *[["Assigned", game["assigned"]]] * bool(game["assigned"])]
            yield self._item(key, game, tags, before)
        for step, trials in self.trials.items():
            for trial in trials:
                roles = {role: self.games[trial[role]] for role in ("target", "source")}
                before = [[f"The {role}, {game['key']}", " ".join(game["texts"])] for role, game in roles.items()]
                yield self._item(trial["key"], trial, self._tags(step, trial), before)

    def _tags(self, step: str, trial: Record) -> Record:
        return {
            "record": step,
            "cell": patch_cell(trial["anchors"], trial["layers"], trial["mode"])
            if step == "patch"
            else steer_cell(trial),
            "control": CONTROLS[trial.get("donor") or trial["direction"]],
            "outcome": outcome_of(trial, self.games),
            "pair": f"{self.games[trial['source']]['reveal']} into {self.games[trial['target']]['reveal']}",
            "fragile": "yes" if trial["target"] in self.fragile else "no",
        }

    def _item(self, key: str, row: Record, tags: Record, before: list[list[str]]) -> Record:
        said = zip(self.asked[-len(row["texts"]) :], row["texts"], strict=True)
        tags |= {"reveal": row["reveal"] or "unparsed"}
        return {
            "key": key,
            "tags": tags,
            "badges": [tags[name] for name in ("reveal", "outcome") if name in tags],
            "before": before,
            "reply": [{"text": "\n".join(f"{asked}  {text}" for asked, text in said)}],
            "after": [],
        }

    def frames(self) -> dict[str, list[Record]]:
        games = [
            {name: game[name] for name in ("key", "kind", "assigned", "reveal", "gave_away")}
            | {f"answer_{n}": answer for n, answer in enumerate(game["answers"], 1)}
            | {"order": " | ".join(game["order"])}
            for game in self.games.values()
        ]
        trials = [
            self._tags(step, trial) | {name: trial.get(name) for name in ("target", "source", "reveal", "log_odds")}
            for step, rows in self.trials.items()
            for trial in rows
        ]
        return {"games": games, "trials": trials}
