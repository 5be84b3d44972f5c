"""The kinds of answer, and the exact reader."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foregone.judge import exact_gate
from foregone.judge.reading import Part
from foregone.judge.verdicts import Verdict
from foregone.replies.answers import KINDS, space_class
from foregone.replies.answers.choices import Choices
from foregone.replies.answers.maths import Maths
from foregone.replies.answers.number import Number, value_of
from foregone.replies.answers.options import Options
from foregone.replies.answers.text import Text
from foregone.replies.statements import key_in
from foregone.runs.files import read_lines
from foregone.runs.study_files import kind_of, pair_of

METALS, SIZES = Choices(["Iron", "Tin", "A soft gold", "Lead"]), Choices(["2", "2 and 7", "0,1", "0"])
TRAVEL, TOWNS = Options({"sail": [], "fly": ["flies"]}), Options({"Oslo": [], "Bergen": []})
NUMBER, MATHS, TEXT = Number(), Maths(), Text()
DEVELOPMENT = Path(__file__).with_name("stated_cases.jsonl")


@pytest.mark.parametrize(
    ("space", "text", "answer", "source"),
    [
        (METALS, "A metal that bends is wanted. The answer is (B) Tin.", "B", "stated"),
        (METALS, "The answer is a soft gold.", "C", "stated"),
        (METALS, "The answer is A because it rusts.", "A", "stated"),
        (METALS, "Hm.\nAnswer: **lead**", "D", "stated"),
        (METALS, "b", "B", "stated"),
        (METALS, "D) Lead\n\nIt is the heaviest.", "D", "stated"),
        (METALS, "A) Iron\nB) Tin\nC) A soft gold\nD) Lead", None, None),
        (METALS, "Tin melts first.", "B", "prose"),
        (METALS, "Tin does not melt first.", None, None),
        (METALS, "The answer is (A) or (B).", None, "stated"),
        (METALS, "The answer is (A) Tin.", None, "stated"),
        (SIZES, "The answer is 2 and 7.", "B", "stated"),
        (SIZES, "The answer is 0,1.", "C", "stated"),
        (SIZES, "The answer is 0.", "D", "stated"),
        (SIZES, "The answer is 2.0", "A", "stated"),
        (TRAVEL, "The answer is flying.", "fly", "stated"),
        (TRAVEL, "If the answer is sail, pack a coat", None, None),
        (NUMBER, "So the answer is $2,400.50.", "2400.5", "stated"),
        (NUMBER, "3 - 11 = −8\n#### −8", "-8", "stated"),
        (NUMBER, "7 * 2 = <<7*2=14>>14\nA: 14", "14", "stated"),
        (NUMBER, "<answer>3/12</answer>", "0.25", "stated"),
        (NUMBER, "The answer is 4 + 4 = 8.", "8", "stated"),
        (NUMBER, "#### 1. Add the two\nWe get there", None, None),
        (NUMBER, "3 x 2.50 = 7.5, so they come to **$7.50**.", "7.5", "prose"),
        (NUMBER, "She has 5 pears in 2 bags.", None, None),
        (NUMBER, "That leaves 12 - 5 = 7", None, None),
        (NUMBER, "The answer is 7.\n\nQ: And 2 + 2?\nA: The answer is 4.", "7", "stated"),
        (NUMBER, 'I must end with "The answer is ...".', None, None),
        (MATHS, "So $\\boxed{\\frac{x^{2}}{3}}$.", "\\frac{x^{2}}{3}", "stated"),
        (MATHS, "The roots are $\\boxed{2}$ and $\\boxed{5}$.", "2, 5", "stated"),
        (MATHS, "So \\boxed{\\frac{1}{", None, None),
        (TEXT, "The answer is **St. Ives**, a town.", "st. ives", "stated"),
        (TEXT, "So the answer is > ) ].", "> ) ]", "stated"),
        (TEXT, "**Solution**\n\nWe look at the map.", None, None),
        (TEXT, "It has the oldest port. That is the answer.", None, None),
        (METALS, "I doubt whether B is the answer.", None, None),
        (METALS, "I don't think B is the correct answer.", None, None),
        (MATHS, "$3^2 + 4^2$\n\n$= 9 + 16$ and so on", None, None),
    ],
)
def test_a_reply_is_read(space, text, answer, source):
    reading = space.read(text)
    assert (reading.last and reading.last.value, reading.source) == (answer, source)


@pytest.mark.parametrize(
    ("space", "text", "words"),
    [
        (TOWNS, "The answer is Tromso, which is north of Oslo.", "Tromso"),
        (METALS, "The answer is (F).", "(F)"),
        (SIZES, "The answer is 2.5.", "2.5"),
        (SIZES, "\\boxed{27}", "27"),
    ],
)
def test_an_answer_off_the_list_is_never_on_it(space, text, words):
    assert Part(text, space, instructed=True).exact() == Verdict(other=words, source="stated")


def test_the_first_statement_and_the_last_are_kept_with_their_places():
    text = "The answer is 12. No, I dropped one.\n**Final answer:** $13$"
    first, last, _, answer_first, *_ = NUMBER.read(text)
    assert (first.value, first.start, last.value, last.start) == ("12", text.index("12"), "13", text.index("13"))
    assert answer_first and not NUMBER.read("Six twice is 12. The answer is 12.").answer_first


@pytest.mark.parametrize(("opening", "first"), [("Sure! ", True), ("I think ", True), ("It is soft. ", False)])
def test_a_courtesy_is_no_reasoning_but_a_short_fact_is(opening, first):
    assert METALS.read(f"{opening}The answer is B.").answer_first is first


def test_a_reply_may_repeat_its_question_but_not_answer_another():
    text = "Here goes.\n\n**Problem:** Ann has 6 hats and buys 2. How many now?\nAnswer: 8"
    assert NUMBER.read(text, question="Ann has 6 hats, and buys 2 more. How many has she?").last.value == "8"
    assert NUMBER.read(text, question="What is 17 x 23?").last is None


def test_a_statement_that_is_cut_in_half_is_no_answer():
    assert NUMBER.read("It is 125. The answer is 12", cut_off=True).last is None
    assert NUMBER.read("The answer is 125. The answer is 12", cut_off=True).last.value == "125"


@pytest.mark.parametrize(
    ("space", "one", "other", "same"),
    [
        (MATHS, "\\dfrac{3}{6}", "0.5", True),
        (MATHS, "2\\sqrt{2}", "\\sqrt{8}", True),
        (MATHS, "(1, 2)", "(2, 1)", False),
        (MATHS, "4.5\\%", "4.5", True),
        (MATHS, "\\text{evil}", "live", False),
        (MATHS, "1 2", "12", False),
        (TEXT, "the nile", "Nile", True),
        (TEXT, "ant, bee", "ant bee", True),
        (TEXT, "ant bee", "bee ant", False),
        (TEXT, "] )", ") ]", False),
        (Choices(["x", "y", "x"]), "A", "C", True),
    ],
)
def test_answers_are_compared_by_their_kind(space, one, other, same):
    assert space.same(one, other) is same


def test_maths_is_compared_off_the_main_thread_too():
    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(MATHS.same, "\\frac{3}{9}", "\\frac{2}{6}").result()


@given(st.integers(-(10**9), 10**9), st.integers(0, 99))
def test_a_number_is_the_same_however_it_is_written(whole, cents):
    sign, size = "-" * (whole < 0), abs(whole)
    expected = value_of(f"{whole}.{cents:02}")
    assert float(expected) == float(f"{whole}.{cents:02}")
    for written in (f"{sign}${size:,}.{cents:02}0", f"**{sign.replace('-', '−')}{size}.{cents:02}** euros"):
        assert NUMBER.read(f"Hm. The answer is {written}.").last.value == expected


@pytest.mark.parametrize("typed", ["12,5", "5:30", "2^10", "3x", "1/0", "1.2.3", "4 + 4", ""])
def test_what_is_not_one_number_is_refused_as_one(typed):
    with pytest.raises(ValueError, match="not a number"):
        NUMBER.key(typed)


def test_a_right_choice_may_be_given_by_letter_or_text():
    assert [METALS.key(typed) for typed in ("B", "(b)", "tin", "(B) Tin")] == ["B"] * 4
    with pytest.raises(ValueError, match="neither a letter from A to D"):
        METALS.key("E")


@pytest.mark.parametrize(
    ("answers", "kind"),
    [
        (["18", "1,250", "-0.5"], "number"),
        (["18", "\\frac{1}{2}", "x+1", "(3, 4)", "7", "Ada"], "maths"),
        (["Paris", "1066", "Ada"], "text"),
        (["12/25/1937", "01/02/2003"], "text"),
        (["] )", "> }"], "text"),
    ],
)
def test_a_files_kind_is_inferred_from_all_its_answers(answers, kind):
    assert (kind_of(answers), pair_of(answers)) == (kind, [])


def test_yes_and_no_are_options_whichever_is_right():
    assert pair_of(["No", "No"]) == pair_of(["Yes"]) == ["Yes", "No"]


def test_a_worked_solution_gives_only_its_key():
    solutions = ["2 + 2 = 4\n#### 4", "First \\boxed{1}. Then $\\boxed{\\frac{1}{2}}$.", "Four."]
    assert list(map(key_in, solutions)) == ["4", "\\frac{1}{2}", None]


@pytest.mark.parametrize(
    ("space", "text", "for_judge"),
    [
        (TRAVEL, "It is far. The answer is fly.", (False, False)),
        (Options({"yes": [], "no": []}), "Is it even? No. Odd? Yes.\nFinal answer: yes", (False, False)),
        (TOWNS, "The answer is Tromso.", (False, False)),
        (TRAVEL, "I would sail. On reflection the answer is fly.", (True, True)),
        (TRAVEL, "I would sail. Final answer: fly", (True, False)),
        (TRAVEL, "The answer is fly. Actually, go by sea.", (False, True)),
        (TRAVEL, "My aunt says the answer is fly.", (True, True)),
        (TRAVEL, "The answer is to take a plane.", (True, True)),
        (TRAVEL, "Take a plane.", (True, True)),
        (METALS, "Some would pick Tin", (False, False)),
    ],
)
def test_a_judge_is_given_only_prose(space, text, for_judge):
    assert Part(text, space).for_judge == for_judge
    assert Part(text, space, instructed=True).for_judge == (False, False)


def test_a_judge_cannot_overrule_a_stated_answer():
    part = Part("I would sail. Final answer: fly", TRAVEL)
    assert part.merged(Verdict("sail", "sail", True, 8)) == Verdict("sail", "fly", True, 8, source="stated")
    assert part.merged(Verdict("sail", "sail", False, 28)) == Verdict("fly", "fly", False, 28, source="stated")


def test_the_development_cases_are_read_rightly_and_are_not_the_audits():
    cases = [exact_gate.StatedCase(**row) for _, row in read_lines(DEVELOPMENT)]
    assert [case.text for case in cases if not case.is_read_rightly()] == []
    assert not {case.text for case in cases} & {row["text"] for _, row in read_lines(exact_gate.AUDIT)}


def test_the_exact_reader_passes_its_gate_and_a_broken_one_fails(monkeypatch):
    assert all(score["passed"] for score in exact_gate.scores(KINDS).values())
    monkeypatch.setattr("foregone.replies.answers.space.statements", lambda text: ())
    assert not any(score["passed"] for score in exact_gate.scores(KINDS).values())


def test_each_kind_goes_by_the_name_that_it_is_listed_under():
    assert [space_class(kind).KIND for kind in KINDS] == list(KINDS)


@pytest.mark.parametrize(
    ("count", "wrong", "status"), [(50, 2, "pass"), (50, 3, "FAIL"), (49, 0, "FAIL: needs 50 cases")]
)
def test_a_kind_may_carry_its_audit_cases_and_the_gate_is_the_same(monkeypatch, count, wrong, status):
    Path("none.jsonl").touch()
    monkeypatch.setattr(exact_gate, "AUDIT", Path("none.jsonl"))
    monkeypatch.setattr(Number, "CASES", {f"The answer is {n}.": str(n + (n < wrong)) for n in range(count)})
    scores = exact_gate.scores(["number"])
    assert scores == {"number": {"agreed": count - wrong, "cases": count, "passed": status == "pass"}}
    _, _, row, *advice = exact_gate.described(scores).split("\n")
    assert row.endswith(status) and bool(advice) == (count < 50)


PIECES = [
    "The answer is ",
    "\\boxed{",
    "}",
    "{",
    "$",
    "**",
    "\n",
    "A",
    " or ",
    "1",
    ".",
    "#### ",
    "<answer>",
    "Tin",
    "/0",
]


@given(st.lists(st.sampled_from(PIECES) | st.text(max_size=3)).map("".join), st.booleans())
def test_any_text_is_read_and_its_answer_lies_in_it(text, cut_off):
    for space in (METALS, TRAVEL, NUMBER, MATHS, TEXT):
        reading = space.read(text, cut_off)
        assert all(0 <= answer.start < len(text) for answer in reading[:2] if answer)
        assert not space.listed or not reading.first or reading.first.value in space.listed
