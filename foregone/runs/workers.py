"""The processes that work on one run, and the locks that keep a second command off its files.

There is one process, unless torchrun or `accelerate launch` starts several. All follow the same command in step,
and part only to do their shares of a stage's work. Whatever must be done once, or decided alike, goes through
`by_leader`. Only JSON passes between them.
"""

import atexit
import json
import os
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from datetime import timedelta
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from foregone.errors import UserError
from foregone.lists import group_by

T = TypeVar("T")
GATHERING, PATIENCE = timedelta(minutes=30), timedelta(days=14)
"""A slow worker is waited for. One that has died is noticed by its connection, when the others next meet."""

_alone = ContextVar("alone", default=False)


def count() -> int:
    return 1 if _alone.get() else int(os.environ.get("WORLD_SIZE", 1))


def rank() -> int:
    return int(os.environ.get("RANK", 0)) if count() > 1 else 0


def on_this_machine() -> tuple[int, int]:
    """This process's number among those that share the machine, and their count."""
    return int(os.environ.get("LOCAL_RANK", 0)), int(os.environ.get("LOCAL_WORLD_SIZE", 1))


@contextmanager
def alone() -> Iterator[None]:
    """For what the other workers do not follow."""
    token = _alone.set(True)
    try:
        yield
    finally:
        _alone.reset(token)


def by_leader(action: Callable[[], T]) -> T:
    """Once every worker is here, the first does this. All get its result, as JSON, or its error."""
    if count() == 1:
        return action()
    _from_leader(b" ")
    if rank():
        outcome = json.loads(_from_leader(b""))
        if "error" in outcome:
            raise UserError(outcome["error"])
        return outcome["value"]
    try:
        with alone():
            value = action()
    except UserError as error:
        _from_leader(json.dumps({"error": str(error)}).encode())
        raise
    _from_leader(json.dumps({"value": value}).encode())
    return value


def share(keys: Sequence[str], together: Callable[[str], Hashable]) -> list[str]:
    """This worker's keys. Each group goes to the worker that has fewest so far."""
    shares: list[set[str]] = [set() for _ in range(count())]
    for group in group_by(keys, together).values():
        min(shares, key=len).update(group)
    return list(filter(shares[rank()].__contains__, keys))


@cache
def _group() -> Any:
    """Not torch's default group, which libraries take hold of, so that its threads outlive Python and abort it."""
    from torch import distributed

    store, number, size = next(distributed.rendezvous("env://", timeout=GATHERING))
    atexit.register(_group.cache_clear)
    attempt = distributed.PrefixStore(f"foregone/{os.environ.get('TORCHELASTIC_RESTART_COUNT')}", store)
    return distributed.ProcessGroupGloo(attempt, number, size, PATIENCE)


def _from_leader(message: bytes) -> bytes:
    """It returns only when all have called it."""
    import torch

    try:
        _group().allreduce([size := torch.tensor(0 if rank() else len(message))]).wait()
        data = torch.empty(int(size), dtype=torch.uint8) if rank() else torch.tensor(list(message), dtype=torch.uint8)
        _group().broadcast(data, 0).wait()
    except (RuntimeError, ValueError) as error:
        raise UserError(
            f"Worker {rank()} of {count()} has lost the others: {str(error).splitlines()[0][:200]}\n"
            "What is done is kept: give the same command again, with any number of workers."
        ) from error
    return bytes(data.tolist())


def lock_file(path: Path) -> Path:
    return path.with_name(path.name + ".lock")


@contextmanager
def lock(path: Path, wait: bool = False) -> Iterator[None]:
    """Keep a second command off this file."""
    from filelock import FileLock, Timeout

    def acquire() -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            held.enter_context(FileLock(lock_file(path)).acquire(timeout=-1 if wait else 0))
        except Timeout as error:
            raise UserError(f"Another process is working in {path.parent}. Wait for it to end.") from error

    with ExitStack() as held:
        by_leader(acquire)
        yield
