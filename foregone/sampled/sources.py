"""Where replies come from: the local model, a server that takes token ids, or one that only chats."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, NoReturn

import torch

from foregone.engine.chat import Chat, Turn
from foregone.engine.endpoint import Endpoint
from foregone.engine.engine import Engine
from foregone.engine.loading import load_chat, load_engine, pinned_revision, shape_of
from foregone.engine.remote import PROBE, Remote, takes_ids
from foregone.engine.requests import Sampling, check_lengths
from foregone.errors import UserError
from foregone.records import workers
from foregone.records.files import Record
from foregone.records.replies import OPEN
from foregone.records.run import Run, environment
from foregone.records.settings import Rollouts
from foregone.sampled.requests import request_for


class Job(NamedTuple):
    key: str
    row: Record
    turns: list[Turn]


Replies = Callable[[Sequence[Job], str, Rollouts], Iterator[tuple[int, Record]]]
"""For jobs of one turn, yields (index, the fields that the job's row gains)."""


@dataclass(frozen=True)
class Source:
    name: str
    modes: Sequence[str]
    replies: Replies
    notes: Record
    """For the manifest. A server's address is not among them."""


def source_for(run: Run, settings: Rollouts, device: torch.device, before: Record) -> Source:
    """A server draws other tokens than the engine does, so a run keeps to the one that it began with."""
    served = before.get("served")
    if settings.endpoint:
        endpoint = Endpoint(settings.endpoint, settings, served["name"] if served else settings.model)
        found: Record = {"name": endpoint.name, "ids": takes_ids(endpoint)}
        if not found["ids"]:
            found["modes"] = (served or {}).get("modes") or workers.by_leader(lambda: _modes(endpoint))
        if before and found != served:
            raise UserError(f"{run.folder} was sampled by {_named(served)}, not {_named(found)}. Give a new --run.")
        served = found

    def absent() -> NoReturn:
        raise UserError(f"{run.folder} is sampled by {_named(served)}. Give its --endpoint again.")

    notes = {"served": served, "environment": environment("a server" if served else device, settings.batch_size)}
    if served and not served["ids"]:
        print("This server only chats, and gives no token ids. Its replies can be judged and counted, but not probed.")
        chatting = partial(_chatted, (lambda: endpoint) if settings.endpoint else absent)
        return Source(_named(served), served["modes"], chatting, notes | {"revision": None})
    revision = notes["revision"] = pinned_revision(settings.model, before.get("revision"))
    chat, (_, context) = load_chat(settings.model, revision), shape_of(settings.model, revision)
    if served:
        remote = Remote(endpoint, chat) if settings.endpoint else None
        return by_ids(f"{settings.model}, from {_named(served)}", chat, context, lambda: remote or absent(), notes)
    engine = cache(lambda: load_engine(settings.model, device, str(settings.dtype), settings, revision))
    return by_ids(f"{settings.model} on {device} in {settings.dtype}", chat, context, engine, notes)


def by_ids(name: str, chat: Chat, context: int, engine: Callable[[], Engine | Remote], notes: Record) -> Source:
    def replies(jobs: Sequence[Job], turn: str, settings: Rollouts) -> Iterator[tuple[int, Record]]:
        prompt = cache(lambda turns, mode: prompt_fields(turn, chat, turns, mode))
        starts = [
            prompt(tuple(turns), row["thinking_mode"]) | {f"{turn}_ids": []} if row[f"{turn}_text"] is None else row
            for _, row, turns in jobs
        ]
        requests = [
            request_for(job.row, start[f"{turn}_prompt_ids"] + so_far, settings, (job.key, turn), len(so_far))
            for job, start in zip(jobs, starts, strict=True)
            for so_far in [start[f"{turn}_ids"]]
        ]
        check_lengths(requests, settings.model, context)  # Before any weights are fetched.
        for index, reply in engine().generate(requests):
            ids = starts[index][f"{turn}_ids"] + reply.ids
            fields = {f"{turn}_text": chat.decode(ids), f"{turn}_ids": ids, f"{turn}_truncated": not reply.stopped}
            yield index, starts[index] | fields | ({"tokenised_from_text": True} if reply.from_text else {})

    return Source(name, chat.thinking_modes, replies, notes)


def prompt_fields(turn: str, chat: Chat, turns: Sequence[Turn], mode: str) -> Record:
    ids = chat.prompt(turns, mode == "on")
    return {f"{turn}_prompt_ids": ids, "prompt_opens_think": chat.opens_think(ids)}


def _chatted(
    endpoint: Callable[[], Endpoint], jobs: Sequence[Job], turn: str, settings: Rollouts
) -> Iterator[tuple[int, Record]]:
    """A reply that was cut off cannot be continued this way, and is sampled again."""

    def reply(job: Job) -> Record:
        request, thinking = request_for(job.row, [], settings, (job.key, turn)), job.row["thinking_mode"] == "on"
        text, stopped = server.chat(job.turns, thinking, request.sampling, request.seed, request.max_new_tokens)
        return {f"{turn}_text": text, f"{turn}_truncated": not stopped}

    server = endpoint()
    return server.each(reply, jobs)


def _modes(endpoint: Endpoint) -> list[str]:
    """Its template is out of sight, so it is tried both ways."""
    texts = (endpoint.chat([("user", PROBE)], thinking, Sampling(), 0, 16)[0] for thinking in (False, True))
    return sorted({"on" if text.lstrip().startswith(OPEN) else "off" for text in texts})


def _named(served: Record | None) -> str:
    if not served:
        return "the local model"
    return f"a {'server' if served['ids'] else 'chat-only server'} of {served['name']}"
