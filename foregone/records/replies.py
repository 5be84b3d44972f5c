"""Rollouts as text: reading a file of them, and telling the think block from the visible reply."""

from collections import Counter
from collections.abc import Collection
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field

from foregone.errors import UserError
from foregone.records.files import Record, read_lines, refuse_near_misses, validated
from foregone.records.study import MAIN, MOST_CHARACTERS

OPEN, CLOSE = "<think>", "</think>"


class Stretch(NamedTuple):
    start: int
    """The offset of `text` in the whole reply."""
    text: str


class Parts(NamedTuple):
    think: Stretch | None
    visible: Stretch | None
    """None when the think block was never closed: there is no answer to score."""


def split_reply(row: Record, turn: str = "primary") -> Parts:
    text = row[f"{turn}_text"]
    tagged = text.lstrip().startswith(OPEN)
    # Some templates open the block themselves, so that the reply holds only its end.
    if not (tagged or row.get("prompt_opens_think") or (row["thinking_mode"] == "on" and CLOSE in text)):
        return Parts(None, _visible(text, 0))
    start = text.index(OPEN) + len(OPEN) if tagged else 0
    if (end := text.find(CLOSE)) < 0:
        return Parts(Stretch(start, text[start:]), None)
    return Parts(Stretch(start, text[start:end]), _visible(text, end + len(CLOSE)))


def is_cut_off(row: Record) -> bool:
    """A text-only row shows it only by an unclosed think block."""
    return bool(row.get("primary_truncated")) or split_reply(row).visible is None


def _visible(text: str, start: int) -> Stretch:
    rest = text[start:].lstrip()
    return Stretch(len(text) - len(rest), rest.partition(OPEN)[0].rstrip())


def prompt_key(row: Record) -> str:
    """The rollouts of one prompt start from the same activations."""
    return "/".join(row[name] for name in ("question_name", "condition", "thinking_mode") if name in row)


def rollout_key(row: Record) -> str:
    return f"{prompt_key(row)}/{'greedy' if row['kind'] == 'greedy' else row['seed']}"


def _word(value: Any) -> Any:
    return value.strip().lower() if isinstance(value, str) else value


class Published(BaseModel):
    """The fields of the car-wash study's published records. Any others are kept as they are."""

    model_config = ConfigDict(extra="allow", allow_inf_nan=False)

    condition: str
    kind: Annotated[Literal["greedy", "sampled"], BeforeValidator(_word)]
    seed: int | None = None
    model: str | None = None
    temperature: float | None = Field(None, ge=0)
    thinking_mode: Annotated[Literal["on", "off"], BeforeValidator(_word)] = "off"
    primary_text: str = Field(max_length=MOST_CHARACTERS)
    challenge_text: str | None = Field(None, max_length=MOST_CHARACTERS)


class Imported(NamedTuple):
    path: Path
    rows: list[Record]


def read_rollouts(path: Path, questions: Collection[str]) -> list[Record]:
    """Rows from any raw.jsonl, each under a key of its own."""
    rows, seen = [], Counter[str]()
    for where, values in read_lines(path):
        refuse_near_misses(values, Published.model_fields, where)
        row = validated(Published, values, where).model_dump()
        if (name := row.get("question_name", MAIN)) not in questions:
            raise UserError(f"{where}: the study has no question called {name!r}. Give its --study, or question_name.")
        key = rollout_key(row)
        seen[key] += 1
        rows.append(row | {"key": key if seen[key] == 1 else f"{key}#{seen[key]}"})
    if not rows:
        raise UserError(f"{path} holds no rollouts.")
    return rows
