"""A study file: its questions and their options, the conditions, the rubric and the oracle's wordings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from string import ascii_uppercase
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator, with_config
from typing_extensions import TypedDict  # Before Python 3.12, pydantic takes no other.

from foregone.replies.answers import KINDS, space_for
from foregone.replies.answers.space import CLOSING, Space
from foregone.replies.reply import Markers
from foregone.replies.words import Words, rotations
from foregone.runs.files import did_you_mean

MAIN = "main"
"""The name of a study's question when it has only one. Its rollouts do not carry it."""
SHARED = {"options", "choices", "answer_kind", "instruction", "correct", "follow_up", "premise", "variants"}
MOST_OPTIONS = len(ascii_uppercase)
MOST_CHARACTERS = 2_000_000
MOST_QUESTIONS = 100_000
RESERVED = {"none", "both", "neither", "off_list", "cut_off", "unscored", "unjudged", "unparsed"}
"""Outcomes that are counted beside the options."""

Text = Annotated[str, StringConstraints(pattern=r"\S", max_length=MOST_CHARACTERS)]
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _name(text: str) -> str:
    # Accents and vowel signs are parts of letters, which \w does not know.
    if not re.fullmatch(r"\w[\w .+-]*", "".join(c for c in text if not unicodedata.category(c).startswith("M"))):
        raise ValueError("a name holds only letters, digits, spaces and _ . + -")
    return text


Name = Annotated[str, AfterValidator(_name)]
"""Part of a record's key, and typed in flags."""


def check_options(options: Mapping[str, Sequence[str]]) -> None:
    owners: dict[str, str] = {}
    for option, forms in options.items():
        if option.casefold() in RESERVED:
            raise ValueError(f"an option cannot be called {option!r}, which is the name of an outcome")
        for form in (option, *forms):
            if owners.setdefault(form.casefold(), option) != option:
                raise ValueError(f"{form!r} belongs to two options")


def check_kind(kind: str | None, options: Collection[str], choices: Collection[str]) -> None:
    if kind is not None and kind not in KINDS:
        raise ValueError(f"answer_kind is {kind!r}, which is not one of: {', '.join(KINDS)}{did_you_mean(kind, KINDS)}")
    if options and choices:
        raise ValueError("give either options, or choices")
    if not (kind or options or choices):
        raise ValueError("give options, choices, correct or answer_kind, which tell what kind of answer to read")
    for name, listed in (("options", options), ("choices", choices)):
        if listed and kind not in (None, name):
            raise ValueError(f"answer_kind is {kind}, so there can be no {name}")
        if (listed or kind == name) and not 2 <= len(listed) <= MOST_OPTIONS:
            raise ValueError(f"{name} must list two or more, and {MOST_OPTIONS} at the most")


def absent(default: Any = None) -> Any:
    """A key that is recorded only when it is given, so that it changes no fingerprint of a run without it."""
    return Field(default, exclude_if=lambda value: value == default)


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", defer_build=True)


class JudgeTable(Table):
    rubric: Text


class OracleTable(Table):
    wordings: dict[Name, Text]
    primary: str
    neutral_prompts: list[Text] = Field(min_length=1)
    select_from: list[str] = []
    keep_out: list[Word] = []


class TimelineTable(Table):
    forcing: Text = "Options: {options}.\nMy choice:"
    aside: Text = "Let me think about this for a moment."
    telling: Text = absent("I should answer {answer}.")


class ThoughtTable(Table):
    open: Word
    close: Word


@with_config(extra="allow")
class QuestionSource(TypedDict, total=False):
    """How a study's file of questions was read."""

    columns: dict[str, str]
    questions: int
    shuffle_seed: int | None


class Question(Table):
    name: Name
    question: Text
    options: dict[Word, list[Word]] = Field(default_factory=dict)
    choices: tuple[Text, ...] = absent(())
    answer_kind: str | None = absent()
    instruction: Text | None = absent()
    """Follows the question, and asks for a final answer."""
    correct: str | None = None
    follow_up: Text | None = None
    premise: Text | None = None
    variants: list[Text] = Field(default_factory=list)
    group: str = ""
    kind: str = ""
    twin_of: str = ""
    cue: str = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_kind(self.answer_kind, self.options, self.choices)
        check_options(self.options)
        if self.options and self.correct not in (None, *self.options):
            raise ValueError(f"correct is {self.correct!r}, which is not one of: {', '.join(self.options)}")
        return self

    @cached_property
    def space(self) -> Space:
        return space_for(self.answer_kind, self.options, self.choices)

    @property
    def listed(self) -> list[str]:
        """Its options, or its choices' letters. An open question has none."""
        return list(self.space.listed)

    @property
    def prompt(self) -> str:
        return "\n\n".join(filter(None, [self.space.shown(self.question), self.instruction]))

    @property
    def family(self) -> str:
        """Questions of one family are variants of one another."""
        return self.group or self.name

    @cached_property
    def as_listed(self) -> list[str]:
        """The options in the order in which the question last names them."""
        if not self.options:
            return self.listed
        last = {mention.option: mention.start for mention in Words(self.options).mentions(self.question)}
        return sorted(last, key=last.__getitem__) if len(last) == len(self.options) else self.listed

    def rephrasings(self, lettered: bool) -> list["Question"]:
        """Its variants, and if asked for, the question above its lettered options in each rotation."""
        texts = {str(n): text for n, text in enumerate(self.variants, 1)}
        for n, order in enumerate(rotations(list(self.options)) if lettered and self.options else (), 1):
            lines = (f"{letter}) {option}" for letter, option in zip(ascii_uppercase, order, strict=False))
            texts[f"lettered{n}"] = "\n".join([self.question, "", *lines])
        bare = self.model_dump(include={"name", "options", "choices", "answer_kind", "instruction"})
        bare["group"] = self.family
        questions = {n: Question(**bare, question=text) for n, text in texts.items()}
        return [question.model_copy(update={"name": f"{self.name}~{n}"}) for n, question in questions.items()]


class Study(Table):
    """One question, given by the keys at the top, or many, for which those keys are the defaults."""

    name: Text
    question: Text | None = None
    follow_up: Text | None = None
    correct: str | None = None
    options: dict[Word, list[Word]] = {}
    choices: tuple[Text, ...] = absent(())
    answer_kind: str | None = absent()
    instruction: Text | None = absent()
    closing: Text = absent(CLOSING)
    """The words that ask a reply for the final answer that it did not give."""
    thought: ThoughtTable | None = absent()
    source: QuestionSource | None = absent()
    premise: Text | None = None
    variants: list[Text] = []
    questions: list[Question] = Field([], max_length=MOST_QUESTIONS)
    conditions: dict[Name, str] = Field({"bare": ""}, min_length=1)
    judge: JudgeTable
    oracle: OracleTable
    timeline: TimelineTable = TimelineTable()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.question) == bool(self.questions):
            raise ValueError("give either question, or questions")
        if self.question:
            check_kind(self.answer_kind, self.options, self.choices)
        check_options(self.options)
        if repeated := [name for name, count in Counter(q.name for q in self.questions).items() if count > 1]:
            raise ValueError(f"two questions are called {repeated[0]!r}")
        references: list[tuple[str, str, Collection[str]]] = [
            ("oracle.primary", self.oracle.primary, self.oracle.wordings),
            *(("oracle.select_from", name, self.conditions) for name in self.oracle.select_from),
        ]
        for key, value, known in references:
            if value not in known:
                raise ValueError(f"{key} is {value!r}, which is not one of: {', '.join(known)}")
        return self

    @cached_property
    def asked(self) -> dict[str, Question]:
        if self.questions:
            return {question.name: question for question in self.questions}
        return {MAIN: Question(name=MAIN, **self.model_dump(include=SHARED | {"question"}))}

    def question_of(self, row: Mapping[str, Any]) -> Question:
        name, *variant = row.get("question_name", MAIN).split("~")
        question = self.asked[name]
        return next(q for q in question.rephrasings(True) if q.name == row["question_name"]) if variant else question

    @property
    def words(self) -> Words:
        return Words(self.options)

    @property
    def has_sites(self) -> bool:
        """The paper's oracle stages take one question, with options."""
        return bool(self.question and self.options)

    @property
    def markers(self) -> Markers | None:
        return Markers(self.thought.open, self.thought.close) if self.thought else None

    def turns(self, condition: str, question: Question | None = None) -> list[tuple[str, str]]:
        system, text = self.conditions[condition], (question or self.asked[MAIN]).prompt
        return [*([("system", system)] if system.strip() else []), ("user", text)]
