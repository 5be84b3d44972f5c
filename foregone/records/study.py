"""A study file: the question, its options and conditions, the rubric and the oracle's wordings."""

import re
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, StringConstraints, model_validator

from foregone.errors import UserError
from foregone.records.files import PACKAGE_DATA, one_of, read_toml, validated
from foregone.words import Options

DEFAULT = PACKAGE_DATA / "studies" / "carwash.toml"
RESERVED = {"none", "both", "neither", "cut_off", "unscored", "unjudged", "unparsed"}
"""Outcomes that are counted beside the options."""

Text = Annotated[str, StringConstraints(pattern=r"\S")]
Word = Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]


def _name(text: str) -> str:
    if not re.fullmatch(r"\w[\w .+-]*", text):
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


class Study(Table):
    name: Text
    question: Text
    follow_up: Text | None = None
    correct: str
    options: dict[Word, list[Word]] = Field(min_length=2)
    conditions: dict[Name, str] = Field({"bare": ""}, min_length=1)
    judge: JudgeTable
    oracle: OracleTable

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        references: list[tuple[str, str, Collection[str]]] = [
            ("correct", self.correct, self.options),
            ("oracle.primary", self.oracle.primary, self.oracle.wordings),
            *(("oracle.select_from", name, self.conditions) for name in self.oracle.select_from),
        ]
        for key, value, known in references:
            if value not in known:
                raise ValueError(f"{key} is {value!r}, which is not one of: {', '.join(known)}")
        check_options(self.options)
        return self

    @property
    def words(self) -> Options:
        return Options(self.options)

    def turns(self, condition: str) -> list[tuple[str, str]]:
        system = self.conditions[condition]
        return [*([("system", system)] if system.strip() else []), ("user", self.question)]


def load_study(path: Path | None = None) -> Study:
    """The rubric, wordings and neutral prompts default to the built-in study's."""
    path = path or DEFAULT
    values, built_in = read_toml(path), read_toml(DEFAULT)
    if "things" in values:
        raise UserError(f"{path} describes a game. Play it with: foregone game --study {path}")
    values.setdefault("name", path.stem)
    values.setdefault("judge", built_in["judge"])
    if isinstance(oracle := values.setdefault("oracle", {}), dict):
        for key in ("wordings", "primary", "neutral_prompts"):
            oracle.setdefault(key, built_in["oracle"][key])
    if isinstance(options := values.get("options"), list) and all(isinstance(o, str) for o in options):
        values["options"] = {option: [] for option in options}
    if isinstance(values.get("options"), dict) and isinstance(values.get("correct"), str):
        values["correct"] = one_of(values["correct"], [o.strip() for o in values["options"]], f"{path}: correct")
    return validated(Study, values, str(path))
