"""Runs of format version 1, as release 0.1.0 wrote them. Every later release must open them. Never write them again."""

import json
import shutil
from pathlib import Path

import pytest

import foregone as api

KEPT = Path(__file__).parent / "format_1"


@pytest.mark.parametrize(("name", "frame", "count"), [("question", "rollouts", 7), ("game", "games", 24)])
def test_a_run_of_version_1_opens_whole(name, frame, count, foregone):
    shutil.copytree(KEPT / name, "run")
    assert not {"unfinished", "begun", "date"} & set(foregone("status", "--run", "run").split())
    foregone("report", "run")
    found, then = api.load("run"), json.loads((KEPT / name / "statistics.json").read_text())
    assert len(getattr(found, frame)) == count
    assert counts(found.statistics).items() >= counts(then).items()
    assert all(path.read_bytes() == (KEPT / name / path.name).read_bytes() for path in Path("run").glob("*.jsonl"))


def counts(value, place=""):
    """Every whole number in the statistics. A later release may add some, or improve an interval."""
    if isinstance(value, dict):
        return {at: n for key, part in value.items() for at, n in counts(part, f"{place}.{key}").items()}
    return {place: value} if isinstance(value, int) else {}


def test_a_later_format_is_refused(foregone):
    shutil.copytree(KEPT / "question", "run")
    manifest = Path("run/manifest.json")
    manifest.write_text(manifest.read_text().replace('"format_version": 1', '"format_version": 99'))
    with pytest.raises(SystemExit, match="has format version 99"):
        foregone("status", "--run", "run")
