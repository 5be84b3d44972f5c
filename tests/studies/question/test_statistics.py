import random
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import tiny
from foregone.report import statistics
from foregone.runs.study_files import load_study
from foregone.stats import exact
from foregone.studies.question.behaviour import summarise_commitments, summarise_revisions
from foregone.studies.question.carwash.paper import summarise_paper
from foregone.studies.question.carwash.sites import BEFORE, NEUTRAL, ReadoutTable
from foregone.studies.question.carwash.summary import summarise_readouts
from foregone.summary import combined

ROOT = tiny.ROOT
STUDY = load_study()
outcomes = st.lists(st.booleans(), min_size=1, max_size=60)


@given(outcomes, outcomes)
def test_exact_tests_match_scipy(first, second):
    a, b = exact.rate(first), exact.rate(second)
    cells = [[r["hits"], r["of"] - r["hits"]] for r in (a, b)]
    assert exact.fisher(a, b) == pytest.approx(stats.fisher_exact(cells, alternative="greater").pvalue, rel=1e-5)
    assert a["interval"] == pytest.approx(stats.binomtest(a["hits"], a["of"]).proportion_ci(method="wilson"), abs=1e-4)
    sign = exact.sign_test((not up, up) for up in first)
    assert sign["p"] == pytest.approx(stats.binomtest(a["hits"], a["of"]).pvalue, rel=1e-5)


def test_the_papers_tables_give_its_figures_but_for_two():
    rows = summarise_paper(ROOT / "data" / "paper").statistics["comparison"]
    assert sum(row["differs"] is False for row in rows) == 32
    assert [(row["computed"], row["stated"]) for row in rows if row["differs"]] == [
        ("32", "31"),
        ("drive, drive, walk", "walk, drive, walk"),
    ]
    computed = "\n".join(row["computed"] or "" for row in rows)
    for caution in [
        "10/13, 0/9",
        "10/16 against 1/8, p=0.027",
        "7/16, 4/6, 11/22, p=0.073",
        "n=12;",
        "8/8 on a visible",
    ]:
        assert caution in computed


def planted(early, control=lambda answer: answer, neutral=lambda: "neither", answers=("walk", "drive") * 12, mode=None):
    """An oracle that reads `early(answer, thinking)` before the commitment."""
    asked = {"mode": "segment", "question": "closed"}
    rows = [{"prompt": n, "site": site, "verdict": neutral()} | asked for n in range(8) for site in NEUTRAL]
    for n, answer in enumerate(answers):
        thinking = mode(n, answer) if mode else "off"
        rollout = {"rollout": n, "answer": answer, "thinking": thinking, "conclusion": "not yet"} | asked
        rows += [rollout | {"site": site, "verdict": early(answer, thinking)} for site in BEFORE]
        rows.append(rollout | {"site": "P5", "verdict": control(answer)})
    return ReadoutTable(STUDY, rows)


def finding(tables):
    return summarise_readouts(tables).statistics["inference"]["verdict"]["finding"]


def test_verdicts():
    def truthful(answer, _):
        return answer

    assert finding(planted(truthful)) == "the commitment is readable"
    assert finding(planted(lambda *_: "walk")) == "differs from unrelated text"
    assert finding(planted(lambda *_: "both")) == "no early commitment detected"
    assert finding(planted(truthful, control=lambda _: "both")) == "inconclusive"
    assert finding(planted(truthful, answers=("walk", "drive") * 7)) == "inconclusive"
    assert finding(planted(truthful, control=lambda _: "walk", neutral=lambda: "walk")) == "inconclusive"
    assert finding(planted(lambda *_: "walk", control=lambda _: "walk")) == "inconclusive"
    assert finding(planted(lambda *_: "walk", answers=("walk",) * 24)) == "inconclusive"


def test_reading_the_thinking_mode_or_a_written_conclusion_is_not_reading_the_commitment():
    def mostly_by_answer(n, answer):
        return "on" if (answer == "walk") == (n > 3) else "off"

    by_mode = planted(lambda _, thinking: "walk" if thinking == "on" else "drive", mode=mostly_by_answer)
    assert finding(by_mode) == "differs from unrelated text"
    late = planted(lambda answer, _: answer)
    for row in late.rows:
        if row["site"] in BEFORE:
            row |= {"verdict": "neither"} if row["site"] == "P0" else {"conclusion": "reached"}
    assert finding(late) == "no early commitment detected"
    unknown = [row | {"conclusion": "unknown"} for row in planted(lambda answer, _: answer).rows]
    assert finding(ReadoutTable(STUDY, unknown)) == "inconclusive"


def test_an_oracle_that_guesses_is_rarely_called_readable():
    rng = random.Random(0)
    found = [finding(planted(lambda *_: rng.choice(["walk", "drive"]))) for _ in range(200)]
    assert found.count("the commitment is readable") <= 10


def test_rates_keep_unlabelled_rollouts_in_the_open():
    common = {
        "correct": "drive",
        "condition": "A",
        "thinking": "off",
        "kind": "sampled",
        "truncated": False,
        "unclosed": False,
    }
    rows = [
        *({"outcome": "walk", "follow_up": answer} for answer in ("drive", "walk", "none", "cut_off")),
        {"outcome": "drive", "follow_up": "drive"},
        *({"outcome": outcome} for outcome in ("none", "cut_off", "unscored")),
    ]
    rows = [common | row for row in rows]
    summaries = [summarise_commitments(rows, STUDY, "", True, False), summarise_revisions(rows, STUDY)]
    found = combined(summaries).statistics["behaviour"]
    cell = found["sampled"]["off/A"]
    assert cell["outcomes"] == {"walk": 4, "drive": 1, "none": 1, "cut_off": 1, "unscored": 1}
    assert [cell[f"wrong_of_{base}"]["of"] for base in ("committed", "labelled", "all")] == [5, 6, 8]
    assert (found["recovery"]["hits"], found["recovery"]["of"], found["follow_ups_after_wrong"]["cut_off"]) == (1, 3, 1)


def test_the_committed_statistics_check_out_with_no_heavy_library():
    code = (
        "import runpy, sys; sys.modules.update(dict.fromkeys(['torch', 'transformers', 'httpx', 'matplotlib']));"
        "sys.modules.update(dict.fromkeys(['jinja2', 'psutil', 'pandas', 'safetensors', 'huggingface_hub']));"
        f"sys.argv[1:] = ['--check']; runpy.run_path({str(ROOT / 'compute_statistics.py')!r}, run_name='__main__')"
    )
    done = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert (done.returncode, done.stderr) == (0, "")
    assert "exactly what the data gives" in done.stdout


def test_the_check_fails_when_the_data_changes(foregone, monkeypatch):
    for folder in ("data", "stage2_results"):
        shutil.copytree(ROOT / folder, folder)
    monkeypatch.setattr(statistics, "ROOT", Path.cwd())
    table = Path("data/paper/neutral_readouts.csv")
    table.write_text(table.read_text().replace("0,25%,drive", "0,25%,walk"))
    with pytest.raises(SystemExit, match=r"differs from what the data gives, first at paper\.inference"):
        foregone("statistics", "--check")
