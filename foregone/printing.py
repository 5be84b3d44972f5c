"""Text for a terminal. It keeps its structure, so that the report can show the same words as a page."""

import re
from collections.abc import Iterable, Mapping, Sequence
from textwrap import fill
from typing import Any

WIDTH, TOPIC = 118, 16


class Text(str):
    """Words, with the numbers that they stand for and a filter for the records behind them."""

    numbers: Mapping[str, Any] = {}
    behind: Mapping[str, Any] | None = None
    parts: Sequence[str] = ()
    topic = ""


class Table(str):
    caption: str
    header: Sequence[str]
    rows: list[list[str]]


def numeric(text: str, **numbers: Any) -> Text:
    found = Text(text)
    found.numbers = numbers
    return found


def linked(text: object, **behind: Any) -> Text:
    """`behind` gives, for each tag, the value or values that the records behind this text have."""
    found = numeric(str(text), **getattr(text, "numbers", {}))
    found.behind = behind
    return found


def sentence(*parts: str) -> Text:
    found = Text("".join(parts))
    found.parts = parts
    return found


def about(topic: str, text: str) -> Text:
    """A finding, under the few words by which a reader looks for it."""
    found = sentence(text)
    found.topic = topic
    return found


def table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str = "") -> Table:
    body = [[cell if isinstance(cell, str) else str(cell) for cell in row] for row in rows]
    cells = [list(header), *body]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ("  ".join(cell.ljust(width) for cell, width in zip(row, widths, strict=True)) for row in cells)
    found = Table("\n".join([*[title] * bool(title), *(f"  {line}".rstrip() for line in lines if line.strip())]))
    found.caption, found.header, found.rows = title, header, body
    return found


def page(blocks: Iterable[str]) -> str:
    """For a terminal: findings beside their topics, and a blank line after each table."""
    lines = []
    for block in blocks:
        if topic := getattr(block, "topic", ""):
            block = fill(block, WIDTH, initial_indent=f"  {topic:<{TOPIC}} ", subsequent_indent=" " * (TOPIC + 3))
        lines.append(block + "\n" * isinstance(block, Table))
    return harmless("\n".join(lines).rstrip())


def share(hits: int, total: int) -> str:
    return f"{hits}/{total} ({hits / total:.1%})" if total else "0/0"


def harmless(text: str) -> str:
    """A model's text with control characters spelt out, so that it cannot steer the terminal."""
    return re.sub(r"[\x00-\x08\x0b-\x1f\x7f-\x9f]", lambda found: repr(found[0])[1:-1], text)
