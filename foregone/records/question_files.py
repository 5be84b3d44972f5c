"""Questions from a CSV or JSON Lines file, a row each."""

import csv
import io
from collections.abc import Collection, Iterator
from functools import cache
from pathlib import Path

from foregone.errors import UserError
from foregone.records.files import Record, read_lines, read_text, refuse_near_misses

LISTS = ("options", "variants")
"""In a CSV file, their items are parted by |."""


def read_questions(path: Path, keys: Collection[str]) -> Iterator[tuple[str, Record]]:
    """Yield (file and line, row). An empty value is one that is not given, and other columns are the user's own."""
    if path.suffix.lower() not in (".csv", ".tsv", ".jsonl"):
        raise UserError(f"{path}: a file of questions is CSV or JSON Lines, named .csv or .jsonl.")
    rows = list(read_lines(path) if path.suffix.lower() == ".jsonl" else _read_csv(path))
    if not rows:
        raise UserError(f"{path} holds no questions.")
    for where, row in rows:
        refuse_near_misses(row, keys, where)
        yield where, {key: value for key, value in row.items() if key in keys and value not in ("", None)}
    if unused := sorted({key for _, row in rows for key in row} - set(keys)):
        _say_once(f"These columns of {path} are not used: {', '.join(unused)}")


@cache
def _say_once(text: str) -> None:
    print(text)


def _read_csv(path: Path) -> Iterator[tuple[str, Record]]:
    """The header is the first row with a cell that says question, under any of the usual separators."""
    text = read_text(path)
    for delimiter in ",;\t":
        reader, header = csv.reader(io.StringIO(text), delimiter=delimiter, strict=True), None
        try:
            for cells in reader:
                if header is None:
                    names = [cell.strip().lower().replace(" ", "_") for cell in cells]
                    header = names if "question" in names else None
                elif any(map(str.strip, cells)):
                    where = f"{path}, line {reader.line_num}"
                    yield where, _row(header, cells, where)
        except csv.Error as error:
            if header:
                raise UserError(f"{path}, line {reader.line_num}: {error}.") from error
        if header:
            return
    raise UserError(f"{path} has no header row with a column called question.")


def _row(header: list[str], cells: list[str], where: str) -> Record:
    named = [name for name in header if name]
    if len(set(named)) < len(named):
        raise UserError(f"{where}: two columns have one name.")
    if any(cell.strip() and not (at < len(header) and header[at]) for at, cell in enumerate(cells)):
        raise UserError(f"{where} has a cell under no column. Put quotes round a text that holds the separator.")
    row: Record = {name: cell.strip() for name, cell in zip(header, cells, strict=False) if name}
    return row | {name: [item.strip() for item in row[name].split("|")] for name in LISTS if row.get(name)}
