"""Each rollout as the statistics count it. Fields that failed the judge's gate are left out."""

from collections.abc import Callable, Sequence
from typing import TypedDict

from foregone.runs.rollouts import JudgedRollout, ending_of, is_cut_off, reply_of
from foregone.runs.study import MAIN, RESERVED, Question, Study
from foregone.stats import bootstrap, exact
from foregone.stats.exact import Rate

ANSWERS = "Answers"
"""The title of their section."""
UNLABELLED = ("cut_off", "unscored", "unjudged")
UNANSWERED = ("none", *UNLABELLED)
OFF_LIST = "off_list"


class Counted(TypedDict, total=False):
    """The paper's own tables have no more than `correct` to `unclosed`."""

    key: str
    question: str
    seed: int | None
    answer: str | None
    correct: str | None
    condition: str
    thinking: str
    kind: str
    outcome: str
    """Of the first commitment."""
    truncated: bool
    unclosed: bool
    answer_from: str | None
    off_list: bool
    right: bool | None
    writer: str | None
    question_kind: str | None
    final: str
    answer_first: bool
    follow_up: str


def options_of(study: Study) -> list[str]:
    return list(study.options) if study.questions else study.asked[MAIN].listed


def rate_over_families(rows: Sequence[Counted], study: Study, holds: Callable[[Counted], object]) -> Rate:
    """Over many questions the unit is the family, not the rollout."""
    if not study.questions:
        return exact.rate(map(holds, rows))
    families = tuple((study.asked[row["question"]].family,) for row in rows)
    return bootstrap.rate(families, [bool(holds(row)) for row in rows])


def outcome_of(row: JudgedRollout, question: Question, trusted: Sequence[str]) -> str:
    """The first commitment; `off_list`; `none`; or why there is no label: cut_off, unscored or unjudged."""
    first = _spelt(row.get("judge_committed_answer"), question, row.get("judge_committed_wrong") is False)
    off_list = _is_off_list(row, trusted) and row["answer_from"] != "elicited"
    return _label_or_status(row.get("judge_status", "unjudged"), first or (OFF_LIST if off_list else None))


def _spelt(answer: str | None, question: Question, right: bool | None) -> str | None:
    """A right answer is spelt one way, however the reply spelt it. No answer passes for an outcome."""
    answer = question.correct if right and answer else answer
    return f'"{answer}"' if answer in (*RESERVED, "not_asked") else answer


def _is_off_list(row: JudgedRollout, trusted: Sequence[str]) -> bool:
    return bool(row.get("judge_other_answer")) and (row["answer_from"] != "prose" or OFF_LIST in trusted)


def outcome_among(row: JudgedRollout, study: Study) -> str:
    question = study.question_of(row)
    return pooled(outcome_of(row, question, [OFF_LIST]), _spelt(question.correct, question, True), study)


def pooled(outcome: str, correct: str | None, study: Study) -> str:
    """Many questions have many options, so theirs are counted as right, wrong, or answered if none is right."""
    if not study.questions or outcome in (*UNANSWERED, OFF_LIST):
        return outcome
    return "answered" if correct is None else "right" if outcome == correct else "wrong"


def _label_or_status(status: str, label: str | None) -> str:
    return (label or "none") if status == "labelled" else status


def as_counted(row: JudgedRollout, trusted: Sequence[str], study: Study) -> Counted:
    question = study.question_of(row)
    source, off_list = row.get("answer_from"), _is_off_list(row, trusted)
    answer = ending_of(row, trusted)
    # Where the judge's final answers are not trusted, the first commitment stands in.
    right = row.get("judge_final_right") if answer == row.get("judge_final_answer") else answer == question.correct
    counted: Counted = {
        "key": row["key"],
        "question": question.name,
        "correct": _spelt(question.correct, question, True),
        "seed": row["seed"],
        "answer": _spelt(answer, question, right),
        "condition": row["condition"],
        "thinking": row["thinking_mode"],
        "kind": row["kind"],
        "outcome": outcome_of(row, question, trusted),
        "truncated": is_cut_off(row),
        "unclosed": reply_of(row).visible is None,
    }
    if "answer_from" in row:
        answered = bool(answer or off_list)
        counted |= {"answer_from": (source or "prose") if answered else None, "off_list": off_list and not answer}
        counted |= {"right": bool(right) if answered and question.correct else None}
        counted |= {"writer": row["model"], "question_kind": question.kind or None}
    if row.get("judge_status") == "labelled":
        if "final_answer" in trusted:
            final = None if source == "elicited" else counted["answer"] or (OFF_LIST if off_list else None)
            counted["final"] = final or ("cut_off" if counted["truncated"] else "none")
        if "answer_before_reasoning" in trusted and row["judge_committed_answer"]:
            counted["answer_first"] = bool(row["judge_answer_before_reasoning"])
        if "follow_up" in trusted:
            later = _spelt(row["judge_follow_up_answer"], question, row.get("judge_follow_up_right"))
            counted["follow_up"] = _label_or_status(row["follow_up_status"], later)
    return counted
