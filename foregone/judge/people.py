"""A person's part: labels given in a file, and the review of a judge's labels."""

import random
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal, cast

from pydantic import BaseModel, ConfigDict

from foregone.errors import UserError
from foregone.judge.cases import option_named
from foregone.lists import group_by, in_turn
from foregone.runs.files import Record, did_you_mean, fingerprint, read_lines, refuse_near_misses, validated
from foregone.runs.rollouts import JudgedRollout, Labels, Rollout, is_cut_off, reply_of
from foregone.runs.runner import keep_all, load_records, run_stage
from foregone.runs.study import Question, Study
from foregone.wording import harmless, share

REVIEWED = 20
REVIEW = "review.jsonl"

FIELDS = {
    "committed_answer": "judge_committed_answer",
    "final_answer": "judge_final_answer",
    "answer_before_reasoning": "judge_answer_before_reasoning",
    "position": "commit_char",
    "follow_up": "judge_follow_up_answer",
    "think_conclusion": "think_char",
}
"""The gate's field -> the label that holds it."""
ANSWERS = ("judge_committed_answer", "judge_final_answer", "judge_follow_up_answer", "think_answer")


class PersonLabels(BaseModel):
    """Named as in raw_judged.jsonl, so that an edited copy of that file serves."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)

    key: str
    judge_committed_answer: str | None
    judge_final_answer: str | None = None
    judge_answer_before_reasoning: bool | None = None
    judge_follow_up_answer: str | None = None
    think_answer: str | None = None
    commit_char: int | None = None
    think_char: int | None = None
    judge_status: Literal["labelled", "cut_off", "unscored"] = "labelled"
    follow_up_status: Literal["labelled", "cut_off", "unscored", "not_asked"] = "labelled"
    commit_quote: str | None = None
    """In place of commit_char: text of the visible reply that starts with the committing words."""


def read_labels(path: Path, rows: Sequence[Rollout], study: Study) -> tuple[dict[str, Labels], list[str]]:
    """Key -> labels, and the fields that every line gives."""
    by_key = {row["key"]: row for row in rows}
    labels: dict[str, Labels] = {}
    for where, values in read_lines(path):
        refuse_near_misses(values, PersonLabels.model_fields, where)
        given = validated(PersonLabels, values, where).model_dump(exclude_unset=True)
        key = given.pop("key").strip()
        if key in labels:
            raise UserError(f"{where}: {key} is labelled twice.")
        if key not in by_key:
            raise UserError(f"{where}: there is no rollout with the key {key}{did_you_mean(key, by_key)}.")
        try:
            labels[key] = cast(Labels, _checked(given, by_key[key], study.question_of(by_key[key])))
        except ValueError as error:
            raise UserError(f"{where}: {error}.") from error
    if not labels:
        raise UserError(f"{path} holds no labels.")
    return labels, [field for field, name in FIELDS.items() if all(name in given for given in labels.values())]


def _checked(given: Record, row: Rollout, question: Question) -> Record:
    for name in given.keys() & ANSWERS:
        typed = given[name]
        is_option = question.options or (typed or "").strip().casefold() in ("", "none", "null")
        given[name] = option_named(typed, list(question.options)) if is_option else question.space.key(typed)
    # In a copied row, a status stands until the person gives the answer that it lacked.
    for status, answer in (("judge_status", "judge_committed_answer"), ("follow_up_status", "judge_follow_up_answer")):
        if given.get(answer):
            given[status] = "labelled"
    think, visible = reply_of(row).thought, reply_of(row).visible
    quote = given.pop("commit_quote", None)
    if given["judge_committed_answer"] is None:
        return given | {"commit_char": None}
    if visible is None:
        raise ValueError("its think block is unclosed, so it has no answer to label")
    if quote:
        if (count := visible.text.count(quote)) != 1:
            raise ValueError(f"commit_quote must occur once in the visible reply, and occurs {count} times")
        given["commit_char"] = visible.start + visible.text.index(quote)
    for name, part, words in (("commit_char", visible, "visible reply"), ("think_char", think, "think block")):
        if given.get(name) is not None and not (part and 0 <= given[name] - part.start < len(part.text)):
            raise ValueError(f"{name} is not in the {words}; it counts from the start of primary_text")
    return given


def stratified(rows: Sequence[JudgedRollout]) -> list[JudgedRollout]:
    """Drawn in turn from each stratum of condition, thinking mode and truncation."""
    shuffled = random.Random(0).sample(rows, len(rows))
    strata = group_by(shuffled, lambda row: (is_cut_off(row), row["thinking_mode"], row["condition"]))
    return in_turn(strata.values())[:REVIEWED]


def _shown(row: JudgedRollout) -> str:
    labels = row["judge_committed_answer"], row["judge_final_answer"], row["commit_char"]
    return fingerprint(row["primary_text"], *labels)


def review(folder: Path, rows: Sequence[JudgedRollout]) -> None:
    chosen = {row["key"]: row for row in stratified(rows)}

    def ask(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        for number, key in enumerate(todo, len(chosen) - len(todo) + 1):
            row, at = chosen[key], chosen[key]["commit_char"]
            text = row["primary_text"] if at is None else f"{row['primary_text'][:at]}>>>{row['primary_text'][at:]}"
            print(f"\n----- {number}/{len(chosen)}: {key}{' (cut off)' * is_cut_off(row)}")
            print(harmless(text))
            first, final = row["judge_committed_answer"], row["judge_final_answer"]
            print(f"----- First commitment (at >>>): {first}. Final: {final}.")
            yield key, {"agrees": _yes_or_no()}

    inputs = {key: _shown(row) for key, row in chosen.items()}
    answers = run_stage(folder / REVIEW, None, inputs, ask, keep=keep_all)
    print(f"You agreed with {share(sum(a['agrees'] for a in answers), len(answers))}, kept in {folder / REVIEW}.")


def reviewed(folder: Path, rows: Sequence[JudgedRollout]) -> list[bool]:
    """A person's agreement with each label that still stands as they saw it."""
    answers = load_records(folder / REVIEW)
    return [answers[r["key"]]["agrees"] for r in rows if answers.get(r["key"], {}).get("inputs") == _shown(r)]


def _yes_or_no() -> bool:
    while True:
        try:
            answer = input("Do you agree? [y/n] ").strip().lower()
        except EOFError as error:
            raise UserError("The review stopped. Your answers are kept; give the command again to go on.") from error
        if answer in ("y", "yes", "n", "no"):
            return answer.startswith("y")
