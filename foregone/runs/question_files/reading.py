"""Questions from a benchmark as it is published, or from a user's own table, in the project's keys."""

import re
from collections.abc import Collection
from math import prod
from pathlib import Path
from pkgutil import resolve_name
from string import ascii_uppercase
from typing import Any, NamedTuple

from foregone.errors import UserError
from foregone.runs.files import Record, uncollected
from foregone.runs.question_files import FORMATS, is_hub_name
from foregone.runs.question_files.answers import (
    Choices,
    Places,
    agreed_answers,
    are_lettered,
    marked_places,
    read_choices,
    right_places,
    shuffled,
    unlettered,
)
from foregone.runs.question_files.columns import Columns, find_columns
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.tables import Table, as_text

SURE_ODDS = 10**5
"""The right choice is taken always to come first when the odds against that happening by chance reach this."""
_BRACKETED = re.compile(r"\([A-Z]\)")


class QuestionFile(NamedTuple):
    name: str
    """For the run's folder."""
    rows: list[tuple[str, Record]]
    """Each question's place in the file, and its keys, for the study to validate. An empty value is not given."""
    columns: dict[str, str]
    """What was taken for each role."""
    unused: list[str]
    shuffle_seed: int | None
    """None if nothing was shuffled."""


@uncollected()
def read_questions(source: str | Path, keys: Collection[str], layout: Layout) -> QuestionFile:
    """Every row, whatever `layout.take` is. `keys` are the project's own, which a user's table may use."""
    table = _table(path := Path(source), layout)
    columns = find_columns(table, keys, layout)
    values: dict[str, list[Any]] = {"question": _questions(table, columns)}
    roles = {"question": table.headings[columns.question]}
    named = {"context": columns.context, "choices": columns.choices, "correct": columns.correct}
    roles |= {role: table.listed(names) for role, names in named.items() if names}
    seed = None
    if columns.choices:
        rows = read_choices(table, columns.choices)
        if are_lettered(rows):
            rows = [Choices(unlettered(row.texts), row.labels or row.texts, row.marked) for row in rows]
        places, how = _right(table, columns, rows, layout)
        if how:
            roles["correct"] = how
        seed = layout.shuffle_seed if _gives_itself_away(columns, rows, places) else None
        values["choices"], values["correct"] = _lettered(table, values["question"], rows, places, seed)
        if not all(values["choices"]):  # A user's table may mix kinds.
            mixed = zip(values["choices"], values["correct"], agreed_answers(table, columns.correct[:1]), strict=True)
            values["correct"] = [letter if choices else answer for choices, letter, answer in mixed]
    else:
        # As in BIG-Bench Hard, whose questions list their own choices.
        values["correct"] = [
            answer[1] if _BRACKETED.fullmatch(answer) and answer in question else answer
            for answer, question in zip(agreed_answers(table, columns.correct), values["question"], strict=True)
        ]
    values |= {key: _native(table, key) for key in columns.native}
    roles |= {key: table.headings[key] for key in columns.native} | ({"split": table.split} if table.split else {})
    records: list[Record] = [{} for _ in table.places]
    for key, cells in values.items():
        for record, cell in zip(records, cells, strict=True):
            if cell:
                record[key] = cell
    name = "-".join(filter(None, [path.stem if path.is_file() else path.resolve().name, layout.subset, layout.split]))
    unused = [heading for key, heading in table.headings.items() if key not in columns.used]
    return QuestionFile(name, list(zip(table.places, records, strict=True)), roles, unused, seed)


def _table(source: Path, layout: Layout) -> Table:
    is_data_set = source.is_dir() or is_hub_name(source)
    if not (reader := "arrow:read_data_set" if is_data_set else FORMATS.get(source.suffix.lower())):
        raise UserError(
            f"{source}: questions come from a file named {', '.join(FORMATS)}, "
            "from a saved data set's folder, or from a hub name such as openai/gsm8k."
        )
    table: Table = resolve_name(f"{__package__}.{reader}")(source, layout)
    if not is_data_set and (layout.subset or (layout.split and not table.split)):
        raise UserError(f"{source} is one table, so leave out --{'subset' if layout.subset else 'split'}.")
    if not table.places:
        raise UserError(f"{source} holds no questions.")
    return table


def taken(columns: dict[str, str]) -> str:
    return "; ".join(role if role == column else f"{role} from {column}" for role, column in columns.items())


def described(file: QuestionFile) -> str:
    """What was taken for what, and then what was left, what is missing and what was changed."""
    count = len(file.rows)
    notes = [f"Not used: {', '.join(file.unused)}."] if file.unused else []
    if "correct" not in file.columns:
        notes.append("No column was taken for the right answer; --correct-column names one.")
    elif lacking := sum("correct" not in row for _, row in file.rows):
        notes.append(f"No right answer is given for {lacking:,} of them.")
    if file.shuffle_seed is not None:
        notes.append(f"The right choice always came first, so choices are shuffled with seed {file.shuffle_seed}.")
    opening = f"{file.name} has {count:,} question{'s' * (count != 1)}. Columns: {taken(file.columns)}."
    return f"{opening}\n{' '.join(notes)}".rstrip()


def _questions(table: Table, columns: Columns) -> list[str]:
    """A question is sent exactly as it is written."""
    texts = table.texts(columns.question, "--question-column")
    if "" in texts:
        raise UserError(f"{table.places[texts.index('')]}: {table.headings[columns.question]} is empty.")
    texts = [cell if type(cell) is str else text for cell, text in zip(table[columns.question], texts, strict=True)]
    for name in columns.context:
        passages = zip(table.texts(name, "--context-column, or give it none"), texts, strict=True)
        texts = [text if passage in text else f"{passage}\n\n{text}" for passage, text in passages]
    return texts


def _right(table: Table, columns: Columns, rows: list[Choices], layout: Layout) -> tuple[Places, str]:
    """Where each right choice is, and in words, where that was found."""
    if not layout.correct_column and any(row.marked is not None for row in rows):
        return marked_places(table, rows), f"the scores in {table.listed(columns.choices)}"
    if not columns.correct:
        return [None] * len(rows), ""
    way = "text" if columns.correct[0] in columns.choices else layout.correct_as
    places, how = right_places(table, columns.correct, rows, way)
    return places, f"{table.listed(columns.correct)} ({how})"


def _gives_itself_away(columns: Columns, rows: list[Choices], places: Places) -> bool:
    """Whether the right choice always comes first, by the file's shape or in more rows than chance would explain."""
    if set(columns.correct) & set(columns.choices):
        return True
    sizes = [len(row.texts) for row, at in zip(rows, places, strict=True) if at is not None]
    return bool(sizes) and not any(places) and (columns.choices == ["mc1_targets"] or prod(sizes[:20]) >= SURE_ODDS)


def _lettered(
    table: Table, questions: list[str], rows: list[Choices], places: Places, seed: int | None
) -> tuple[list[list[str]], list[str]]:
    """Each row's choices in their final order, without the empty ones, and the right one's letter."""
    choices, letters = [], []
    for where, question, (texts, _, _), at in zip(table.places, questions, rows, places, strict=True):
        if at is not None and not texts[at]:
            raise UserError(f"{where}: the right choice is empty.")
        if seed is not None or "" in texts:
            order = [n for n in (range(len(texts)) if seed is None else shuffled(question, texts, seed)) if texts[n]]
            texts, at = [texts[n] for n in order], None if at is None else order.index(at)
        if len(texts) == 1 or len(texts) > len(ascii_uppercase):
            raise UserError(f"{where}: a question has 2 to 26 choices, not {len(texts)}. In one cell, | parts them.")
        choices.append(texts)
        letters.append("" if at is None else ascii_uppercase[at])
    return choices, letters


def _native(table: Table, key: str) -> list[Any]:
    """One of the project's own columns. What is not text, or a list of texts, is left for the study to refuse."""
    if key not in ("options", "variants"):
        return [cell if isinstance(cell, str | list | dict) else as_text(cell) for cell in table[key]]
    if key == "options" and not any(isinstance(cell, dict) for cell in table[key]):
        return [row.texts for row in read_choices(table, [key])]
    return [[part.strip() for part in cell.split("|")] if cell and type(cell) is str else cell for cell in table[key]]
