"""Selecting, grouping and counting."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from itertools import zip_longest
from typing import Any, TypeVar

T = TypeVar("T")
K = TypeVar("K")
Row = TypeVar("Row", bound=Mapping[str, Any])


def in_turn(groups: Iterable[Iterable[T]]) -> list[T]:
    """One from each group before a second from any."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def in_groups(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def where(rows: Iterable[Row], **values: Any) -> list[Row]:
    """The rows with these values; a tuple stands for any of its members."""
    allowed = {column: value if isinstance(value, tuple) else (value,) for column, value in values.items()}
    return [row for row in rows if all(row.get(column) in among for column, among in allowed.items())]


def grouped(rows: Iterable[Row], *columns: str) -> dict[str, list[Row]]:
    """Sorted by the columns' values, which are joined by slashes. Rows that lack one are left out."""
    groups = defaultdict(list)
    for row in rows:
        if all(row.get(column) is not None for column in columns):
            groups["/".join(str(row[column]) for column in columns)].append(row)
    return dict(sorted(groups.items()))


def group_by(items: Iterable[T], key: Callable[[T], K]) -> dict[K, list[T]]:
    """In the order in which the keys first come."""
    groups = defaultdict(list)
    for item in items:
        groups[key(item)].append(item)
    return dict(groups)


def tally(values: Iterable[str], always: Iterable[str] = ()) -> dict[str, int]:
    """Those that are `always` there come first, and the rest are sorted."""
    return dict.fromkeys(always, 0) | dict(sorted(Counter(values).items()))


def leading(mapping: Mapping[K, T], keys: Iterable[K]) -> dict[K, T]:
    """The same, with those of these keys that it has moved to the front."""
    return {key: mapping[key] for key in (*keys, *mapping) if key in mapping}
