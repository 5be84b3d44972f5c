"""CSV and TSV: finding the separator and the header, if there is one."""

import csv
import io
from collections.abc import Iterator
from contextlib import suppress
from itertools import islice, zip_longest
from pathlib import Path
from string import ascii_uppercase

from foregone.errors import UserError
from foregone.runs.files import read_text
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.tables import ANSWERS, Table, plain, question_headings

Row = tuple[int, list[str]]
"""The line on which a row ends, and its cells."""
TOP = 100
"""A header is looked for in this many rows."""


def read(path: Path, layout: Layout) -> Table:
    """With no header, the headings are 1, 2, 3 and so on."""
    stream, question_column = io.StringIO(read_text(path)), layout.question_column
    csv.field_size_limit(2**31 - 1)
    tops: dict[str, list[Row]] = {delimiter: [] for delimiter in ",;\t"}
    for delimiter, top in tops.items():
        with suppress(UserError):  # Quotes make sense only with the right separator.
            top.extend(islice(_rows(stream, delimiter, path), TOP))
    if not stream.getvalue().strip():
        return _under([], [], path)
    widest = max(tops, key=lambda delimiter: _fit(tops[delimiter]))
    start, first = next((row for row in tops[widest] if len(row[1]) > 1), tops[widest][0] if tops[widest] else (0, []))
    lettered, wide = _fit(tops[widest])
    like_mmlu = _ends_in_a_letter(first) and 2 * lettered > wide
    if (question_column or "").isdecimal() or (like_mmlu and not question_column):
        rows = [row for row in _rows(stream, widest, path) if row[0] >= start]  # What is above is a title.
        width = max((len(cells) for _, cells in rows), default=0)
        for line, cells in rows if like_mmlu else ():
            if not _ends_in_a_letter(cells):
                raise UserError(f"{path}, line {line} is not a question, its choices and a letter, as other rows are.")
            cells[-1:-1] = [""] * (width - len(cells))  # A question with fewer choices still ends in its answer.
        return _under([str(n) for n in range(1, width + 1)], rows, path)
    headers = [(_likeness(row[1], question_column), delimiter, row) for delimiter, top in tops.items() for row in top]
    likeness, delimiter, (line, header) = max(headers, key=lambda header_row: header_row[0], default=(0, ",", (0, [])))
    if not likeness:
        begins = ", ".join(cell[:40] for cell in first)
        raise UserError(
            f"{path} has no header row with a column called {question_column or 'question'}. It begins: {begins}. "
            "Give --question-column with a column's name, or with its number if there is no header."
        )
    return _under(header, [row for row in _rows(stream, delimiter, path) if row[0] > line], path)


def _rows(stream: io.StringIO, delimiter: str, path: Path) -> Iterator[Row]:
    """The rows that hold anything, each up to its last filled cell."""
    stream.seek(0)
    reader = csv.reader(stream, delimiter=delimiter, strict=True)
    try:
        for row in reader:
            cells = [cell.strip() for cell in row]
            while cells and not cells[-1]:
                cells.pop()
            if cells:
                yield reader.line_num, cells
    except csv.Error as error:
        raise UserError(f"{path}, line {reader.line_num}: {error}.") from error


def _fit(top: list[Row]) -> tuple[int, int]:
    """How many rows a separator parts into MMLU's shape, and how many it parts at all."""
    return sum(_ends_in_a_letter(cells) for _, cells in top), sum(len(cells) > 1 for _, cells in top)


def _ends_in_a_letter(cells: list[str]) -> bool:
    """MMLU's shape: a question, its choices, and the letter of one of them."""
    return len(cells) > 3 and len(cells[-1]) == 1 and cells[-1].upper() in ascii_uppercase


def _likeness(cells: list[str], question_column: str | None) -> int:
    """0 for a row that names no question column. A title or a cell may say "Problem", so more names count for more."""
    names = set(map(plain, cells))
    if not (plain(question_column) in names if question_column else question_headings(names)):
        return 0
    return 1 + ("question" in names) + len(names & {"options", "choices", "correct", "solution", *ANSWERS})


def _under(header: list[str], rows: list[Row], path: Path) -> Table:
    named = [plain(name) for name in header if name]
    if twice := [name for name in named if named.count(name) > 1]:
        raise UserError(f"{path}: two columns have one name, {twice[0]}.")
    before = f"{path}, line "
    places, columns = [f"{before}{line}" for line, _ in rows], {}
    for name, *cells in zip_longest(header, *(cells for _, cells in rows), fillvalue=""):
        if name:
            columns[name] = cells
        elif any(cells):
            where = next(place for place, cell in zip(places, cells, strict=True) if cell)
            raise UserError(f"{where} has a cell under no column. Put quotes round a text that holds the separator.")
    return Table(path, places, columns, columns.__getitem__)
