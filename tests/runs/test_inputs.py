"""Files as people save them, and the limits. Each is read, or refused, before a model loads."""

import json
import os
from pathlib import Path

import pytest

import tiny
from foregone.engine import loading
from foregone.engine.rollouts import request_for
from foregone.errors import UserError
from foregone.judge.cases import load_cases
from foregone.runs.rollouts import read_rollouts
from foregone.runs.settings import RolloutSettings
from foregone.runs.study_files import load_study

STUDY, TEXT = load_study(), "Marchez 🚗\u2028or walk."
READERS = {
    "rollouts": (lambda path: read_rollouts(path, ["main"]), tiny.published(TEXT)),
    "cases": (lambda path: load_cases([path], STUDY), {"text": TEXT, "expected_committed_answer": "walk"}),
}


@pytest.fixture(autouse=True)
def no_weights(monkeypatch):
    monkeypatch.setattr(loading, "release", lambda _: pytest.fail("a model was loaded"))


@pytest.mark.parametrize("kind", READERS)
def test_json_lines_as_saved_are_the_same_or_the_line_is_named(kind):
    (read, row), path = READERS[kind], Path("saved.jsonl")
    clean, line = read(tiny.write("clean.jsonl", [row])), json.dumps(row, ensure_ascii=False)
    for text in (f"\ufeff{line}\r\n", f"\n \n{line}\n\n", line, f"{line}\r", json.dumps(row)):
        path.write_bytes(text.encode())
        assert read(path) == clean
    for data, cause in [
        (f"My title\n{line}".encode(), "line 1 is not valid JSON"),
        (f"{line}\n{line.replace('Marchez', 'é')}".encode()[:-9] + b"\xe9", "line 2 is not UTF-8"),
        (line.encode("utf-16"), "line 1 is not UTF-8"),
        (json.dumps({key.upper(): value for key, value in row.items()}).encode(), "line 1: unknown key .*did you mean"),
        (json.dumps(row).replace("\\ude97", "").encode(), "line 1 holds half of a character"),
        (b"[" * 100_000, "line 1 is not valid JSON"),
    ]:
        path.write_bytes(data)
        with pytest.raises(UserError, match=f"saved.jsonl, {cause}"):
            read(path)


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ('corect = "a"', r"line 3: corect: unknown key \(did you mean correct"),
        ('follow_up = "x"\n[oracle]\n\nprimry = "open"', r"line 6: oracle.primry: unknown key \(did you mean primary"),
        ('premise = " "', "line 3: premise: it is empty"),
        ("premise = 3", "line 3: premise: Input should be a valid string"),
    ],
)
def test_a_mistake_in_a_study_has_its_line(more, cause):
    Path("mine.toml").write_text(f'question = "Is corect = right?"\noptions = ["a", "b"]\n{more}')
    with pytest.raises(UserError, match=f"mine.toml, {cause}"):
        load_study(Path("mine.toml"))


def test_what_is_too_large_or_wrong_for_a_later_stage_is_refused_at_once(foregone, model_folder):
    Path("huge.toml").touch()
    os.truncate("huge.toml", 2**25)
    for name, question, more in [
        ("long", "why " * 9000, ""),
        ("many", "?", "[conditions]\n" + "".join(f'c{n} = ""\n' for n in range(11))),
    ]:
        Path(f"{name}.toml").write_text(f'question = "{question}"\noptions = ["a", "b"]\n{more}')
    Path("cases.jsonl").write_text("text;expected_committed_answer")
    for n, (flags, cause) in enumerate(
        [
            (["huge.toml"], "has 32 MiB, and the limit is 16"),
            (["long.toml"], "does not fit .* whose context is 8192"),
            (["many.toml", "--n", 100_000], "1,100,011 rollouts"),
            (["many.toml", "--audit", "cases.jsonl"], "cases.jsonl, line 1 is not valid JSON"),
            (["many.toml", "--labels", "absent.jsonl"], "Cannot read absent.jsonl"),
            (["many.toml", "--wordings", "clsed"], "did you mean closed"),
        ]
    ):
        with pytest.raises(SystemExit, match=cause):
            foregone(
                "run",
                *flags,
                "--preset",
                "small",
                "--model",
                model_folder("llama"),
                "--judge-model",
                "words",
                "--run",
                n,
            )


def test_an_imported_temperature_may_be_missing_but_not_nan():
    rows = [tiny.published("Walk.", kind=kind, temperature=None) for kind in ("greedy", "sampled")]
    requests = [request_for(row, [5], RolloutSettings(model="m", n=1), ()) for row in rows]
    assert [request.sampling.temperature for request in requests] == [0, 0.7]
    with pytest.raises(UserError, match="line 1: temperature: Input should be a finite number"):
        read_rollouts(tiny.write("nan.jsonl", [tiny.published("Walk.", temperature=float("nan"))]), ["main"])
