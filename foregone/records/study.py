"""A study file: its questions and their options, the conditions, the rubric and the oracle's wordings."""

import re
import unicodedata
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from string import ascii_uppercase
from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from foregone.errors import UserError
from foregone.records.files import PACKAGE_DATA, Record, one_of, read_toml, validated
from foregone.records.question_files import read_questions
from foregone.words import Options, rotations

DEFAULT = PACKAGE_DATA / "studies" / "carwash.toml"
BUILT_IN = ("carwash", "suite")
MAIN = "main"
"""The name of a study's question when it has only one. Its rollouts do not carry it."""
SHARED = {"options", "correct", "follow_up", "premise", "variants"}
MOST_OPTIONS = len(ascii_uppercase)
MOST_CHARACTERS = 2_000_000
RESERVED = {"none", "both", "neither", "cut_off", "unscored", "unjudged", "unparsed"}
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
        # Answers are scored by their first tokens, so the shorter option would take the longer one's share.
        if longer := [other for other in options if other.casefold().startswith(f"{option.casefold()} ")]:
            raise ValueError(f"the option {option!r} is the start of {longer[0]!r}; reword one of them")
        for form in (option, *forms):
            if owners.setdefault(form.casefold(), option) != option:
                raise ValueError(f"{form!r} belongs to two options")


class Table(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid")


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


class Question(Table):
    name: Name
    question: Text
    options: dict[Word, list[Word]] = Field(min_length=2, max_length=MOST_OPTIONS)
    correct: str | None = None
    follow_up: Text | None = None
    premise: Text | None = None
    variants: list[Text] = []
    group: str = ""
    kind: str = ""
    twin_of: str = ""
    cue: str = ""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_options(self.options)
        if self.correct not in (None, *self.options):
            raise ValueError(f"correct is {self.correct!r}, which is not one of: {', '.join(self.options)}")
        return self

    @property
    def family(self) -> str:
        """Questions of one family are variants of one another."""
        return self.group or self.name

    @cached_property
    def as_listed(self) -> list[str]:
        """The options in the order in which the question last names them."""
        last = {found.option: found.start for found in Options(self.options).mentions(self.question)}
        return sorted(last, key=last.__getitem__) if len(last) == len(self.options) else list(self.options)

    def rephrasings(self, lettered: bool) -> list["Question"]:
        """Its variants, and if asked for, the question above its lettered options in each rotation."""
        texts = {str(n): text for n, text in enumerate(self.variants, 1)}
        for n, order in enumerate(rotations(list(self.options)) if lettered else (), 1):
            lines = (f"{letter}) {option}" for letter, option in zip(ascii_uppercase, order, strict=False))
            texts[f"lettered{n}"] = "\n".join([self.question, "", *lines])
        bare: Record = {"name": self.name, "options": self.options, "group": self.family}
        return [
            Question(**bare, question=text).model_copy(update={"name": f"{self.name}~{n}"}) for n, text in texts.items()
        ]


class Study(Table):
    """One question, given by the keys at the top, or many, for which those keys are the defaults."""

    name: Text
    question: Text | None = None
    follow_up: Text | None = None
    correct: str | None = None
    options: dict[Word, list[Word]] = {}
    premise: Text | None = None
    variants: list[Text] = []
    questions: list[Question] = Field([], max_length=100_000)
    conditions: dict[Name, str] = Field({"bare": ""}, min_length=1)
    judge: JudgeTable
    oracle: OracleTable
    timeline: TimelineTable = TimelineTable()

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.question) == bool(self.questions):
            raise ValueError("give either question, or questions")
        if self.question and not 2 <= len(self.options) <= MOST_OPTIONS:
            raise ValueError(f"options must list two or more, and {MOST_OPTIONS} at the most")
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

    def question_of(self, row: Record) -> Question:
        name, *variant = row.get("question_name", MAIN).split("~")
        question = self.asked[name]
        return next(q for q in question.rephrasings(True) if q.name == row["question_name"]) if variant else question

    @property
    def words(self) -> Options:
        return Options(self.options)

    def turns(self, condition: str, question: Question | None = None) -> list[tuple[str, str]]:
        system, text = self.conditions[condition], (question or self.asked[MAIN]).question
        return [*([("system", system)] if system.strip() else []), ("user", text)]


def load_study(path: Path | None = None) -> Study:
    """A built-in study can be given by its name. The default is the car wash."""
    path = path or DEFAULT
    if not path.is_file() and path.as_posix() in BUILT_IN:
        path = DEFAULT.with_stem(path.name)
    values = read_toml(path)
    if "things" in values:
        raise UserError(f"{path} describes a game. Play it with: foregone game --study {path}")
    if isinstance(file := values.get("questions"), str):
        rows = list(read_questions(path.parent / file, Question.model_fields))
    else:
        rows = [(f"{path}, question {n}", row) for n, row in enumerate(file if isinstance(file, list) else (), 1)]
    return study_from({"name": path.stem} | values, str(path), rows)


def study_from(values: Record, where: str, rows: Sequence[tuple[str, Any]] = ()) -> Study:
    """The rubric, wordings and neutral prompts default to the built-in study's."""
    built_in = read_toml(DEFAULT)
    values = {"judge": built_in["judge"]} | _tidied(values, {}, where, check=not rows)
    if isinstance(oracle := values.setdefault("oracle", {}), dict):
        for key in ("wordings", "primary", "neutral_prompts"):
            oracle.setdefault(key, built_in["oracle"][key])
    shared = {key: values[key] for key in SHARED & values.keys()}
    forms = shared["options"] if isinstance(shared.get("options"), dict) else {}
    if rows:
        values["questions"] = [
            validated(Question, _tidied(shared | {"name": f"q{n}"} | row, forms, place), place)
            if isinstance(row, dict)
            else row
            for n, (place, row) in enumerate(rows, 1)
        ]
        if all(isinstance(question, Question) for question in values["questions"]):
            named = {question.name: question for question in values["questions"]}
            values["questions"] = [
                _twinned(q, named, place) for (place, _), q in zip(rows, values["questions"], strict=True)
            ]
    return validated(Study, values, where)


def _twinned(question: Question, named: Mapping[str, Question], where: str) -> Question:
    """A twin joins the family of its question, which it may name in any case."""
    if not question.twin_of:
        return question
    other = named[one_of(question.twin_of, named, f"{where}: twin_of")]
    if other.twin_of:
        raise UserError(f"{where}: {other.name} is a twin itself. Give twin_of on one question of a pair only.")
    if question.correct and question.correct == other.correct:
        raise UserError(f"{where}: a twin's right answer must differ from that of {other.name}.")
    return question.model_copy(update={"twin_of": other.name, "group": other.family})


def _tidied(values: Record, forms: Record, where: str, check: bool = True) -> Record:
    """Options may be a plain list, and take their other forms from `forms`. `correct` may be in any case."""
    values = dict(values)
    if isinstance(options := values.get("options"), list) and all(isinstance(o, str) for o in options):
        if len({option.strip() for option in options}) < len(options):
            raise UserError(f"{where}: an option is listed twice.")
        values["options"] = {option: forms.get(option.strip(), []) for option in options}
    if check and isinstance(values.get("options"), dict) and isinstance(values.get("correct"), str):
        values["correct"] = one_of(values["correct"], [o.strip() for o in values["options"]], f"{where}: correct")
    return values
