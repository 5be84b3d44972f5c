"""JSON and JSON Lines."""

import json
from itertools import chain
from pathlib import Path
from typing import Any

from pydantic_core import from_json

from foregone.errors import UserError
from foregone.runs.files import read_text
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.tables import Table, chosen_split, numbered_places, plain, question_headings


def read(path: Path, layout: Layout) -> Table:
    """An array of questions, an object that holds such an array, or JSON Lines under this name."""
    try:
        content, split = json.loads(read_text(path).strip() or "[]"), ""
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return read_lines(path, layout)
        raise UserError(f"{path} is not valid JSON: {error}.") from error
    if isinstance(content, dict):
        names = set(map(plain, content))
        arrays = [key for key, value in content.items() if value and type(value) is list and type(value[0]) is dict]
        if arrays and not (question_headings(names) or plain(layout.question_column or "") in names):
            content = content[key := chosen_split(path, arrays, layout)]
            split = key if layout.split or len(arrays) > 1 else ""
    records = content if isinstance(content, list) else [content]
    return _of_records(path, numbered_places(path, "item", len(records)), records, split)


def read_lines(path: Path, layout: Layout) -> Table:
    before = f"{path}, line "
    lines = {f"{before}{n}": line for n, line in enumerate(read_text(path).split("\n"), 1) if line.strip()}
    records = []
    try:
        for line in lines.values():
            records.append(from_json(line, cache_strings="keys"))  # Three times as fast as json.loads.
    except ValueError as error:
        cause = str(error).replace("line 1 ", "")
        raise UserError(f"{list(lines)[len(records)]} is not valid JSON: {cause}.") from error
    return _of_records(path, list(lines), records)


def _of_records(source: Path, places: list[str], records: list[Any], split: str = "") -> Table:
    for place, record in zip(places, records, strict=True):
        if not isinstance(record, dict):
            raise UserError(f"{place} must be a JSON object, as in {{...}}.")
    headings = dict.fromkeys(chain.from_iterable(records))
    return Table(source, places, headings, lambda heading: [record.get(heading) for record in records], split)
