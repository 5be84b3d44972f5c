"""Opening a run as the kind of study that its manifest names, and finding the latest."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.runs.directory import FORMAT_VERSION, MANIFEST, RUNS, Directory
from foregone.runs.files import read_json
from foregone.runs.question_run import QuestionRun
from foregone.studies.game.games import GameRun
from foregone.studies.game.steps import summarise_game
from foregone.studies.question.summary import summarise_question
from foregone.summary import RunSummary

STUDIES: dict[str, tuple[type[Directory], Callable[[Any], RunSummary]]] = {
    QuestionRun.KIND: (QuestionRun, summarise_question),
    GameRun.KIND: (GameRun, summarise_game),
}
"""Kind -> its run, and how that is summarised."""


def open_run(folder: Path) -> Directory:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    if (version := manifest.get("format_version")) != FORMAT_VERSION:
        raise UserError(f"{folder} has format version {version}; this release reads {FORMAT_VERSION}. Upgrade.")
    if missing := sorted({"preset", "study", "stages"} - manifest.keys()):
        raise UserError(f"{folder / MANIFEST} is damaged: it has no {missing[0]}. Restore it, or give a new --run.")
    if (kind := manifest.get("kind", QuestionRun.KIND)) not in STUDIES:
        raise UserError(f"{folder} is a run of the kind {kind!r}, which this release does not know. Upgrade.")
    return STUDIES[kind][0](folder, manifest)


def summarise(run: Directory) -> RunSummary:
    return STUDIES[run.KIND][1](run)


def latest(preset: str | None = None, kind: str | None = None) -> Directory | None:
    """The run under runs/ that a stage last worked on."""
    manifests = sorted(RUNS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    runs = (open_run(path.parent) for path in manifests)
    return next((run for run in runs if preset in (None, run.preset) and kind in (None, run.KIND)), None)
