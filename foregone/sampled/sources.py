"""Where replies come from: the local model, a server that takes token ids, or one that only chats."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import NamedTuple, NoReturn

from foregone.engine.chat import Chat, Turn
from foregone.engine.endpoint import Endpoint, endpoint_for
from foregone.engine.engine import Engine
from foregone.engine.hardware import environment
from foregone.engine.pinned import Pinned
from foregone.engine.remote import PROBE, Remote, takes_ids
from foregone.engine.requests import Sampling, check_lengths
from foregone.errors import UserError
from foregone.records import workers
from foregone.records.files import Record
from foregone.records.replies import OPEN
from foregone.records.run import Run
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


def source_for(run: Run, settings: Rollouts, before: Record) -> Source:
    """A server draws other tokens than the engine does, so a run keeps to the one that it began with."""
    served, model = before.get("served"), Pinned(settings.model, before.get("revision"), settings.dtype, settings)
    if settings.endpoint:
        endpoint = endpoint_for(settings.endpoint, settings, settings.model, served)
        found: Record = endpoint.identity | {"ids": takes_ids(endpoint)}
        if not found["ids"]:
            found["modes"] = (served or {}).get("modes") or workers.by_leader(lambda: _modes(endpoint))
        if before and found != served:
            raise UserError(f"{run.folder} was sampled by {_named(served)}, not {_named(found)}. Give a new --run.")
        served = found

    def absent() -> NoReturn:
        raise UserError(f"{run.folder} is sampled by {_named(served)}. Give its --endpoint again.")

    notes = {"served": served, "environment": environment("a server" if served else model.device, settings.batch_size)}
    if served and not served["ids"]:
        print("This server only chats, and gives no token ids. Its replies can be judged and counted, but not probed.")
        chatting = partial(_chatted, (lambda: endpoint) if settings.endpoint else absent)
        return Source(_named(served), served["modes"], chatting, notes | {"revision": None})
    notes["revision"] = model.revision
    if served:
        remote = Remote(endpoint, model.chat) if settings.endpoint else None
        return by_ids(f"{model.name}, from {_named(served)}", model, lambda: remote or absent(), notes)
    return by_ids(f"{model.name} on {model.device} in {model.dtype}", model, lambda: model.engine, notes)


def by_ids(name: str, model: Pinned, engine: Callable[[], Engine | Remote], notes: Record) -> Source:
    chat, (_, context) = model.chat, model.shape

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
    texts = (endpoint.chat([("user", PROBE)], thinking, Sampling(), 0, 1024)[0] for thinking in (False, True))
    return sorted({"on" if text.lstrip().startswith(OPEN) else "off" for text in texts})


def _named(served: Record | None) -> str:
    if not served:
        return "the local model"
    return f"a {'server' if served['ids'] else 'chat-only server'} of {served['name']}"
