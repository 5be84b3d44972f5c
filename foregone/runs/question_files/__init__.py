"""Files of questions. A format is a function from (path, layout) to a `Table`, and a line in FORMATS."""

import re
from pathlib import Path

FORMATS = {
    ".csv": "delimited:read",
    ".tsv": "delimited:read",
    ".jsonl": "json_rows:read_lines",
    ".ndjson": "json_rows:read_lines",
    ".json": "json_rows:read",
    ".parquet": "arrow:read_parquet",
}
"""A file's suffix -> the module here and the function that read it. It is imported only for such a file."""


def is_hub_name(source: Path) -> bool:
    named = re.fullmatch(r"\w[\w.-]*/\w[\w.-]*", source.as_posix())
    return bool(named) and source.suffix.lower() not in (".toml", *FORMATS) and not source.exists()


def is_question_source(source: Path) -> bool:
    """A data file, a saved folder or a hub name, and not a study."""
    return source.suffix.lower() not in ("", ".toml") or source.is_dir() or is_hub_name(source)
