"""Labelled cases: the audit set that gates a judge, and the development set that one is trained on."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

from foregone.errors import UserError
from foregone.judge.reading import Part
from foregone.replies.answers.options import Options
from foregone.runs.files import PACKAGE_DATA, read_lines, refuse_near_misses, validated
from foregone.runs.study import MOST_CHARACTERS, Study

AUDIT = sorted((PACKAGE_DATA / "audit").glob("*.jsonl"))
AUDIT_SETS = {
    "carwash": [path for path in AUDIT if not path.name.startswith("other_questions")],
    "general": [path for path in AUDIT if path.name.startswith("other_questions")],
}
DEVELOPMENT = sorted((PACKAGE_DATA / "development").glob("*.jsonl"))


def option_named(value: Any, options: Sequence[str]) -> str | None:
    """An answer as a person types it: an option in any case, or null, "none" or nothing."""
    typed = "none" if value is None else str(value).strip().casefold()
    for option in options:
        if option.strip().casefold() == typed:
            return option
    if typed in ("", "none", "null"):
        return None
    raise ValueError(f"{value!r} is not one of the options: {', '.join(options)}, or null")


class Case(BaseModel):
    """A field that a case leaves out is not checked on it. An answer of null means no commitment."""

    model_config = ConfigDict(frozen=True, defer_build=True)

    text: str = Field(max_length=MOST_CHARACTERS)
    options: list[str]
    question: str = ""
    kind: Annotated[Literal["reply", "real", "follow_up", "thinking"], BeforeValidator(str.lower)] = "reply"
    expected_committed_answer: str | None
    expected_final_answer: str | None = None
    expected_answer_before_reasoning: bool | None = None
    recommendations: list[tuple[str | None, int, int]] = []
    """(option, start, end) for the words that name each recommendation, in order. One off the list has None."""
    tags: list[str] = []
    source: str = ""

    @model_validator(mode="before")
    @classmethod
    def _answers_are_options(cls, values: dict[str, Any]) -> dict[str, Any]:
        keys = {"expected_committed_answer", "expected_final_answer"} & values.keys()
        return values | {key: option_named(values[key], list(map(str, values["options"]))) for key in keys}

    @model_validator(mode="after")
    def _spans_fit(self) -> Self:
        for option, start, end in self.recommendations:
            if option not in (None, *self.options) or not 0 <= start < end <= len(self.text):
                raise ValueError(f"the recommendation {[option, start, end]} does not fit the options or text")
        return self

    @property
    def commitment(self) -> tuple[str, int, int] | None:
        """The first recommendation that is on the list."""
        return next(((option, start, end) for option, start, end in self.recommendations if option), None)

    @property
    def ends_off_list(self) -> bool:
        return bool(self.recommendations) and self.recommendations[-1][0] is None

    def part(self, study: Study) -> Part:
        return Part(self.text, Options({option: study.options.get(option, []) for option in self.options}))


def load_cases(paths: Sequence[Path], study: Study) -> list[Case]:
    """Cases that list no options take the study's. A case given twice counts once."""
    cases: dict[tuple[str, ...], Case] = {}
    for path in paths:
        for where, row in read_lines(path):
            refuse_near_misses(row, Case.model_fields, where)
            case = validated(Case, {"options": list(study.options), **row}, where)
            twin = cases.setdefault((case.text, case.kind, *sorted(case.options)), case)
            if twin.expected_committed_answer != case.expected_committed_answer:
                raise UserError(f"{where}: the same text occurs earlier with another expected answer.")
    if not cases:
        raise UserError(f"There are no cases in {', '.join(map(str, paths))}.")
    return list(cases.values())
