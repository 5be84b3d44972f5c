"""What would give a wrong result with no notice is refused, or kept apart."""

import csv
import hashlib
import json
import os
import shutil
import time
from pathlib import Path

import pytest

import tiny
import tiny_studies
from foregone.cli import main
from foregone.engine import training
from foregone.engine.loading import revision_of
from foregone.runs import revisions

KEPT = tiny.ROOT / "tests" / "format_1"
CHANGED = "have changed since this run began"


def edit_unsampled_byte(folder):
    """In place, with the size and the time of writing as they were."""
    path, sampled = Path(folder, "model.safetensors"), revisions.sampled_revision(Path(folder))
    before = path.stat()
    with path.open("r+b") as file:
        file.seek(2**16)
        byte = file.read(1)[0]
        file.seek(2**16)
        file.write(bytes([byte ^ 1]))
    os.utime(path, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert revisions.sampled_revision(Path(folder)) == sampled


@pytest.fixture
def wide():
    """Over 16 MiB, so that samples do not cover it."""
    return tiny.save_model("qwen3", "wide", intermediate_size=32_000)


def test_an_edit_to_one_weight_is_refused(sample, wide):
    sample("--model", wide, "--n", 1)
    edit_unsampled_byte(wide)
    with pytest.raises(SystemExit, match=CHANGED):
        sample("--model", wide, "--n", 2)


def test_a_run_with_a_sampled_revision_resumes_and_is_then_held_to_the_whole_hash(sample, foregone, wide):
    first, path = sample("--model", wide, "--n", 1), Path("run/manifest.json")
    old = path.read_text().replace(revision_of(wide), revisions.sampled_revision(Path(wide)))
    path.write_text(old)
    assert all(row in sample("--model", wide, "--n", 2) for row in first)
    assert json.loads(path.read_text())["stages"]["rollouts"]["revision"] == revision_of(wide)
    edit_unsampled_byte(wide)
    with pytest.raises(SystemExit, match=CHANGED):
        sample("--model", wide, "--n", 3)
    path.write_text(old)
    Path(wide, "generation_config.json").write_text("{}")
    with pytest.raises(SystemExit, match=CHANGED):
        sample("--model", wide, "--n", 3)
    assert path.read_text() == old


@pytest.mark.parametrize(("study", "stage"), [("question", "rollouts"), ("game", "play")])
def test_a_whole_old_study_goes_on_and_keeps_what_was_sampled(study, stage, foregone, prepared):
    shutil.copytree(prepared, ".", dirs_exist_ok=True)
    shutil.copytree(KEPT / study, "run")
    path = Path("run/manifest.json")
    entry = json.loads(path.read_text())["stages"][stage]
    model = entry["settings"]["model"]
    # The bytes of a tiny model depend on the libraries that saved it.
    path.write_text(path.read_text().replace(entry["revision"], revisions.sampled_revision(Path(model))))
    assert "held to a hash" in foregone(*tiny_studies.command(study, "run"))
    assert json.loads(path.read_text())["stages"][stage]["revision"] == revision_of(model)
    kept = "raw.jsonl" if study == "question" else "games.jsonl"
    assert Path("run", kept).read_bytes() == (KEPT / study / kept).read_bytes()


def test_the_sampled_revision_is_what_old_runs_recorded():
    Path("old").mkdir()
    Path("old/model.safetensors").write_bytes(bytes(range(251)) * 70_000)
    Path("old/config.json").write_text("{}")
    assert revisions.sampled_revision(Path("old")) == "f55be4895e81f32b"


@pytest.mark.parametrize(
    ("name", "shapes"),
    [
        *((name, True) for name in ("tokenizer.model", "merges.txt", "vocab.txt", "qwen.tiktoken", "config.json")),
        *((name, True) for name in ("additional_chat_templates/tools.jinja", "shards/1.safetensors")),
        *((name, False) for name in ("README.md", "notes.txt", "checkpoint.safetensors.lock", "runs/manifest.json")),
    ],
)
def test_a_revision_covers_the_files_that_shape_a_model_and_no_others(name, shapes):
    (path := Path("model", name)).parent.mkdir(parents=True)
    Path("model/model.safetensors.index.json").write_text('{"weight_map": {"w": "shards/1.safetensors"}}')
    found = {revision_of("model")}
    for text in "ab":
        path.write_text(text)
        found.add(revision_of("model"))
    assert len(found) == (3 if shapes else 1)
    assert revision_of(str(shutil.copytree("model", "moved"))) == revision_of("model")


def test_a_file_is_hashed_once_unless_it_is_fresh_or_edited(wide, monkeypatch):
    read, file_digest = [], hashlib.file_digest
    monkeypatch.setattr(hashlib, "file_digest", lambda file, kind: read.append(file.name) or file_digest(file, kind))

    def hashed():
        read.clear()
        return revision_of(wide), len(read)

    monkeypatch.setattr(revisions, "TICK_NS", 10**12)
    revision, count = hashed()
    assert hashed() == (revision, count)
    monkeypatch.setattr(revisions, "TICK_NS", 0)
    assert [hashed(), hashed()] == [(revision, count), (revision, 0)]
    for note in Path("cache/hashes").iterdir():
        note.write_text("{")
    assert [hashed(), hashed()] == [(revision, count), (revision, 0)]
    time.sleep(0.05)
    edit_unsampled_byte(wide)
    edited, again = hashed()
    assert (edited != revision, again) == (True, 1)
    monkeypatch.setenv("FOREGONE_CACHE", f"{wide}/config.json")  # Not a folder, so nothing can be kept.
    assert hashed() == (edited, count)


@pytest.mark.parametrize("first", ["judge", "oracle"])
@pytest.mark.parametrize("second", ["judge", "oracle"])
def test_a_second_training_into_one_folder_is_refused(first, second, monkeypatch):
    def command(kind, out="out"):
        main([f"train-{kind}", "--out", out, *["--model", "any"] * (kind == "oracle")])

    def trains(kind, work):
        monkeypatch.setattr(
            f"foregone.{'instruments.' * (kind == 'oracle')}{kind}.training.train_{kind}",
            lambda settings, _: work(settings.out),
        )

    def interrupted(out):
        (out / training.CHECKPOINT).write_text("")
        trains(second, lambda _: None)
        with pytest.raises(SystemExit, match="Another process is working in"):
            command(second, str(out.resolve()))
        command(second, "other")
        raise KeyboardInterrupt

    def finishes(out):
        (out / training.WEIGHTS).write_text("")
        training.finish(out, {})

    trains(first, interrupted)
    with pytest.raises(SystemExit, match="130"):
        command(first)
    trains(first, finishes)
    command(first)
    with pytest.raises(SystemExit, match="finished adapter already"):
        command(second)
    assert sorted(path.name for path in Path("out").iterdir()) == [training.WEIGHTS, "training.json"]


def test_a_comparison_joins_questions_by_their_text_and_not_their_names(foregone, model_folder):
    opening, model = "Think it over. " * 10, model_folder("llama")

    def run(name, *questions):
        if len(questions) == 1:
            names, asked = [{}], f'question = "{questions[0]}"'
        else:
            names = [{"question_name": f"q{n}"} for n in range(1, len(questions) + 1)]
            asked = f'questions = "{tiny.write(f"{name}.jsonl", [{"question": text} for text in questions])}"'
        Path(f"{name}.toml").write_text(f'{asked}\noptions = ["walk", "drive"]')
        rows = [tiny.published("Hm. I would drive.", condition="bare", model=model, **named) for named in names]
        flags = ["--preset", "small", "--judge-model", "words", "--ungated", "--dtype", "float32", "--run", name]
        foregone("run", f"{name}.toml", "--import", tiny.write("in.jsonl", rows), *flags, "--no-resample")
        return name

    runs = [run("a", "Far?"), run("b", "Near?"), run("c", "Near?", f"{opening}Wet?", "Near?")]
    foregone("report", *runs, run("d", f"{opening}Dry?", "Near?", "Why? " * 30), "--out", "all.html")
    with Path("all_files/table_verdicts_compared_by_question.csv").open(encoding="utf-8-sig", newline="") as file:
        found = [(row["question"], "".join(name for name in "abcd" if row[name])) for row in csv.DictReader(file)]
    assert found == [
        ("Far?", "a"),
        ("q1, q2: Near?", "bcd"),
        (f"q2: {opening}Wet?", "c"),
        ("q3: Near?", "c"),
        (f"q1: {opening}Dry?", "d"),
        (f"q3: {'Why? ' * 24}…", "d"),
    ]
