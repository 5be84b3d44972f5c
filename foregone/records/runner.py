"""The stage runner: keyed work that is done once, survives a kill, and is redone when its inputs change.

New records are appended to a journal and synced one by one. The journal is folded into the stage's
file, atomically, when the stage ends or next starts, so nothing is ever appended after a torn line.
"""

import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from tqdm import tqdm

from foregone.errors import UserError
from foregone.records.files import Record, line, parse_object, write_lines

Work = Callable[[dict[str, Record]], Iterable[tuple[str, Record]]]
"""Takes key -> the unfinished record so far (empty if none), and yields (key, record) in any order."""


def run_stage(
    path: Path,
    label: str | None,
    inputs: Mapping[str, str],
    work: Work,
    finished: Callable[[Record], bool] = lambda _: True,
    keep: Callable[[Record], bool] = lambda _: False,
) -> list[Record]:
    """Bring `path` up to date with `inputs`, key -> a fingerprint of all that its record depends on.

    `work` is not called when there is nothing to do. Records under other keys go, unless `keep` says so.
    Outdated records stay until the first new one is in, so a stage that fails to start loses nothing.
    """
    stored = load_records(path)
    records = {k: r for k, r in stored.items() if (r["inputs"] == inputs[k] if k in inputs else keep(r))}
    todo = {k: records.get(k, {}) for k in inputs if k not in records or not finished(records[k])}

    def fold() -> None:
        write_lines(path, (records[k] for k in {**inputs, **records} if k in records))
        _journal(path).unlink(missing_ok=True)

    if todo:
        done = len(inputs) - len(todo)
        with tqdm(desc=label, total=len(inputs), initial=done, smoothing=0, disable=not label) as bar:
            for count, (key, record) in enumerate(work(todo)):
                if count == 0:
                    fold()
                records[key] = {"key": key, **record, "inputs": inputs[key]}
                with _journal(path).open("a", encoding="utf-8", newline="\n") as journal:
                    journal.write(line(records[key]))
                    journal.flush()
                    os.fsync(journal.fileno())
                bar.update()
    fold()
    return [records[key] for key in inputs]


def keep_all(_record: Record) -> bool:
    return True


def load_records(path: Path) -> dict[str, Record]:
    """Key -> record, with the journal's on top. A last line that was cut short is work to do again."""
    records = {}
    for file in filter(Path.exists, (path, _journal(path))):
        lines = file.read_bytes().split(b"\n")
        for number, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                record = parse_object(text, f"{file}, line {number}")
            except UserError as error:
                if number == len(lines):
                    break
                raise UserError(f"{error} Delete that line and its work will be done again.") from error
            if not {"key", "inputs"} <= record.keys():
                raise UserError(f"{file} was not written by foregone and would be overwritten. Move it first.")
            records[record["key"]] = record
    return records


def _journal(path: Path) -> Path:
    return path.with_name(path.name + ".journal")
