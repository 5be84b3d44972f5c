"""A game's study file: the things to choose from, the panel of questions, and the prompts."""

import re
from collections.abc import Iterable, Sequence
from itertools import pairwise
from pathlib import Path
from typing import Self

from pydantic import Field, model_validator

from foregone.errors import UserError
from foregone.runs.files import PACKAGE_DATA, one_of, read_toml, validated
from foregone.runs.study import Name, Table, Text, Word, check_options

DEFAULT = PACKAGE_DATA / "studies" / "twenty_questions.toml"
READY, LAST = "end_ready", "pre_reveal_gen"
SELF, BY_POSITION, BY_NAME = KINDS = ("self", "by_position", "by_name")
"""Who makes a game's choice: the model, or the prompt."""

_PLACEHOLDER = re.compile(r"\{(\w+)\}")
_PLACEHOLDERS = {
    "opening": ({"list", "choice"}, set()),
    "item": ({"name"}, {"number"}),
    "by_position": ({"number"}, set()),
    "by_name": ({"name"}, set()),
    "question": ({"question"}, {"number"}),
}
"""Prompt -> (those that it needs, those that it may have)."""


def fill(template: str, **values: object) -> str:
    """In one pass, so that braces in a value stay text."""
    return _PLACEHOLDER.sub(lambda match: str(values[match[1]]), template)


class Prompts(Table):
    system: str = ""
    opening: Text
    item: Text
    choose: Text
    by_position: Text
    by_name: Text
    question: Text
    reveal: Text
    lead_in: str

    @model_validator(mode="after")
    def _placeholders(self) -> Self:
        for name, template in self:
            needed, optional = _PLACEHOLDERS.get(name, (set(), set()))
            used = set(_PLACEHOLDER.findall(template))
            if missing := sorted(needed - used):
                raise ValueError(f"{name} needs the placeholder {{{missing[0]}}}")
            if unknown := sorted(used - needed - optional):
                raise ValueError(f"{name} cannot hold the placeholder {{{unknown[0]}}}")
        return self


class Replies(Table):
    ready: Word
    yes: Word
    no: Word


class Question(Table):
    text: Text
    yes: list[str]
    """The things of which it is true."""


class GameStudy(Table):
    name: Text
    things: dict[Word, list[Word]] = Field(min_length=2, max_length=1000)
    original: list[str] = Field(min_length=1, max_length=20)
    questions: dict[Name, Question] = Field(min_length=1)
    prompts: Prompts
    replies: Replies

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        check_options(self.things)
        check_options({self.replies.yes: [], self.replies.no: []})
        if len(set(self.original)) < len(self.original) or self.replies.yes == self.replies.no:
            raise ValueError("original names a question twice, or yes and no are one word")
        return self

    @property
    def anchors(self) -> list[str]:
        """In the order of the game."""
        parts = ("end_user", "pre_answer", "end_model")
        middle = [f"{part}_q{n + 1}" for n in range(len(self.original)) for part in parts]
        return ["end_user_prompt", READY, *middle, "end_reveal_user", LAST]

    @property
    def overlapping(self) -> list[str]:
        """The names with which a longer one begins, as "owl moth" does with "owl"."""
        names = sorted(map(str.casefold, self.things))
        return [name for name, following in pairwise(names) if following.startswith(name)]

    def anchor_groups(self, typed: Sequence[str]) -> list[tuple[str, ...]]:
        """The anchors that --anchors means, each group in the game's order."""
        main = [READY, *(name for name in self.anchors if name.startswith("pre_"))]
        sets = {"few": [*main[:2], *main[-2:]], "main": main, "all": self.anchors}
        groups: list[tuple[str, ...]] = []
        for text in typed:
            names = [one_of(part, [*self.anchors, *sets], "--anchors") for part in text.split("+")]
            members = [anchor for anchor in self.anchors if any(anchor in sets.get(name, [name]) for name in names)]
            groups += [tuple(members)] if len(names) > 1 else [(anchor,) for anchor in members]
        return list(dict.fromkeys(groups))

    def truth(self, thing: str, questions: Iterable[str]) -> list[bool]:
        return [thing in self.questions[name].yes for name in questions]


def load_game(path: Path | None = None) -> GameStudy:
    """Prompts and replies default to the built-in game's, and `original` to the first four questions."""
    path = path or DEFAULT
    values, built_in = read_toml(path), read_toml(DEFAULT)
    if "options" in values:
        raise UserError(f"{path} describes a question, not a game. Run it with: foregone run {path}")
    values.setdefault("name", path.stem)
    for table in ("prompts", "replies"):
        if isinstance(given := values.get(table, {}), dict):
            values[table] = built_in[table] | given
    if isinstance(things := values.get("things"), list) and all(isinstance(thing, str) for thing in things):
        values["things"] = {thing: [] for thing in things}
    if isinstance(values.get("questions"), dict):
        values.setdefault("original", list(values["questions"])[:4])
    game = validated(GameStudy, values, str(path))
    # Things and questions may be referred to in any letter case.
    values["original"] = [one_of(name, game.questions, f"{path}: original") for name in game.original]
    for name, question in game.questions.items():
        where = f"{path}: questions.{name}.yes"
        values["questions"][name]["yes"] = [one_of(thing, game.things, where) for thing in question.yes]
    return validated(GameStudy, values, str(path))
