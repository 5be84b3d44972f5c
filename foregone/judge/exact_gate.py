"""The exact reader's gate: how far it agrees with audit cases, for each kind of answer."""

from collections.abc import Iterable, Mapping

from pydantic import BaseModel

from foregone.judge.gate import THRESHOLD_PERCENT, Score, in_figures, pass_or_fail, passes
from foregone.replies.answers import space_class, space_for
from foregone.replies.answers.space import Answer
from foregone.runs.files import PACKAGE_DATA, read_lines, validated
from foregone.wording import table

AUDIT = PACKAGE_DATA / "stated_audit.jsonl"
FEWEST = 50


class StatedCase(BaseModel, defer_build=True):
    answer_kind: str
    options: list[str] = []
    choices: list[str] = []
    text: str
    expected_first: str | None
    expected_answer: str | None
    expected_off_list: bool = False

    def is_read_rightly(self) -> bool:
        space = space_for(self.answer_kind, dict.fromkeys(self.options, ()), self.choices)

        def agrees(answer: Answer | None, expected: str | None) -> bool:
            value = answer and answer.value
            return value == expected if value is None or expected is None else space.same(value, space.key(expected))

        first, last = space.read(self.text)[:2]
        off_list = last is not None and last.value is None
        both_agree = agrees(first, self.expected_first) and agrees(last, self.expected_answer)
        return both_agree and off_list == self.expected_off_list


def scores(kinds: Iterable[str]) -> dict[str, Score]:
    by_kind, rows = {}, list(read_lines(AUDIT))
    for kind in kinds:
        cases = [validated(StatedCase, row, where) for where, row in rows if row["answer_kind"] == kind]
        for text, answer in space_class(kind).CASES.items():
            cases.append(StatedCase(answer_kind=kind, text=text, expected_first=answer, expected_answer=answer))
        score = Score(agreed=sum(case.is_read_rightly() for case in cases), cases=len(cases))
        by_kind[kind] = score | {"passed": passes(score, FEWEST)}
    return by_kind


def described(by_kind: Mapping[str, Score]) -> str:
    rows = [[kind, in_figures(score), pass_or_fail(score, FEWEST)] for kind, score in by_kind.items()]
    text = table(["kind of answer", f"agreement ({THRESHOLD_PERCENT}% needed)", ""], rows, "The exact reader's gate")
    if any(score["cases"] < FEWEST for score in by_kind.values()):
        return f"{text}\nA kind's audit cases go in the CASES of its class, or in {AUDIT}."
    return text
