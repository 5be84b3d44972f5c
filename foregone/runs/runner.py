"""The stage runner: keyed work that is done once, survives a kill, and is redone when its inputs change.

Each worker appends its new records to a journal of its own, as they are made. The journals are folded into
the stage's file, atomically, when the stage ends or next starts, so nothing is ever appended after a torn line.
"""

import glob
import os
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from contextlib import ExitStack
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from tqdm import tqdm

from foregone.errors import UserError
from foregone.runs import workers
from foregone.runs.files import CHECKSUM, Record, digest, fingerprint, line, parse_object, write

SYNC_SECONDS = 0.05
"""Records that come faster than this share a sync. A kill loses none of them, but a power cut may."""
R = TypeVar("R", bound=Mapping[str, Any])
Work = Callable[[dict[str, R]], Iterable[tuple[str, R]]]
"""Takes key -> the unfinished record so far (empty if none), and yields (key, record) in any order."""


def run_stage(
    path: Path,
    label: str | None,
    inputs: Mapping[str, str],
    work: Work[R],
    finished: Callable[[R], bool] = lambda _: True,
    keep: Callable[[Any], bool] = lambda _: False,
    together: Callable[[str], Hashable] = lambda key: key,
) -> list[R]:
    """Bring `path` up to date with `inputs`, key -> a fingerprint of all that its record depends on.

    `work` is not called when there is nothing to do. Records under other keys go, unless `keep` says so.
    Outdated records stay until the stage ends, so one that fails to start loses nothing.
    Keys that are `together` share work, and go to one worker.
    """

    def current(stored: dict[str, Any]) -> dict[str, Any]:
        ordered = ((key, stored[key]) for key in {**inputs, **stored} if key in stored)
        return {k: r for k, r in ordered if (r["inputs"] == inputs[k] if k in inputs else keep(r))}

    def fold(records: dict[str, Record], changed: bool) -> None:
        if changed or journals(path) or not path.exists():
            write(path, "".join(map(_sealed, records.values())))
        for file in (*journals(path), _note(path)):
            file.unlink(missing_ok=True)

    stored = load_records(path)
    records = current(stored)
    todo = {k: records.get(k, {}) for k in inputs if k not in records or not finished(records[k])}
    plan = fingerprint(list(todo), list(inputs.values()))
    if workers.by_leader(lambda: plan) != plan:
        raise UserError(f"The workers disagree on what {path} needs. Give all the same flags, and one shared --run.")
    if todo:
        done = len(inputs) - len(todo)
        workers.by_leader(lambda: fold(stored, changed=False) if journals(path) else None)
        workers.by_leader(lambda: write(_note(path), line({"label": label, "done": done, "total": len(inputs)})))
        mine = {key: todo[key] for key in workers.share(list(todo), together)}
        if label and workers.count() > 1:
            label = None if workers.rank() else f"{label} (the first of {workers.count()} workers)"
        journal = path.with_name(f"{path.name}.{workers.rank()}.journal")
        total = done + len(mine)
        with workers.alone(), tqdm(desc=label, total=total, initial=done, smoothing=0, disable=not label) as bar:
            made = work(mine) if mine else ()
            _append(journal, ({"key": key, **record, "inputs": inputs[key]} for key, record in made), bar.update)
        workers.by_leader(lambda: None)
        records = current(stored := load_records(path))
        if lost := [key for key in inputs if key not in records]:
            raise UserError(f"{path} lacks {lost[0]}, which a worker has done. All workers must share the --run.")
    # While other calls' records are kept here, it is for the last call to settle the order.
    changed = records.keys() != stored.keys() or (len(records) == len(inputs) and list(records) != list(stored))
    workers.by_leader(lambda: fold(records, changed))
    return [records[key] for key in inputs]


def progress(folder: Path) -> Iterator[tuple[str, int, int]]:
    """(label, records done, records in all) for work that is under way, or was when it was stopped."""
    for note in sorted(folder.glob("*.progress")):
        if not (text := _bytes(note)):
            continue
        about, path = parse_object(text, str(note)), note.with_suffix("")
        new = sum(_bytes(journal).count(b"\n") for journal in journals(path))
        yield about["label"] or path.name, about["done"] + new, about["total"]


def keep_all(_record: object) -> bool:
    return True


def load_records(path: Path) -> dict[str, Any]:
    """Key -> record, with the journals' on top. A last line that was cut short is work to do again.

    The caller knows the type of a file's records, and names it.
    """
    records = {}
    # Journals are read first: one that is folded meanwhile is then found in the file.
    for file, data in reversed([(file, _bytes(file)) for file in (*journals(path), path)]):
        lines = data.split(b"\n")
        for number, text in enumerate(lines, 1):
            if not text.strip():
                continue
            try:
                record = parse_object(text, f"{file}, line {number}")
            except UserError as error:
                if number == len(lines):
                    break
                raise UserError(f"{error} Delete that line and its work will be done again.") from error
            if (checksum := record.pop(CHECKSUM, None)) and checksum != _checksum(record):
                raise UserError(
                    f"{file}, line {number} has changed since it was written. Delete that line and its work will be "
                    f"done again. To keep an edit of your own, delete its {CHECKSUM} field."
                )
            if not {"key", "inputs"} <= record.keys():
                raise UserError(f"{file} was not written by foregone and would be overwritten. Move it first.")
            records[record["key"]] = record
    return records


def _bytes(file: Path) -> bytes:
    """`status` may read a run while it is at work, and its files come and go."""
    try:
        return file.read_bytes()
    except FileNotFoundError:
        return b""


def _checksum(record: Record) -> str:
    return digest(line(record).encode(errors="surrogatepass"))


def _sealed(record: Record) -> str:
    return line(record | {CHECKSUM: _checksum(record)})


def _append(journal: Path, records: Iterable[Record], appended: Callable[[], object]) -> None:
    synced = 0.0
    with ExitStack() as opened:
        file = cache(lambda: opened.enter_context(journal.open("ab")))
        for record in records:
            file().write(_sealed(record).encode())
            file().flush()
            if time.monotonic() - synced > SYNC_SECONDS:
                os.fsync(file().fileno())
                synced = time.monotonic()
            appended()


def _note(path: Path) -> Path:
    return path.with_name(f"{path.name}.progress")


def journals(path: Path) -> list[Path]:
    return sorted(path.parent.glob(f"{glob.escape(path.name)}.*journal"))
