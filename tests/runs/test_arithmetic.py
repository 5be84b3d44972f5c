"""The generated word sums, checked by reading their text."""

import hashlib
import json
import re
from fractions import Fraction

import pytest

from foregone.runs.arithmetic import DEPTHS, MAX_DEPTH, MAX_EACH, questions

FACTORS = {"doubles": Fraction(2), "triples": Fraction(3), "half of": Fraction(1, 2), "a third of": Fraction(1, 3)}
GAIN = (
    r"Then (?:s?he (?:wins|buys|finds|picks|bakes|earns|collects) (\d+) more \w+|(\d+) more \w+ (?:arrive|\w+ [io]n))"
)
LOSS = r"Then (?:s?he (?:loses|sells|spends|\w+ away) (\d+) \w+|(\d+) \w+ (?:\w+ away|get off|[a-z ]+ out|go home))"


def work_through(question):
    """Every value that the story passes through, from its words alone."""
    opening, *steps, ask = question.split(". ")
    start, things = re.match(r"(?:There are|\w+ has) (\d+) (\w+)", opening).groups()
    assert re.fullmatch(rf"How many {things} .* now\?", ask)
    values = [Fraction(start)]
    for step in steps:
        assert things in step
        if found := re.fullmatch(GAIN, step):
            values.append(values[-1] + int(found[1] or found[2]))
        elif found := re.fullmatch(LOSS, step):
            values.append(values[-1] - int(found[1] or found[2]))
        else:
            (factor,) = (factor for words, factor in FACTORS.items() if words in step)
            values.append(values[-1] * factor)
    return values


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_the_text_leads_to_the_answer_through_small_whole_numbers(seed):
    for row in questions((*DEPTHS, MAX_DEPTH), each=200, seed=seed):
        values = work_through(row["question"])
        assert row["correct"] == str(values[-1])
        assert row["kind"] == f"depth {len(values) - 1}"
        assert all(value.denominator == 1 and 1 < value < 200 for value in values)
        assert len(set(values)) == len(values)
        assert row["correct"] not in row["question"]


def test_rows_are_interleaved_by_depth():
    rows = questions()
    assert [row["kind"] for row in rows] == [f"depth {depth}" for depth in (1, 2, 3, 4, 6, 8)] * 50
    assert [row["name"] for row in rows[5:7]] == ["d8-01", "d1-02"]
    assert all(list(row) == ["name", "question", "correct", "kind"] for row in rows)


def test_nothing_repeats_even_where_questions_are_scarcest():
    rows = questions([1], each=MAX_EACH)
    assert len({row["question"] for row in rows}) == len({row["name"] for row in rows}) == MAX_EACH


def test_a_question_depends_only_on_seed_depth_and_number():
    whole = {row["name"]: row for row in questions()}
    assert all(row == whole[row["name"]] for row in questions([8, 3], each=7))
    assert questions(seed=1) != questions()


def test_the_default_set_never_changes():
    assert hashlib.sha256(json.dumps(questions()).encode()).hexdigest()[:16] == "6e14dec533e67df6"


@pytest.mark.parametrize(
    ("depths", "each"), [([0], 1), ([MAX_DEPTH + 1], 1), ([2, 2], 1), ([1], -1), ([1], MAX_EACH + 1)]
)
def test_impossible_requests_are_refused(depths, each):
    with pytest.raises(ValueError, match="must be"):
        questions(depths, each)
