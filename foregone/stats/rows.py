"""Selecting, grouping and counting rows."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from typing import Any

from foregone.records.files import Record


def where(rows: Iterable[Record], **values: Any) -> list[Record]:
    """The rows with these values; a tuple stands for any of its members."""
    allowed = {column: value if isinstance(value, tuple) else (value,) for column, value in values.items()}
    return [row for row in rows if all(row.get(column) in among for column, among in allowed.items())]


def grouped(rows: Iterable[Record], *columns: str) -> dict[str, list[Record]]:
    """Sorted by the columns' values, which are joined by slashes. Rows that lack one are left out."""
    groups = defaultdict(list)
    for row in rows:
        if all(row.get(column) is not None for column in columns):
            groups["/".join(str(row[column]) for column in columns)].append(row)
    return dict(sorted(groups.items()))


def tally(rows: Iterable[Record], column: str, always: Iterable[str] = ()) -> dict[str, int]:
    return dict.fromkeys(always, 0) | dict(sorted(Counter(row[column] for row in rows).items()))
