"""A server in the engine's place. It offers generate alone, from token ids to token ids."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from foregone.engine.chat import Chat
from foregone.engine.endpoint import Endpoint, Refused, has_stopped
from foregone.engine.requests import Reply, Request
from foregone.errors import UserError

PROBE = "Name three rivers."


def takes_ids(endpoint: Endpoint) -> bool:
    """Otherwise it has only the chat route."""
    try:
        _complete(endpoint, Request([1], max_new_tokens=1))
    except Refused as error:
        if error.status not in (400, 404, 405, 422, 501):
            raise
        return False
    return True


class Remote:
    def __init__(self, endpoint: Endpoint, chat: Chat) -> None:
        self.endpoint, self.chat = endpoint, chat
        self._special = {token for token, added in chat.tokenizer.added_tokens_decoder.items() if added.special}
        text, ids, _ = _complete(endpoint, Request(chat.prompt([("user", PROBE)]), max_new_tokens=12))
        if ids is not None and _letters(text) not in {
            _letters(chat.tokenizer.decode(ids, skip_special_tokens=skip)) for skip in (True, False)
        }:
            raise UserError(
                f"{endpoint.url} serves {endpoint.name}, whose tokens are not those of {chat.tokenizer.name_or_path}. "
                "Give the served model as --model."
            )

    def generate(self, requests: Sequence[Request]) -> Iterator[tuple[int, Reply]]:
        if any(r.edits or r.continuations or r.choices or r.then for r in requests):
            raise ValueError("A server can only continue token ids.")
        for index, (text, ids, stopped) in self.endpoint.each(lambda r: _complete(self.endpoint, r), requests):
            if ids is None:
                yield index, Reply(self.chat.encode_reply(text), stopped, [], from_text=True)
            else:
                # Some servers count the stop token in.
                yield index, Reply(ids[:-1] if stopped and ids and ids[-1] in self._special else ids, stopped, [])


def _complete(endpoint: Endpoint, request: Request) -> tuple[str, list[int] | None, bool]:
    """The text, its ids if the server gives them, and whether the model ended it."""
    if not request.max_new_tokens:
        return "", [], False

    def native(answer: Any) -> tuple[str, list[int], bool]:
        reason = {"eos": "stop", "limit": "length"}.get(answer["stop_type"], answer["stop_type"])
        return answer["content"], answer["tokens"], has_stopped(reason)

    def usual(answer: Any) -> tuple[str, list[int] | None, bool]:
        choice = answer["choices"][0]
        return choice["text"], choice.get("token_ids"), has_stopped(choice["finish_reason"])

    body = endpoint.sampling(request.sampling, request.seed + request.drawn, len(request.ids), request.max_new_tokens)
    body["prompt"] = list(request.ids)
    if endpoint.is_llama:
        return endpoint.ask("completion", body | {"return_tokens": True}, native)
    return endpoint.ask("v1/completions", body | {"return_token_ids": True, "skip_special_tokens": False}, usual)


def _letters(text: str) -> str:
    """Servers differ in what they make of spaces and of half a character."""
    return re.sub(r"[^A-Za-z]", "", text)
