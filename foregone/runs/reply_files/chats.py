"""OpenAI-style rows: `messages` that end in the reply, or a request beside its chat completion."""

from typing import Any

from foregone.errors import UserError
from foregone.runs.files import Record
from foregone.runs.reply_files.recorded import ReplyFile, exchange, ran_out

REQUESTS, RESPONSES = ("body", "request"), ("response", "completion")


def _places(row: Record, wrappers: tuple[str, ...]) -> list[Record]:
    """The row, what it wraps, and the bodies of those, as the batch API nests them."""
    inner = [row[key] for key in wrappers if isinstance(row.get(key), dict)]
    return [row, *inner, *(place["body"] for place in inner if isinstance(place.get("body"), dict))]


def _request(row: Record) -> Record | None:
    return next((place for place in _places(row, REQUESTS) if "messages" in place), None)


def _response(row: Record) -> Record | None:
    return next((place for place in _places(row, RESPONSES) if _are_completions(place.get("choices"))), None)


def _are_completions(choices: Any) -> bool:
    """A row's `choices` may as well be those of its question."""
    return bool(choices) and isinstance(choices, list) and all(isinstance(c, dict) and "message" in c for c in choices)


def claims(file: ReplyFile) -> bool:
    row = file.first[1]
    return not row.keys() & {"reply", "primary_text"} and bool(_request(row) or _response(row) or "custom_id" in row)


def read(file: ReplyFile) -> None:
    for where, row in file.rows():
        request, response = _request(row), _response(row)
        if response is None and any(place.get("error") for place in _places(row, RESPONSES)):
            file.skipped["the request failed"] += 1
            continue
        if request is None:
            raise UserError(
                f"{where} has no messages, so its question is unknown. "
                "Join a batch's output to its input by custom_id, so that each row has body and response."
            )
        if not isinstance(messages := request.pop("messages"), list) or not messages:
            raise UserError(f"{where}: messages must be a list of objects with role and content.")
        choices = response.pop("choices") if response else [{"message": messages.pop()}]
        model = (response or {}).get("model") or request.get("model")
        for n, choice in enumerate(choices):
            taken = exchange([*messages, choice["message"]], where, file)
            if model and not row.get("model"):
                taken["model"] = model
            if ran_out(choice) or ran_out(choice["message"]):
                taken["cut_off"] = True
            if len(choices) > 1:
                taken["repeat"] = n
            displaced = {f"row_{key}": row[key] for key in taken if row.get(key) not in (None, taken[key])}
            file.add(where, row | displaced | taken)
