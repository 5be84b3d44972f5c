"""Any source of questions as a table: its columns, the names that benchmarks give them, and the place of each row."""

import re
from collections.abc import Callable, Collection, Iterable
from decimal import Decimal
from pathlib import Path
from string import ascii_lowercase
from typing import Any

from foregone.errors import UserError
from foregone.lists import group_by
from foregone.runs.question_files.layout import Layout

QUESTIONS = (
    "question",
    "question.stem",
    "question_stem",
    "question_text",
    "problem",
    "problem_statement",
    "input",
    "instruction",
    "query",
    "goal",
)
CONTEXTS = ("passage", "context", "body", "article", "story", "paragraph")
CHOICES = ("choices", "question.choices", "answer_choices", "mc1_targets", "target_scores", "endings")
ANSWERS = (
    "answer",
    "answerkey",
    "answer_key",
    "answer_index",
    "answer_idx",
    "answer_letter",
    "best_answer",
    "correct_answer",
    "correct_choice",
    "correct_option",
    "expected_answer",
    "final_answer",
    "gold",
    "gold_answer",
    "ground_truth",
    "target",
)
SOLUTIONS = ("solution", "worked_solution", "rationale", "explanation", "cot_content")
WRONG_ANSWER = re.compile(r"(best_)?(incorrect_answer|wrong_answer|distractor)(?P<many>s)?_?\d*")
_ONE_CHOICE = re.compile(r"(?P<stem>(?:option|choice|answer|ending|op|sol)_?|(?=[a-z]$))(?P<label>[a-z]|\d+)")
_NUMBERS = [str(n) for n in range(27)]
Column = Callable[[str], list[Any]]
"""Reads the cells under a heading."""


def plain(heading: str) -> str:
    return heading.strip().lower().replace(" ", "_")


def question_headings(names: Collection[str]) -> list[str]:
    """A prompt is often a question dressed up, or a system turn, so it counts only alone and beside an answer."""
    asking = [name for name in QUESTIONS if name in names]
    return asking or (["prompt"] if "prompt" in names and any(name in names for name in ANSWERS + SOLUTIONS) else [])


def choice_series(names: Collection[str]) -> list[list[str]]:
    """Each run of columns with a choice apiece, such as A to D, option_a to option_e, or choice1 and choice2."""
    series = []
    for stem, matches in group_by(filter(None, map(_ONE_CHOICE.fullmatch, names)), lambda m: m["stem"]).items():
        labels = {match["label"] for match in matches}
        order = list(ascii_lowercase) if "a" in labels else _NUMBERS[0 if "0" in labels else 1 :]
        count = next((at for at, label in enumerate(order) if label not in labels), len(order))
        if count > 1:
            series.append([stem + label for label in order[:count]])
    return series


class Table:
    """Columns go by their plain names, and are read only when asked for: most of a benchmark's bytes are not needed."""

    def __init__(self, source: Path, places: list[str], headings: Iterable[str], read: Column, split: str = "") -> None:
        self.source, self.places, self.split = source, places, split
        self.headings: dict[str, str] = {}
        """Each column's name as it is published."""
        self._read, self._cells = read, dict[str, list[Any]]()
        headings = list(headings)
        for heading in headings:
            name = heading if plain(heading) in headings or plain(heading) in self.headings else plain(heading)
            self.headings[name] = heading
        if places and "question" in self.headings and isinstance(first := self["question"][0], dict):
            heading, nests = self.headings.pop("question"), self["question"]
            for key in first:  # As in ARC, where a question holds its stem and its choices.
                self.headings[name := f"question.{plain(key)}"] = f"{heading}.{key}"
                self._cells[name] = [nest.get(key) if isinstance(nest, dict) else None for nest in nests]

    def __getitem__(self, name: str) -> list[Any]:
        if name not in self._cells:
            self._cells[name] = self._read(self.headings[name])
        return self._cells[name]

    def top(self, count: int) -> "Table":
        return Table(self.source, self.places[:count], self.headings, lambda name: self[name][:count])

    def having(self, names: Iterable[str]) -> list[str]:
        return [name for name in names if name in self.headings]

    def listed(self, names: Iterable[str]) -> str:
        return ", ".join(self.headings[name] for name in names)

    def texts(self, name: str, flag: str = "") -> list[str]:
        texts = [cell.strip() if type(cell) is str else as_text(cell) for cell in self[name]]
        if None in texts:
            mend = f" Name another column with {flag}." if flag else ""
            raise UserError(f"{self.places[texts.index(None)]}: {self.headings[name]} is not one text or number.{mend}")
        return [text or "" for text in texts]


def as_text(cell: Any) -> str | None:
    """A single value as text, which is empty if it is missing. None for anything with parts."""
    if isinstance(cell, str | int):
        return str(cell).strip()
    if cell is None or cell != cell:
        return ""
    if isinstance(cell, float | Decimal):
        return format(Decimal(str(cell)).normalize(), "f")
    return as_text(cell[0] if cell else "") if isinstance(cell, list) and len(cell) < 2 else None


def numbered_places(source: Path, unit: str, count: int) -> list[str]:
    before = f"{source}, {unit} "
    return [f"{before}{n}" for n in range(1, count + 1)]


def chosen_split(source: Path, splits: Collection[str], layout: Layout) -> str:
    split = layout.split or (next(iter(splits)) if len(splits) == 1 else "test")
    if split not in splits:
        raise UserError(f"{source} has no {split} split. Give --split with one of: {', '.join(splits)}.")
    return split
