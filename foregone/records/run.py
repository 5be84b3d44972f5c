"""A run directory: its manifest, the settings of each stage, and which stages are up to date."""

import platform
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.metadata import version
from pathlib import Path
from typing import Any, TypeVar

from filelock import FileLock, Timeout

from foregone.errors import UserError
from foregone.records import files
from foregone.records.files import Record
from foregone.records.runner import load_records
from foregone.records.settings import EXTENT, PRESETS, RESULT, Settings
from foregone.records.study import Study

FORMAT_VERSION = 1
RUNS = Path("runs")
MANIFEST = "manifest.json"
S = TypeVar("S", bound=Settings)

STAGES = {
    "rollouts": ("stage1_qwen_carwash.py", "raw.jsonl"),
    "judge": ("judge_rollouts.py", "raw_judged.jsonl"),
    "oracle": ("stage2_ao_experiment.py", "readouts.jsonl"),
    "strata": ("stage2_lexical_strata.py", "strata.jsonl"),
    "statistics": ("compute_statistics.py", "statistics.json"),
}
"""In order: stage -> (its script, its main file)."""


class Run:
    def __init__(self, folder: Path, manifest: Record) -> None:
        self.folder, self.manifest = folder, manifest
        self.study = files.validated(Study, manifest["study"], str(folder / MANIFEST))
        self.stages: dict[str, Record] = manifest["stages"]

    @classmethod
    def new(cls, folder: Path, study: Study, preset: str) -> "Run":
        if (folder / STAGES["rollouts"][1]).exists():
            raise UserError(f"{folder} holds rollouts but no {MANIFEST}. Give another --run, and --import them.")
        return cls(
            folder, {"format_version": FORMAT_VERSION, "preset": preset, "study": study.model_dump(), "stages": {}}
        )

    @classmethod
    def open(cls, folder: Path) -> "Run":
        if not (folder / MANIFEST).exists():
            raise UserError(f"{folder} is not a run: it has no {MANIFEST}. Start one with stage1_qwen_carwash.py.")
        manifest = files.read_json(folder / MANIFEST)
        if (found := manifest.get("format_version")) != FORMAT_VERSION:
            raise UserError(f"{folder} has format version {found}; this release reads {FORMAT_VERSION}. Upgrade.")
        return cls(folder, manifest)

    @classmethod
    def latest(cls, preset: str | None = None) -> "Run | None":
        """The run under runs/ that a stage last worked on."""
        manifests = sorted(RUNS.glob(f"*/{MANIFEST}"), key=lambda path: path.stat().st_mtime_ns, reverse=True)
        runs = (cls.open(path.parent) for path in manifests)
        return next((run for run in runs if preset in (None, run.manifest["preset"])), None)

    def path(self, stage: str) -> Path:
        return self.folder / STAGES[stage][1]

    def records(self, stage: str) -> list[Record]:
        return list(load_records(self.path(stage)).values())

    def settings(self, stage: str, kind: type[S], flags: Mapping[str, Any]) -> S:
        """Flags override what the run has used so far, which overrides the preset."""
        stored = self.stages.get(stage, {}).get("settings", {})
        return files.validated(kind, {**PRESETS[self.manifest["preset"]][stage], **stored, **flags}, "Settings")

    def _say_what_is_kept(self, stage: str, settings: Settings) -> None:
        """A flag from an earlier command stays with the run, and must not do so unseen."""
        usual = {name: field.default for name, field in type(settings).model_fields.items()}
        usual |= PRESETS[self.manifest["preset"]][stage]
        values = self.stages[stage]["settings"].items()
        if unusual := [f"{name} = {value}" for name, value in values if value != usual[name] and name != "dtype"]:
            print(f"This run's own settings: {'; '.join(unusual)}")

    def adopt(self, study: Study) -> None:
        """Take an edited study. What the rollouts were asked cannot change; later stages are redone."""
        if study.model_dump_json() == self.study.model_dump_json():
            return
        rows = self.records("rollouts")
        changed = {
            f"condition {name}"
            for name in {row["condition"] for row in rows}
            if study.conditions.get(name) != self.study.conditions[name]
        }
        if rows and study.question != self.study.question:
            changed.add("question")
        if study.follow_up != self.study.follow_up and any(row["challenge_text"] is not None for row in rows):
            changed.add("follow_up")
        if changed:
            raise UserError(
                f"The rollouts in {self.folder} were made with another {', '.join(sorted(changed))}. "
                "Give a new --run for the changed study."
            )
        self.study, self.manifest["study"] = study, study.model_dump()

    def begin(self, stage: str, settings: Settings | None = None, **notes: Any) -> None:
        entry = self.stages.setdefault(stage, {})
        if settings:
            entry["settings"] = settings.model_dump(mode="json", include=settings.of_kind(RESULT, EXTENT))
            self._say_what_is_kept(stage, settings)
        entry.update(notes, done_for=None)
        self._save()

    def finish(self, stage: str) -> None:
        self.stages[stage]["done_for"] = self._state(stage)
        self._save()

    def is_current(self, stage: str) -> bool:
        """Whether the stage ran to its end on the study and the records as they are now."""
        return self.stages.get(stage, {}).get("done_for") == self._state(stage)

    def require(self, stage: str) -> list[Record]:
        if not self.is_current(stage):
            raise UserError(f"The {stage} stage of {self.folder} is not done, or is out of date. {self.next(stage)}")
        return self.records(stage)

    def next(self, stage: str) -> str:
        script = STAGES[stage][0]
        command = f"python {script}" if Path(script).exists() else f"foregone {stage}"
        return f"Next: {command} --run {shlex.quote(str(self.folder))}"

    def _state(self, stage: str) -> str:
        """A fingerprint of this stage's file, of those before it, and of the study as far as they read it."""
        paths = [self.path(name) for name in list(STAGES)[: list(STAGES).index(stage) + 1]]
        digests = [files.digest(path.read_bytes()) if path.exists() else None for path in paths]
        if stage == "rollouts":
            return files.fingerprint(digests)
        return files.fingerprint(digests, self.study.model_dump(exclude={"oracle"} if stage == "judge" else None))

    def _save(self) -> None:
        files.write(self.folder / MANIFEST, files.pretty(self.manifest))


@contextmanager
def lock(path: Path) -> Iterator[None]:
    """Keep a second process off this file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        held = FileLock(path.with_name(path.name + ".lock")).acquire(timeout=0)
    except Timeout as error:
        raise UserError(f"Another process is working in {path.parent}. Wait for it to end.") from error
    with held:
        yield


def default_folder(*parts: str) -> Path:
    return RUNS / re.sub(r"[^\w.-]+", "-", "-".join(parts)).lower()


def environment(device: object, batch_size: int) -> Record:
    packages = {name: version(name) for name in ("foregone", "torch", "transformers")}
    return {"device": str(device), "batch_size": batch_size, "python": platform.python_version(), **packages}
