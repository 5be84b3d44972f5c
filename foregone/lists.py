"""Two ways of taking things from lists."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import zip_longest
from typing import TypeVar

T = TypeVar("T")


def in_turn(groups: Iterable[Iterable[T]]) -> list[T]:
    """One from each group before a second from any."""
    return [item for turn in zip_longest(*groups) for item in turn if item is not None]


def in_groups(items: Sequence[T], size: int) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))
