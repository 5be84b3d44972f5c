"""A table's choices and right answers.

Choices come in the shapes that benchmarks give them, and leave as plain texts. A right answer is a choice's
place, or the bare answer out of a worked solution.
"""

import ast
import hashlib
import json
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from string import ascii_lowercase, ascii_uppercase
from typing import Any, NamedTuple

from foregone.errors import UserError
from foregone.replies.statements import key_in
from foregone.runs.question_files.tables import SOLUTIONS, Table, as_text

SAMPLE = 200
"""A file's manner of writing choices is told from this many rows."""
_LABELS = {
    style.format(letters[0]): [style.format(letter) for letter in letters]
    for style in ("{})", "({})", "{}.", "{}:", "{} )")
    for letters in (ascii_uppercase, ascii_lowercase)
}
"""Each style of lettering, by its first label."""
_QUOTED = re.compile(r"""'(?:[^'\\]++|\\.)*+'|"(?:[^"\\]++|\\.)*+\"""")
_PRINTED_LIST = re.compile(rf"\[(?:\s*+(?:{_QUOTED.pattern}),?)++\s*\]")
Places = list[int | None]
"""For each row, where its right choice is among its choices. None where it has no choices or no answer."""
_LETTERS = {letter: at for at, capital in enumerate(ascii_uppercase) for letter in (capital, capital.lower())}
_LETTERED = re.compile(r"\(?([A-Za-z]) ?[).:]\s*(.*)", re.DOTALL)
_NUMBERS = {form: n for n in range(27) for form in (str(n), f"{n}.0")}
_BRIEF = re.compile(r"\S{1,40}|.{1,20}")


class Choices(NamedTuple):
    """One question's. An empty text keeps its place until the right one is found."""

    texts: list[str]
    labels: Sequence[str] = ()
    """What the file calls each, if it does."""
    marked: Sequence[int] | None = None
    """The places of those that the file scores as right, if it scores them."""


def read_choices(table: Table, names: Sequence[str]) -> list[Choices]:
    """From one column that holds them all, or from several with one each."""
    if len(names) > 1:
        listed = [name for name in names if isinstance(table[name][0], list)]
        columns = [table.texts(name, "--choices-column") for name in names if name not in listed]
        rows = [list(texts) for texts in zip(*columns, strict=True)] or [[] for _ in table.places]
        for name in listed:
            rows = [texts + more.texts for texts, more in zip(rows, read_choices(table, [name]), strict=True)]
        labels = () if listed else [table.headings[name] for name in names if not name.isdecimal()]
        return [Choices(texts if any(texts) else [], labels) for texts in rows]
    choices = []
    for place, cell in zip(table.places, table[names[0]], strict=True):
        try:
            choices.append(_choices(cell))
        except (KeyError, TypeError, ValueError, SyntaxError) as error:
            raise UserError(
                f"{place}: {table.listed(names)} is not a list of choices. Name their columns with --choices-column."
            ) from error
    return choices


def _items(cell: str) -> list[Any]:
    """A list in one cell: parted by |, or as JSON, Python or NumPy prints it."""
    if cell.startswith("["):
        with suppress(ValueError, RecursionError):
            return json.loads(cell)
        if _PRINTED_LIST.fullmatch(cell):
            return [ast.literal_eval(item) if "\\" in item else item[1:-1] for item in _QUOTED.findall(cell)]
    return [item.strip() for item in cell.split("|")]


def _choices(cell: Any) -> Choices:
    if not cell:
        return Choices([])
    if isinstance(cell, str):
        cell = _items(cell)
    if isinstance(cell, list):
        if cell and isinstance(cell[0], dict):
            return Choices(_texts([item["text"] for item in cell]), _texts([item.get("label") for item in cell]))
        return Choices(_texts(cell))
    if not isinstance(cell, dict):
        raise TypeError(cell)
    if isinstance(cell.get("text"), list):
        return Choices(_texts(cell["text"]), _texts(cell.get("label", [])))
    if "choices" in cell and "labels" in cell:
        return _scored(cell["choices"], cell["labels"])
    if all(isinstance(forms, list) for forms in cell.values()):  # The project's options, with their other forms.
        return Choices(list(cell))
    if all(len(label) == 1 for label in cell) and any(isinstance(text, str) for text in cell.values()):
        labels = sorted(cell)
        return Choices(_texts([cell[label] for label in labels]), labels)
    return _scored(list(cell), list(cell.values()))


def _scored(texts: list[Any], scores: list[Any]) -> Choices:
    if len(texts) != len(scores) or not set(scores) <= {0, 1}:
        raise ValueError(scores)
    return Choices(_texts(texts), (), [at for at, score in enumerate(scores) if score])


def _texts(cells: list[Any]) -> list[str]:
    try:
        return list(map(str.strip, cells))
    except TypeError:
        texts: list[Any] = list(map(as_text, cells))
    if None in texts:
        raise TypeError(cells)
    return texts


def are_lettered(rows: Sequence[Choices]) -> bool:
    """Whether texts open with their letters. The file decides, as one row may list A. thaliana and B. subtilis."""
    sample = [row.texts for row in rows[:SAMPLE] if row.texts]
    return 2 * sum(unlettered(texts) is not texts for texts in sample) > len(sample)


def unlettered(texts: list[str]) -> list[str]:
    """The texts without "A)", "(B)" or "C.", if all have theirs. Some of AQuA's have them twice."""
    labels = texts and (_LABELS.get(texts[0][:2]) or _LABELS.get(texts[0][:3]))
    if not (labels and len(texts) <= len(labels) and all(map(str.startswith, filter(None, texts), labels))):
        return texts
    return unlettered(list(map(str.lstrip, map(str.removeprefix, texts, labels))))


def shuffled(question: str, texts: list[str], seed: int) -> list[int]:
    """A new order of places. It is drawn from a hash, so no other row and no version of Python can change it."""
    drawn = int.from_bytes(hashlib.sha256("\0".join([str(seed), question, *texts]).encode(errors="replace")).digest())
    left, order = list(range(len(texts))), []
    while left:
        drawn, at = divmod(drawn, len(left))
        order.append(left.pop(at))
    return order


def bare_answers(table: Table, name: str) -> list[str]:
    """A worked solution gives the key at its end. One that has no key gives no answer."""
    texts = table.texts(name, "--correct-column")
    keys = [key_in(text) if "#" in text or "\\" in text else None for text in texts]
    worked = name in SOLUTIONS or 2 * sum(map(bool, keys)) > len(keys)
    usable = [text if _BRIEF.fullmatch(text) else "" for text in texts] if worked else texts
    return [key or text for key, text in zip(keys, usable, strict=True)]


def agreed_answers(table: Table, names: Sequence[str]) -> list[str]:
    columns = [bare_answers(table, name) for name in names]
    if len(columns) < 2:
        return columns[0] if columns else [""] * len(table.places)
    given = [set(filter(None, answers)) for answers in zip(*columns, strict=True)]
    if differing := [place for place, answers in zip(table.places, given, strict=True) if len(answers) > 1]:
        raise _disagreement(table, names, differing[0])
    return ["".join(answers) for answers in given]


def _by_letter(answer: str, choices: Choices) -> int:
    if answer in choices.labels:
        return choices.labels.index(answer)
    if lettered := _LETTERED.match(answer):
        at = _LETTERS[lettered[1]]
        return at if not lettered[2] or choices.texts[at : at + 1] == [lettered[2]] else -1
    return _LETTERS.get(answer, -1)


def _by_text(answer: str, choices: Choices) -> int:
    if answer in choices.texts:
        return choices.texts.index(answer)
    alike = [at for at, text in enumerate(choices.texts) if text.casefold() == answer.casefold()]
    return alike[0] if len(alike) == 1 else -1


READINGS: dict[str, tuple[str, Callable[[str, Choices], int]]] = {
    "letter": ("a letter", _by_letter),
    "index0": ("a place counted from 0", lambda answer, _: _NUMBERS.get(answer, -1)),
    "index1": ("a place counted from 1", lambda answer, _: _NUMBERS.get(answer, 0) - 1),
    "text": ("a choice's text", _by_text),
}
"""The ways in which an answer can name a choice. Each gives a place, or -1."""


def right_places(table: Table, names: Sequence[str], rows: list[Choices], way: str | None) -> tuple[Places, str]:
    """Read the answers in the one way that fits every row, and every column if there are several. Also say how."""
    first, *others = (_fitting(table, name, rows, way) for name in names)

    def same(one: Places, other: Places) -> bool:
        paired = zip(rows, one, other, strict=True)
        return one == other or all(a is None or b is None or row.texts[a] == row.texts[b] for row, a, b in paired)

    for other in others:
        first = {key: places for key, places in first.items() if any(same(places, p) for p in other.values())}
    if not first:
        raise _disagreement(table, names, str(table.source))
    (key, places), *rest = first.items()
    if not all(same(places, other) for _, other in rest):
        raise UserError(
            f"{table.source}: {table.listed(names)} could be {' or '.join(READINGS[key][0] for key in first)}. "
            f"Say which with --correct-as {' or '.join(first)}."
        )
    return places, READINGS[key][0]


def marked_places(table: Table, rows: list[Choices]) -> Places:
    """Where the choices carry scores."""
    for place, row in zip(table.places, rows, strict=True):
        if row.marked and len(row.marked) > 1:
            raise UserError(f"{place}: several choices are right. Give --choices-column a column with one right.")
    return [row.marked[0] if row.marked else None for row in rows]


def _fitting(table: Table, name: str, rows: list[Choices], way: str | None) -> dict[str, Places]:
    """Each reading under which every answer is one of its row's choices."""
    answers = bare_answers(table, name)
    fitting, reached = {}, 0
    for key in [way] if way else READINGS:
        read = READINGS[key][1]
        places: Places = []
        for answer, row in zip(answers, rows, strict=True):
            at = read(answer, row) if answer and row.texts else None
            if at is not None and not (0 <= at < len(row.texts) and row.texts[at]):
                reached = max(reached, len(places))
                break
            places.append(at)
        else:
            fitting[key] = places
            if key == "letter" and all(a in row.labels for a, row in zip(answers, rows, strict=True) if a):
                break  # The file's own labels, which in ARC may be 1 to 4, leave no doubt.
    if not fitting:
        how = READINGS[way][0] if way else "a letter, a place or a text, read as in the rows above"
        raise UserError(
            f"{table.places[reached]}: {table.headings[name]} is {answers[reached][:80]!r}, which names none of the "
            f"{len(rows[reached].texts)} choices as {how}. Mend the row, or give --correct-column or --choices-column."
        )
    return fitting


def _disagreement(table: Table, names: Sequence[str], where: str) -> UserError:
    return UserError(f"{where}: {table.listed(names)} give different answers. Choose one with --correct-column.")
