"""Runs of format version 1, as release 0.1.0 wrote them. Every later release must open them. Never write them again."""

import json
import re
import shutil
from pathlib import Path

import pytest

import foregone as api
import tiny
from foregone.verdicts import FROM_TEXT

KEPT = tiny.ROOT / "tests" / "format_1"
VERDICTS = re.compile(
    r"\.timeline\.(verdicts|by_arm|share_after|methods|inconclusive_because|questions|example|rollouts\..*(point|token))"
    r"|\.timeline\.premise\.latest|\.verdicts\.positive_control\.flipped"
)
"""Release 0.1.0 drew these from the forced answer, from one lucky sample, or from a control that could not fail."""


@pytest.mark.parametrize(("name", "frame", "count"), [("question", "rollouts", 7), ("game", "games", 24)])
def test_a_run_of_version_1_opens_whole(name, frame, count, foregone):
    shutil.copytree(KEPT / name, "run")
    assert not {"unfinished", "begun", "date"} & set(foregone("status", "--run", "run").split())
    foregone("report", "run")
    found, then = api.load("run"), json.loads((KEPT / name / "statistics.json").read_text())
    assert len(getattr(found, frame)) == count
    lasting = {place: n for place, n in counts(then).items() if not VERDICTS.match(place)}
    assert counts(found.statistics).items() >= lasting.items()
    assert all(path.read_bytes() == (KEPT / name / path.name).read_bytes() for path in Path("run").glob("*.jsonl"))


def test_a_verdict_that_old_samples_cannot_support_becomes_none_beside_the_command_that_would_give_it():
    found = api.load(KEPT / "question")
    assert set(found.rollouts.verdict.dropna()) <= set(FROM_TEXT) and found.rollouts.verdict.isna().any()
    assert found.timeline.forced.notna().all()
    assert re.search(r"foregone timeline --run DIR --chosen \d --samples 64", " ".join(repr(found).split()))


@pytest.mark.parametrize(
    ("name", "commands"),
    [
        ("question", {"oracle": "timeline --run DIR", "premise": "timeline --run DIR --chosen 8"}),
        ("game", {"patch/end_ready/0-3/rollout": "game patch --run DIR"}),
    ],
)
def test_an_instrument_whose_control_the_run_lacks_names_the_command_that_adds_it(name, commands):
    found = api.load(KEPT / name).statistics
    sentences = {finding["name"]: finding["sentence"] for finding in found["findings"]}
    for finding, command in commands.items():
        assert sentences[finding].endswith(f"was not run. To supply it: foregone {command}")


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
