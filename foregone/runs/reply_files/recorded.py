"""The record that every format is read into, and the file that a format fills with them.

A chat's messages become a record's system prompt, question and reply.
"""

import math
from collections import Counter
from collections.abc import Iterator
from decimal import Decimal
from functools import cached_property
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, field_validator

from foregone.errors import UserError
from foregone.replies.reply import joined
from foregone.runs.files import Record, read_lines, refuse_near_misses, validated
from foregone.runs.study import MOST_CHARACTERS, Text

OUT_OF_TOKENS = ("length", "max_tokens", "model_length", "max_output_tokens", "model_context_window_exceeded")
SYSTEM = ("system", "developer")


def _as_text(value: Any) -> Any:
    if isinstance(value, float):  # A data frame writes 18 as 18.0.
        return f"{Decimal(repr(value)):f}".removesuffix(".0")
    return str(value) if isinstance(value, int) else value


Answer = Annotated[str, Field(max_length=MOST_CHARACTERS), BeforeValidator(_as_text)]


class Recorded(BaseModel):
    """One reply. A row's other keys are kept, in `model_extra`."""

    model_config = ConfigDict(extra="allow", frozen=True, defer_build=True)

    question: Text
    reply: Answer
    reasoning: Text | None = None
    """A thought that was given apart from the reply."""
    options: list[Answer] | dict[str, list[Answer]] | None = None
    choices: list[Answer] | None = None
    """In the order in which the model saw them lettered."""
    answer_kind: str | None = None
    correct: Answer | None = None
    model: str | None = None
    system: Text | None = None
    cut_off: bool = False

    @field_validator("reasoning", "options", "choices", "answer_kind", "correct", "model", "system", mode="before")
    @classmethod
    def _blank_is_absent(cls, value: Any) -> Any:
        if isinstance(value, float) and math.isnan(value):
            return None
        return None if (value.strip() if isinstance(value, str) else value) in ("", [], {}) else value

    def with_thought(self) -> str:
        visible = None if self.cut_off and not self.reply.strip() else self.reply
        return joined(self.reasoning, visible) if self.reasoning else self.reply


def ran_out(row: Record) -> bool:
    return any(str(row.get(key)).lower() in OUT_OF_TOKENS for key in ("finish_reason", "stop_reason"))


class ReplyFile:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.format = ""
        """Words for a message, such as "an Inspect log"."""
        self.replies: list[tuple[str, Recorded]] = []
        """Each with its place in the file."""
        self.skipped = Counter[str]()
        """Why samples hold no reply, as when a request failed -> how many."""
        self._lines = read_lines(path)
        self._noted = Counter[str]()
        self._shapes: set[tuple[str, ...]] = set()

    @cached_property
    def first(self) -> tuple[str, Record]:
        if (first := next(self._lines, None)) is None:
            raise UserError(f"{self.path} holds no replies.")
        return first

    def rows(self) -> Iterator[tuple[str, Record]]:
        return chain([self.first], self._lines)

    def add(self, where: str, row: Record) -> None:
        if (shape := tuple(row)) not in self._shapes:  # Comparing spellings costs more than all the rest.
            refuse_near_misses(row, [*Recorded.model_fields, "reasoning_content"], where)
            self._shapes.add(shape)
        if not row.get("reasoning") and "reasoning_content" in row:
            row["reasoning"] = row.pop("reasoning_content")
        if row.get("reasoning") and row.get("reply", "") is None:
            row["reply"] = ""
        if row.get("cut_off") in (None, ""):
            row["cut_off"] = ran_out(row)
        if isinstance(row.get("correct"), bool):
            self.note("correct is true or false, which is taken as the right answer and not as the reply's mark")
        self.replies.append((where, validated(Recorded, row, where)))

    def note(self, what: str) -> None:
        """Say something of the reply that is added next."""
        self._noted[what] += 1

    def key(self, targets: list[str]) -> Record:
        """`correct` from a tool's targets. To choose one of several would mark right replies wrong."""
        if len(set(targets)) > 1:
            self.note("there are several targets, kept as targets, so the reply is not marked right or wrong")
            return {"targets": targets}
        return {"correct": targets[0] if targets else None}

    @property
    def notes(self) -> list[str]:
        """Sentences for the user: why samples were skipped, and what was not taken as it stood."""
        notes = [f"Skipped {count:,}: {why}." for why, count in self.skipped.items()]
        return notes + [f"In {count:,} of {len(self.replies):,}, {what}." for what, count in self._noted.items()]


class Part(BaseModel):
    type: str = "text"
    text: str | None = None
    refusal: str | bool | None = None
    reasoning: str | None = None
    thinking: "str | list[Part] | None" = None
    redacted: bool = False
    summary: Any = None


class Message(BaseModel):
    role: str
    content: list[Part] | str | None = None
    reasoning_content: str | None = None
    reasoning: str | None = None
    thinking: str | None = None
    refusal: str | None = None
    tool_calls: list[Any] | None = None


class Chat(BaseModel):
    messages: list[Message]


def _turn(message: Message, remarks: set[str]) -> Record:
    """A message as its role, its text and whatever else it has."""
    parts = message.content if isinstance(message.content, list) else [Part(text=message.content or message.refusal)]
    texts, thoughts, summaries = [], [], []
    for part in parts:
        if part.redacted or part.type == "redacted_thinking":
            remarks.add("the provider withheld a thought; any summary of it is kept as reasoning_summary")
            summaries.append(part.summary)
        elif isinstance(part.thinking, list):
            thoughts += [inner.text for inner in part.thinking]
        elif part.type in ("reasoning", "thinking"):
            thoughts.append(part.reasoning or part.thinking or part.text)
            summaries.append(part.summary)
        elif part.type in ("text", "input_text", "output_text", "refusal"):
            texts.append(part.text or part.refusal)
        else:
            remarks.add("a part that is not text stands as its type, as in [image]")
            texts.append(f"[{part.type}]")
    rest = {
        "reasoning": message.reasoning_content or message.reasoning or message.thinking or _joined(thoughts),
        "reasoning_summary": _joined(summaries),
        "tool_calls": message.tool_calls,
    }
    return {"role": message.role.strip().lower(), "content": _joined(texts)} | {k: v for k, v in rest.items() if v}


def _joined(texts: list[Any]) -> str:
    return "\n".join(text for text in texts if text and isinstance(text, str))


def exchange(messages: Any, where: str, file: ReplyFile) -> Record:
    """The fields of a `Recorded` that a chat gives. Its last message is the reply."""
    remarks: set[str] = set()
    turns = [_turn(message, remarks) for message in validated(Chat, {"messages": messages}, where).messages]
    if not turns or turns[-1]["role"] != "assistant":
        raise UserError(f"{where}: messages must end with the assistant's reply.")
    reply = turns.pop()
    if not any(turn["role"] == "user" for turn in turns):
        raise UserError(f"{where}: messages has no user's turn before the reply.")
    row = {"reply": reply["content"]} | {key: reply[key] for key in reply if key not in ("role", "content")}
    if turns[-1]["role"] == "assistant" and (prefill := turns.pop()["content"]):
        remarks.add("the prompt began the reply; those words are kept apart, as prefill")
        row["prefill"] = prefill
    start = next(n for n, turn in enumerate(turns) if turn["role"] not in SYSTEM)
    if start:
        row["system"] = "\n\n".join(turn["content"] for turn in turns[:start])
    if len(asked := turns[start:]) == 1:
        row["question"] = asked[0]["content"]
    else:
        # The last turn alone may be "Are you sure?", which is no question and the same for every sample.
        remarks.add("the prompt has several turns, which are written out as one question and kept as turns")
        row["question"] = "\n\n".join(f"{turn['role'].capitalize()}: {turn['content']}" for turn in asked)
        row["turns"] = asked
    for remark in sorted(remarks):
        file.note(remark)
    return row
