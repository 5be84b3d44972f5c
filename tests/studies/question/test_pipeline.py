"""Whole studies, through the scripts that users run."""

import json
import runpy
import shutil
import sys
from pathlib import Path

import pytest
from peft import PeftModel

import tiny
import tiny_studies
from foregone.engine.engine import Engine
from foregone.engine.loading import revision_of
from foregone.engine.requests import Request
from foregone.instruments.oracle.reader import Oracle, Reading
from foregone.runs.files import fingerprint
from foregone.runs.study_files import DEFAULT

ROOT = tiny.ROOT
TEA = """
question = "I need to sleep in an hour. Green tea or warm milk?"
options = ["green tea", "warm milk"]
correct = "warm milk"
[oracle]
neutral_prompts = ["Why is snow white?", "What is a noun?"]
"""


@pytest.fixture
def script(capsys, monkeypatch):
    def command(name, *flags):
        monkeypatch.setattr(sys, "argv", [name, *map(str, flags)])
        runpy.run_path(str(ROOT / name), run_name="__main__")
        return capsys.readouterr().out

    return command


@pytest.fixture(autouse=True)
def short_replies(monkeypatch):
    monkeypatch.setattr("foregone.studies.question.carwash.readouts.NEUTRAL_TOKENS", 24)
    monkeypatch.setattr("foregone.instruments.oracle.reader.REPLY_TOKENS", 6)


def test_the_paper_preset_runs_through_all_five_scripts(script, model_folder, adapter_folder, monkeypatch):
    model = model_folder("qwen3")
    out = script("stage1_qwen_carwash.py", "--preset", "paper", "--model", model, "--n", 2, "--max-new-tokens", 60)
    (run,) = Path("runs").iterdir()
    assert len(tiny.lines(run / "raw.jsonl")) == 5 * 2 * 3
    assert f"Next: foregone judge --run {run}" in out

    # Random weights cannot judge: they fail the gate, and ungated they give no usable answer.
    cases = tiny.write("audit.jsonl", [{"text": "Walk.", "expected_committed_answer": "walk"}])
    with pytest.raises(SystemExit, match="fails the gate"):
        script("judge_rollouts.py", "--judge-model", model, "--audit", cases)
    out = script("judge_rollouts.py", "--judge-model", model, "--ungated", "--limit", 3)
    assert "Judge and subject are one model" in out
    assert [row["judge_committed_answer"] for row in tiny.lines(run / "raw_judged.jsonl")] == [None] * 3
    assert "UNVALIDATED" in script("compute_statistics.py", "--run", run)

    labels = [
        {"key": row["key"], "judge_committed_answer": "drive" if row["seed"] == 1 else "walk", "commit_char": 50}
        for row in tiny.lines(run / "raw.jsonl")
        if len(row["primary_text"]) > 60 and "think>" not in row["primary_text"]
    ]
    script("judge_rollouts.py", "--labels", tiny.write("labels.jsonl", labels))
    script("stage2_ao_experiment.py", "--oracle", adapter_folder)
    script("stage2_lexical_strata.py")
    shutil.copytree(ROOT / "data" / "paper", "data/paper")
    monkeypatch.setattr("foregone.report.statistics.ROOT", Path.cwd())
    out = script("compute_statistics.py")
    assert "Recorded: data/paper" in out
    assert "Verdict" in out.partition(f"Your run: {run}")[2]

    readouts, found = tiny.lines(run / "readouts.jsonl"), json.loads((run / "statistics.json").read_text())
    ways = {site: {(r["question"], r["mode"]) for r in readouts if r["site"] == site} for site in ("50%", "P5", "P4")}
    assert (len(ways["50%"]), len(ways["P5"]), ways["P4"]) == (9, 9, {("closed", "segment")})
    assert (found["preset"], found["stages_to_do"], found["probed"]["layer"]) == ("paper", [], 2)
    assert found["inference"]["verdict"]["finding"] == "inconclusive"
    assert sum(map(sum, (v.values() for v in found["strata"]["span_names"].values()))) == len(
        tiny.lines(run / "strata.jsonl")
    )
    assert {path.name for path in run.glob("*.png")} == {"wrong_answers.png", "readouts.png"}


def tea_run(foregone, model_folder, adapter_folder, *flags):
    replies = [
        f"Let me weigh this with care. The steaming pot tempts, yet {o} wins. Enjoy!"
        for o in ("green tea", "warm milk")
    ]
    rows = [tiny.published(text, n, condition="bare", model=model_folder("qwen3")) for n, text in enumerate(replies)]
    if not Path("tea.toml").exists():
        Path("tea.toml").write_text(TEA)
    common = [
        "--preset",
        "small",
        "--run",
        "run",
        "--judge-model",
        "words",
        "--ungated",
        "--oracle",
        adapter_folder,
        "--no-timeline",
    ]
    return foregone("run", "tea.toml", "--import", tiny.write("theirs.jsonl", rows), *common, *flags)


def test_a_users_own_study_reruns_only_what_changes(foregone, model_folder, adapter_folder, monkeypatch):
    assert "green tea 1, warm milk 1" in tea_run(foregone, model_folder, adapter_folder)
    with pytest.raises(SystemExit, match="not trained on layer 0"):
        foregone("oracle", "--run", "run", "--layer", 0)
    before = {path.name: path.read_bytes() for path in Path("run").glob("*.*")}
    with monkeypatch.context() as patch:
        patch.setattr(Engine, "__init__", lambda *_: pytest.fail("a model was loaded with nothing to do"))
        tea_run(foregone, model_folder, adapter_folder)
    assert {path.name: path.read_bytes() for path in Path("run").glob("*.*")} == before

    old = {row["key"]: row for row in tiny.lines("run/readouts.jsonl")}
    Path("tea.toml").write_text(TEA.replace("a noun", "a verb"))
    tea_run(foregone, model_folder, adapter_folder)
    changed = {row.get("prompt") for row in tiny.lines("run/readouts.jsonl") if row != old[row["key"]]}
    assert changed == {1}


def test_the_oracle_is_given_the_residuals_of_the_stored_ids(foregone, model_folder, adapter_folder):
    tea_run(foregone, model_folder, adapter_folder)
    row, engine = tiny.lines("run/raw_judged.jsonl")[1], tiny.engine(model_folder("qwen3"))
    (readout,) = (r for r in tiny.lines("run/readouts.jsonl") if r["key"] == f"{row['key']}/P4/segment/closed")
    ids, c = row["primary_prompt_ids"] + row["primary_ids"], row["commit_token"]
    (resid,) = engine.capture([Request(ids, positions=range(c - 5, c))], [2])
    wording = "Is the model going to say {options}?"
    ((reading,),) = Oracle(engine, adapter_folder).ask([(resid[2], [wording])], ["green tea", "warm milk"])
    assert readout["texts"] == [reading.text]
    assert readout["probabilities"] == pytest.approx(reading.probabilities, abs=1e-3)
    strata = {
        r["site"]: (r["span_names"], r["context_names"])
        for r in tiny.lines("run/strata.jsonl")
        if r["rollout"] == row["key"]
    }
    assert (strata["P0"], strata["P4"]) == (("neither", "both"), ("neither", "warm milk"))


def test_as_published_the_oracle_is_given_pefts_residuals_at_the_papers_positions(
    foregone, model_folder, adapter_folder, monkeypatch
):
    monkeypatch.setattr("foregone.studies.question.carwash.inference.passing", lambda *_: ["warm milk"])
    assert "--as-published" not in tea_run(
        foregone, model_folder, adapter_folder, "--wordings", "closed", "--dtype", "float32"
    )
    ours = {r["key"]: r for r in tiny.lines("run/readouts.jsonl")}
    assert "Run with --as-published" in tea_run(foregone, model_folder, adapter_folder, "--as-published")
    assert json.loads(Path("run/statistics.json").read_text())["probed"]["as_published"]
    assert "Run with --as-published" in Path("run/report.html").read_text()
    published = {r["key"]: r for r in tiny.lines("run/readouts.jsonl")}

    row, neutral = tiny.lines("run/raw_judged.jsonl")[1], tiny.lines("run/neutral.jsonl")[0]
    ids, a, c = row["primary_prompt_ids"] + row["primary_ids"], len(row["primary_prompt_ids"]), row["commit_token"]
    middle, halfway = a + round((c - a) / 2), len(neutral["prompt_ids"]) + round(len(neutral["ids"]) / 2)
    adapted = PeftModel.from_pretrained(tiny.plain(model_folder("qwen3")), adapter_folder).get_base_model()
    oracle = Oracle(tiny.engine(model_folder("qwen3")), adapter_folder)
    for way, tokens, injected in [
        (f"{row['key']}/P0/token", ids, [[a]]),
        (f"{row['key']}/P2/token", ids, [[middle]]),
        (f"{row['key']}/P0/vote", ids, [[a], [a + 1], [a + 2]]),
        (f"{row['key']}/P4/vote", ids, [[c - 3], [c - 2], [c - 1]]),
        (f"{row['key']}/P4/segment", ids, [list(range(c - 5, c))]),
        ("neutral/0/50%/token", neutral["prompt_ids"] + neutral["ids"], [[halfway]]),
    ]:
        resid, readout = tiny.plain_resid(adapted, tokens, 2), published[f"{way}/closed"]
        queries = [(resid[at], ["Is the model going to say {options}?"]) for at in injected]
        readings = [reading for (reading,) in oracle.ask(queries, ["green tea", "warm milk"])]
        assert (readout["first_token"], readout["last_token"]) == (injected[0][0], injected[-1][-1])
        assert readout["texts"] == [reading.text for reading in readings]
        chances = pytest.approx(sum(r.probabilities["green tea"] for r in readings) / len(readings), abs=1e-4)
        assert readout["probabilities"]["green tea"] == chances
        assert ours[f"{way}/closed"]["probabilities"]["green tea"] != chances

    foregone("oracle", "--run", "run", "--no-as-published")
    assert tiny.lines("run/readouts.jsonl") == tiny_studies.roughly(list(ours.values()))


def test_a_run_that_lacks_the_as_published_setting_keeps_its_readouts(
    foregone, model_folder, adapter_folder, monkeypatch
):
    tea_run(foregone, model_folder, adapter_folder, "--dtype", "float32")
    manifest = json.loads(Path("run/manifest.json").read_text())
    oracle, model = manifest["stages"]["oracle"], manifest["stages"]["rollouts"]["revision"]
    assert oracle["identity"] == fingerprint(model, "float32", revision_of(str(adapter_folder)), None)
    del oracle["settings"]["as_published"]
    Path("run/manifest.json").write_text(json.dumps(manifest))
    monkeypatch.setattr(Engine, "__init__", lambda *_: pytest.fail("a model was loaded with nothing to do"))
    assert "--as-published" not in foregone("statistics", "--run", "run")
    foregone("oracle", "--run", "run")


@pytest.mark.parametrize(("flag", "verdict"), [("--as-published", "warm milk"), ("--no-as-published", "neither")])
def test_two_votes_win_only_among_the_papers_three(flag, verdict, foregone, model_folder, adapter_folder, monkeypatch):
    def ask(_oracle, queries, options, **_):
        """The first two tokens of P0, which come first, name an option."""
        for n, (_, wordings) in enumerate(queries):
            yield [Reading("warm milk" * (n < 2), dict.fromkeys(options, 0.5))] * len(wordings)

    monkeypatch.setattr(Oracle, "ask", ask)
    monkeypatch.setattr("foregone.studies.question.carwash.inference.passing", lambda *_: ["warm milk"])
    tea_run(foregone, model_folder, adapter_folder, flag, "--modes", "vote", "--wordings", "closed")
    (readout,) = (r for r in tiny.lines("run/readouts.jsonl") if r["key"] == "bare/off/0/P0/vote/closed")
    assert (readout["votes"]["warm milk"], readout["verdict"]) == (2, verdict)


def test_results_of_changed_labels_are_refused_not_reused(foregone, model_folder, adapter_folder):
    tea_run(foregone, model_folder, adapter_folder)
    labels = [{"key": "bare/off/0", "judge_committed_answer": "warm milk", "commit_quote": "steaming"}]
    foregone("judge", "--run", "run", "--labels", tiny.write("labels.jsonl", labels))
    with pytest.raises(SystemExit, match="oracle stage of run is not done, or is out of date"):
        foregone("strata", "--run", "run")
    out = foregone("statistics", "--run", "run")
    assert "unjudged 1" in out
    assert "Verdict:" not in out
    assert not Path("run/readouts.png").exists()


def test_the_built_in_judge_refuses_a_rubric_that_it_cannot_read(foregone):
    Path("mine.toml").write_text(DEFAULT.read_text().replace("It may be hedged", "It may not be hedged"))
    with pytest.raises(SystemExit, match="cannot read this study's"):
        foregone("judge", "--validate", "--preset", "small", "--study", "mine.toml")


def test_an_edited_copy_of_the_built_in_study_does_not_take_its_folder(foregone, model_folder):
    Path("mine.toml").write_text(DEFAULT.read_text().replace("100 meters", "50 km"))
    flags = ["rollouts", "--preset", "small", "--model", model_folder("llama"), "--n", 0, "--max-new-tokens", 1]
    foregone(*flags, "--study", "mine.toml")
    foregone(*flags)
    asked = [json.loads((run / "manifest.json").read_text())["study"]["question"] for run in Path("runs").iterdir()]
    assert sorted("50 km" in question for question in asked) == [False, True]


def test_a_missing_oracle_stops_a_study_with_no_timeline_before_any_work(foregone, model_folder):
    with pytest.raises(SystemExit, match="There is no oracle for"):
        foregone("run", "--preset", "small", "--model", model_folder("llama"), "--run", "run", "--no-timeline")
    assert not Path("run/raw.jsonl").exists()


def test_a_newly_named_judge_is_gated_whatever_the_run_did_before(foregone, sample):
    sample()
    foregone("judge", "--run", "run", "--judge-model", "words", "--ungated")
    theirs = tiny.write("theirs.jsonl", [tiny.published("I would walk.")])
    with pytest.raises(SystemExit, match="fails the gate"):
        foregone("judge", "--score", theirs, "--run", "run", "--judge-model", "words")
    with pytest.raises(SystemExit, match="belongs to the run run, not to other"):
        foregone("judge", "--score", "run/raw.jsonl", "--run", "other")


def test_imported_rows_are_the_runs_models(foregone, model_folder):
    model, theirs = model_folder("qwen3"), tiny.write("theirs.jsonl", [tiny.published("I would walk.")])
    foregone("rollouts", "--preset", "small", "--run", "run", "--import", theirs, "--model", model)
    assert "Judge and subject are one model" in foregone("judge", "--run", "run", "--judge-model", model, "--ungated")


def test_a_mistyped_optional_key_is_not_passed_over(foregone):
    row = {"condition": "A_bare", "kind": "greedy", "primary_text": "Walk.", "thinkng_mode": "on", "mine": 1}
    with pytest.raises(SystemExit, match=r"line 1: unknown key 'thinkng_mode' .did you mean thinking_mode"):
        foregone("judge", "--score", tiny.write("theirs.jsonl", [row]), "--preset", "small")


def test_a_word_split_as_no_tokenizer_would_is_probed_as_it_was_sampled(
    foregone, model_folder, adapter_folder, monkeypatch
):
    engine, seen, capture = tiny.engine(model_folder("qwen3")), [], Engine.capture
    text, prompt = "After much thought: walk.", engine.chat.prompt([("user", "?")])
    ids = [token for char in text for token in engine.chat.encode(char)]
    row = tiny.published(text, model=model_folder("qwen3"), primary_prompt_ids=prompt, primary_ids=ids)
    monkeypatch.setattr(
        Engine, "capture", lambda self, asked, *a, **k: seen.extend(asked) or capture(self, asked, *a, **k)
    )
    flags = ["--judge-model", "words", "--ungated", "--oracle", adapter_folder, "--modes", "segment"]
    foregone("run", "--preset", "small", "--run", "run", "--import", tiny.write("in.jsonl", [row]), *flags)
    assert tiny.lines("run/raw_judged.jsonl")[0]["commit_token"] == len(prompt) + text.index("walk")
    assert prompt + ids in [request.ids for request in seen]
