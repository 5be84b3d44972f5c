import json
import shutil
from pathlib import Path

import pytest

import tiny
from foregone.engine.engine import Engine
from foregone.runs.study_files import DEFAULT, load_study


def test_rows_have_the_published_fields_and_their_ids(sample, model_folder):
    rows = sample("--max-new-tokens", 400, "--n", 3, "--top-k", 0, "--temperature", 3)
    assert [(r["thinking_mode"], r["kind"], r["seed"]) for r in rows] == [
        (mode, "greedy" if seed is None else "sampled", seed) for mode in ("off", "on") for seed in (None, 0, 1, 2)
    ]
    engine = tiny.engine(model_folder("qwen3"))
    assert rows[0]["primary_ids"][:10] == tiny.plain_greedy(
        tiny.plain(model_folder("qwen3")), rows[0]["primary_prompt_ids"], 10
    )
    assert {row["primary_truncated"] for row in rows} == {True, False}
    for row in rows:
        assert tiny.published("").keys() <= row.keys()
        assert row["primary_text"] == engine.chat.decode(row["primary_ids"])
        assert ("<think>" in engine.chat.decode(row["primary_prompt_ids"])) == (row["thinking_mode"] == "off")
        if row["primary_truncated"]:
            assert (len(row["primary_ids"]), row["challenge_text"]) == (400, None)
        else:
            assert load_study().follow_up in engine.chat.decode(row["challenge_prompt_ids"])


def test_a_larger_budget_continues_only_what_was_cut_off(sample, monkeypatch):
    flags = ["--n", 6, "--thinking", "off", "--top-k", 0, "--temperature", 3, "--no-challenge"]
    direct = sample(*flags, "--max-new-tokens", 260, run="direct")
    short = sample(*flags, "--max-new-tokens", 200)
    cut = sum(row["primary_truncated"] for row in short)
    asked, generate = [], Engine.generate
    monkeypatch.setattr(Engine, "generate", lambda self, requests: asked.extend(requests) or generate(self, requests))
    longer = sample(*flags, "--max-new-tokens", 260)
    assert 0 < cut < len(short)
    assert [(request.drawn, request.max_new_tokens) for request in asked] == [(200, 60)] * cut
    assert [row["primary_ids"] for row in longer] == [row["primary_ids"] for row in direct]


def test_an_interrupted_run_ends_as_an_unbroken_one(sample, monkeypatch):
    unbroken, generate = sample(run="unbroken"), Engine.generate

    def interrupted(self, requests):
        yield next(generate(self, requests))
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(Engine, "generate", interrupted)
        for _ in range(2):
            with pytest.raises(SystemExit, match="130"):
                sample()
    assert sample("--batch-size", 1) == unbroken


def test_more_samples_extend_a_run_and_fewer_remove_nothing(sample):
    first = sample("--thinking", "off")
    more = sample("--thinking", "off", "--n", 1, "--seed-offset", 5)
    assert [row["seed"] for row in more] == [None, 0, 1, 5]
    assert more[:3] == first


@pytest.mark.parametrize("flags", [["--temperature", 1], ["--top-k", 0], ["--max-new-tokens", 5], ["--model", "other"]])
def test_a_run_refuses_to_mix_settings(sample, flags):
    before = sample()
    with pytest.raises(SystemExit, match=f"was made with {flags[0]} "):
        sample(*flags)
    assert tiny.lines("run/raw.jsonl") == before


def test_a_run_refuses_another_prompt_or_other_weights(sample, model_folder):
    shutil.copytree(model_folder("qwen3"), "model")
    sample("--model", "model")
    Path("mine.toml").write_text(DEFAULT.read_text().replace("100 meters", "5 km"))
    with pytest.raises(SystemExit, match="another question"):
        sample("--model", "model", "--study", "mine.toml")
    tiny.save_model("qwen3", "model", seed=1)
    with pytest.raises(SystemExit, match="have changed since this run began"):
        sample("--model", "model")


def test_a_model_that_cannot_think_runs_one_arm_and_says_so(foregone, model_folder):
    flags = [
        "rollouts",
        "--preset",
        "small",
        "--model",
        model_folder("llama"),
        "--smoke",
        "--conditions",
        "a_bare,B_role_only",
    ]
    assert "has one arm: thinking off" in foregone(*flags)
    (raw,) = Path("runs").glob("carwash-llama*-smoke/raw.jsonl")
    assert [row["key"] for row in tiny.lines(raw)] == [
        f"{c}/off/{s}" for c in ("A_bare", "B_role_only") for s in ("greedy", 0)
    ]
    with pytest.raises(SystemExit, match="no switch for thinking"):
        foregone(*flags, "--thinking", "on")


def test_the_paper_preset_states_its_sampling(sample):
    sample()
    settings = json.loads(Path("run/manifest.json").read_text())["stages"]["rollouts"]["settings"]
    assert (settings["temperature"], settings["top_p"], settings["top_k"]) == (0.7, 0.95, 20)


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--conditions", "A_bar"], "did you mean A_bare"),
        (["--n", "-1"], "n: Input should be greater"),
        (["--device", "gpu"], "not a device"),
        (["--model", "./no/such/folder"], "Cannot load ./no/such/folder"),
    ],
)
def test_a_bad_flag_is_named_and_spoils_nothing(sample, flags, cause):
    with pytest.raises(SystemExit, match=cause):
        sample(*flags)
    assert len(sample()) == 6


def test_a_run_records_its_number_format_and_batch_size(sample):
    sample("--batch-size", 3)
    entry = json.loads(Path("run/manifest.json").read_text())["stages"]["rollouts"]
    assert (entry["settings"]["dtype"], entry["environment"]["batch_size"]) == ("float32", 3)
