"""Opening a run of whichever kind, and finding the latest."""

from pathlib import Path

from foregone.errors import UserError
from foregone.records.files import read_json
from foregone.records.game_run import GameRun
from foregone.records.run import FORMAT_VERSION, MANIFEST, RUNS, Run

AnyRun = Run | GameRun


def open_run(folder: Path) -> AnyRun:
    if not (folder / MANIFEST).is_file():
        raise UserError(f"{folder} is not a run: it has no {MANIFEST}.")
    manifest = read_json(folder / MANIFEST)
    if (found := manifest.get("format_version")) != FORMAT_VERSION:
        raise UserError(f"{folder} has format version {found}; this release reads {FORMAT_VERSION}. Upgrade.")
    if missing := sorted({"preset", "study", "stages"} - manifest.keys()):
        raise UserError(f"{folder / MANIFEST} is damaged: it has no {missing[0]}. Restore it, or give a new --run.")
    return (GameRun if manifest.get("kind") == GameRun.KIND else Run)(folder, manifest)


def latest(preset: str | None = None, kind: str | None = None) -> AnyRun | None:
    """The run under runs/ that a stage last worked on."""
    manifests = sorted(RUNS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    runs = (open_run(path.parent) for path in manifests)
    return next((run for run in runs if preset in (None, run.manifest["preset"]) and kind in (None, run.KIND)), None)
