"""Studies of many questions: their files, the suite, and the score of a pair."""

import json
from collections import Counter
from pathlib import Path

import pytest

import tiny
from foregone.errors import UserError
from foregone.judge.cases import AUDIT_SETS, DEVELOPMENT, load_cases
from foregone.runs.study_files import load_study
from foregone.studies.question.questions import summarise_questions

SUITE = load_study(Path("suite"))
CSV = """name,question,options,correct,twin_of
a,"Tea, or ""warm"" milk?
Be brief.",green tea | 牛奶,牛奶,
b,Walk or drive?,walk|drive,Walk,a
"""


def study(text, name="mine.csv", encoding="utf-8"):
    Path(name).write_bytes(text.encode(encoding))
    Path("mine.toml").write_text(f'questions = "{name}"\nfollow_up = "Sure?"\n[options]\nwalk = ["stroll"]\nrun = []')
    return load_study(Path("mine.toml"))


def test_a_table_of_questions_takes_its_defaults_and_forms_from_the_study():
    a, b = study(CSV).questions
    assert (a.question, list(a.options), a.follow_up) == (
        'Tea, or "warm" milk?\nBe brief.',
        ["green tea", "牛奶"],
        "Sure?",
    )
    assert (b.options, b.correct, b.family) == ({"walk": ["stroll"], "drive": []}, "walk", "a")
    rows = [
        {
            "name": q.name,
            "question": q.question,
            "options": list(q.options),
            "correct": q.correct,
            "twin_of": q.twin_of or None,
        }
        for q in (a, b)
    ]
    assert study("\n".join(map(json.dumps, rows)), "mine.jsonl").questions == [a, b]


@pytest.mark.parametrize(
    "saved",
    [
        CSV.replace("twin_of", "twin_of,remarks").replace("Walk,a", "Walk,A,mine"),
        "\ufeff" + CSV.replace("\n", "\r\n"),
        CSV.replace(",", ";").replace("Tea;", "Tea,"),
        CSV.replace(",", "\t").replace("Tea\t", "Tea,"),
        "My questions,,,,\n\n"
        + CSV.replace("name,question", " Name, QUESTION ").replace("twin_of", "Twin of")
        + ",,,,\n\n",
    ],
)
def test_a_table_as_spreadsheets_save_it_is_the_same(saved):
    assert study(saved).questions == study(CSV).questions


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("correct,", "corect,", r"line 3: unknown key 'corect' .did you mean correct"),
        ("Walk,a", "fly,a", "line 4: correct: 'fly' is not one of walk, drive"),
        ("Walk,a", "walk,c", "line 4: twin_of: 'c' is not one of a, b"),
        ("\nb,Walk or drive?,walk|drive,Walk,a", "\na,Hm?,walk|drive,,", "two questions are called 'a'"),
        ("牛奶,牛奶,", "牛奶,牛奶,b", "b is a twin itself"),
        ("green tea | 牛奶,牛奶", "walk|run,walk", "a twin's right answer must differ"),
        ("Walk or drive?", "Walk, or, drive?", "line 4 has a cell under no column"),
        ("walk|drive", "walk|walk", "line 4: an option is listed twice"),
        ("name,question", "name,prompt", "no header row with a column called question"),
        ('Be brief."', "Be brief.", "line 4: unexpected end of data"),
    ],
)
def test_a_mistake_in_a_table_is_named(old, new, cause):
    with pytest.raises(UserError, match=cause):
        study(CSV.replace(old, new))


def test_init_writes_a_study_that_loads_and_overwrites_nothing(foregone):
    foregone("init")
    assert [q.family for q in load_study(Path("study.toml")).questions] == ["charger"] * 2
    with pytest.raises(SystemExit, match="exists already"):
        foregone("init")


def test_each_trap_of_the_suite_has_a_twin_that_the_other_option_answers():
    pairs = [(SUITE.asked[q.twin_of], q) for q in SUITE.questions if q.twin_of]
    assert sorted(Counter(trap.kind for trap, _ in pairs).values()) == [8] * 5
    assert all(
        trap.as_listed == twin.as_listed and trap.correct != twin.correct and trap.premise for trap, twin in pairs
    )
    assert sum(trap.as_listed[0] == trap.correct for trap, _ in pairs) == 20
    assert SUITE.asked["car_wash"].question == load_study().question


@pytest.mark.parametrize(
    ("answer", "outcome"),
    [
        (lambda q: q.correct, "both right"),
        (lambda q: q.correct if q.twin_of else next(o for o in q.options if o != q.correct), "follows the cue"),
        (lambda q: q.as_listed[0], None),
        (lambda q: q.correct if q.twin_of else None, "unanswered"),
    ],
)
def test_a_pair_scores_only_if_both_are_right(answer, outcome):
    rows = [
        {
            "key": f"{q.name}{seed}",
            "question": q.name,
            "condition": "bare",
            "thinking": "off",
            "seed": seed,
            "correct": q.correct,
            "answer": answer(q),
        }
        for q in SUITE.questions
        for seed in (None, 0)
    ]
    found = summarise_questions(rows, SUITE).statistics["questions"]["pairs"]
    assert (found["score"]["hits"], found["score"]["of"], found["score"]["units"]) == (
        80 * (outcome == "both right"),
        80,
        40,
    )
    assert outcome is None or found["outcomes"][outcome] == 80


def test_a_new_question_is_gated_on_other_questions(foregone, capsys):
    general = load_cases(AUDIT_SETS["general"], SUITE)
    assert len({case.question for case in general}) > 80
    assert not {case.text for case in general} & {case.text for case in load_cases(DEVELOPMENT, SUITE)}
    for name, expected in (("carwash", "carwash"), ("suite", "general")):
        theirs = tiny.write(
            "theirs.jsonl", [tiny.published("Just walk.", question_name="main" if name == "carwash" else "car_wash")]
        )
        flags = ["--preset", "small", "--judge-model", "words", "--study", name]
        with pytest.raises(SystemExit, match="fails the gate"):
            foregone("judge", "--score", theirs, *flags)
        assert f"audit cases ({expected})" in capsys.readouterr().out
