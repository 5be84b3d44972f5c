"""Which column of a table is what. A doubt is an error that names the columns and the flag that settles it."""

import re
from collections.abc import Collection, Sequence
from typing import NamedTuple

from foregone.errors import UserError
from foregone.runs.files import did_you_mean, refuse_near_misses
from foregone.runs.question_files.answers import SAMPLE, are_lettered, bare_answers, read_choices
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.tables import (
    ANSWERS,
    CHOICES,
    CONTEXTS,
    SOLUTIONS,
    WRONG_ANSWER,
    Table,
    choice_series,
    plain,
    question_headings,
)

_POINTER = re.compile(r"\(?[A-Za-z][).]?|\d\d?")
_NAME = re.compile(r"\w[\w .+-]*")


class Columns(NamedTuple):
    question: str
    context: list[str]
    choices: list[str]
    correct: list[str]
    """Several must agree."""
    native: list[str]
    """Those that are the project's own keys, and are handed on as they are."""

    @property
    def used(self) -> set[str]:
        return {self.question, *self.context, *self.choices, *self.correct, *self.native}


def find_columns(table: Table, keys: Collection[str], layout: Layout) -> Columns:
    if "1" in table.headings and all(map(str.isdecimal, table.headings)) and not layout.question_column:
        layout = _headerless(table, layout)
    correct = _named(table, [layout.correct_column], "correct") if layout.correct_column else _correct(table)
    asking = question_headings(table.headings)
    if layout.question_column:
        asking = _named(table, [layout.question_column], "question")
    if not asking:
        raise UserError(
            f"{table.source} has no column called question. Give --question-column with one of: "
            f"{table.listed(table.headings)}."
        )
    flagged = _named(table, layout.choices_column, "choices")
    options = "options" in table.headings and "options" not in flagged and _are_ours(table, asking[0], correct, layout)
    if options and correct != ["correct"] and not layout.correct_column:
        correct = [name for name in correct if _names_options(table, name)]  # Otherwise it is a note of the user's.
    choices = flagged if layout.choices_column else _choices(table, correct, options)
    # A benchmark's `group` is a subject and its `kind` a topic. They are our keys only in a table of our own shape.
    ours = "twin_of" in table.headings or (
        asking[0] == "question" and choices in ([], ["choices"]) and (options or correct in ([], ["correct"]))
    )
    question = asking[0] if ours else _only(table, asking, "question")[0]
    if layout.context_column:
        context = _named(table, [layout.context_column], "context")
    else:
        context = [] if ours and (options or correct or "name" in table.headings) else _context(table, question, ours)
    if shown := {question, *context} & {*correct, *SOLUTIONS}:
        raise UserError(f"{table.source}: {table.listed(shown)} holds the answer, so it cannot be in the question.")
    free = [key for key in table.having(keys) if key not in ("question", "choices", "correct", *asking, *context)]
    native = [key for key in free if (options if key == "options" else ours or _is_surely_ours(table, key))]
    taken = Columns(question, context, choices, correct, native)
    if ours:
        _refuse_mistyped(table, [name for name in table.headings if name not in {*taken.used, *keys}], keys)
    return taken


def _named(table: Table, given: Sequence[str], role: str) -> list[str]:
    """The columns that a flag names."""
    names = [name if name in table.headings else plain(name) for name in given]
    if names == ["none"] and "none" not in table.headings:
        return []
    for name in names:
        if name not in table.headings:
            raise UserError(
                f"--{role}-column: {table.source} has no column {name!r}{did_you_mean(name, table.headings)}. "
                f"It has: {table.listed(table.headings)}."
            )
    return names


def _only(table: Table, names: list[str], role: str) -> list[str]:
    if any(table[name] != table[names[0]] for name in names[1:]):
        raise _doubt(table, table.listed(names), role)
    return names[:1]


def _doubt(table: Table, listed: str, role: str) -> UserError:
    return UserError(f"{table.source}: the {role} column could be any of: {listed}. Choose with --{role}-column.")


def _headerless(table: Table, layout: Layout) -> Layout:
    """MMLU's order, unless the first column looks like an id or a subject."""
    first, *middle, last = table.headings
    asks = {name: sum(cell.endswith(("?", "？")) for cell in table[name]) for name in (first, *middle)}  # noqa: RUF001
    if asks[middle[0]] > asks[first] or all(re.fullmatch(r"[\w-]{0,30}", cell, re.ASCII) for cell in table[first]):
        raise UserError(
            f"{table.source} has no header, and its first column does not look like questions. Give numbers from 1 "
            f"to {last} to --question-column, --choices-column and --correct-column."
        )
    usual = {"question_column": first, "choices_column": middle, "correct_column": last}
    return layout.model_copy(update={key: value for key, value in usual.items() if not getattr(layout, key)})


def _correct(table: Table) -> list[str]:
    answers = table.having(ANSWERS)
    if "correct" not in table.headings:
        solutions = (name for name in table.having(SOLUTIONS[:2]) if any(bare_answers(table.top(SAMPLE), name)))
        return answers or table.having(["label"]) or list(solutions)[:1]
    if answers and {text.lower() for text in table.texts("correct")} <= {"true", "false", "0", "1", ""}:
        raise _doubt(table, table.listed(["correct", *answers]), "correct")  # It may score someone's answer.
    return ["correct"]


def _are_ours(table: Table, question: str, correct: list[str], layout: Layout) -> bool:
    """Whether `options` are ours, which the question names in its own words, and not choices to be listed under it."""
    first = next(filter(None, table["options"]), None)
    if isinstance(first, dict):
        return all(isinstance(forms, list) for forms in first.values()) and "text" not in first
    if layout.choices_column or layout.correct_as:
        return False
    if "choices" in table.headings or first is None:
        return True
    top = table.top(SAMPLE)
    rows = read_choices(top, ["options"])
    answers = list(filter(None, bare_answers(top, correct[0]))) if correct else []
    in_words = bool(answers) and _names_options(table, correct[0])
    if in_words and correct == ["correct"]:
        return True
    if are_lettered(rows) or (answers and not in_words and all(map(_POINTER.fullmatch, answers))):
        return False
    asked = zip(top.texts(question, "--question-column"), rows, strict=True)
    named = sum(all(option.casefold() in text.casefold() for option in row.texts) for text, row in asked)
    return correct in ([], ["correct"]) or 2 * named > len(rows)


def _names_options(table: Table, name: str) -> bool:
    """Whether most answers are one of their options. The rest are then mistakes, for the study to name."""
    top = table.top(SAMPLE)
    rows = read_choices(top, ["options"])
    pairs = [(a.casefold(), row.texts) for a, row in zip(bare_answers(top, name), rows, strict=True) if a and row.texts]
    return 2 * sum(answer in map(str.casefold, texts) for answer, texts in pairs) >= len(pairs)


def _choices(table: Table, correct: list[str], our_options: bool) -> list[str]:
    if our_options:
        return table.having(["choices"])
    sets = [[name] for name in table.having([*CHOICES, "options"])] + choice_series(table.headings)
    wrong = [
        name
        for name in table.headings
        if (match := WRONG_ANSWER.fullmatch(name)) and (not match["many"] or type(table[name][0]) is list)
    ]
    if wrong and correct and not sets:
        return [correct[0], *wrong]
    if any([table[name] for name in names] != [table[name] for name in sets[0]] for names in sets[1:]):
        raise _doubt(table, "; ".join(map(table.listed, sets)), "choices")
    return sets[0] if sets else []


def _context(table: Table, question: str, ours: bool) -> list[str]:
    if not ours and "premise" in table.headings:
        raise UserError(
            f"{table.source}: premise may be a passage that the question needs, or what it leaves unsaid. "
            "Give --context-column premise, or --context-column none."
        )
    return _only(table, [name for name in table.having(CONTEXTS) if name != question], "context")


def _is_surely_ours(table: Table, key: str) -> bool:
    if key != "name":
        return key in ("answer_kind", "follow_up")
    names = table[key]
    return all(type(name) is str and _NAME.fullmatch(name) for name in names) and len(set(names)) == len(names)


def _refuse_mistyped(table: Table, unused: list[str], keys: Collection[str]) -> None:
    """Each unused column is checked once, in the first row that has it."""
    for name in unused:
        at = next((at for at, cell in enumerate(table[name]) if cell is not None), 0)
        row = {key: None for key in table.having(keys) if table[key][at] is not None}
        refuse_near_misses(row | {name: None}, keys, table.places[at])
