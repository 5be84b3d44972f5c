"""A rollout cut at its sentence boundaries."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from foregone.engine.chat import Chat
from foregone.lists import in_turn
from foregone.records.files import Record, fingerprint
from foregone.records.replies import CLOSE, OPEN, prompt_key, split_reply
from foregone.records.study import Question
from foregone.stats.rows import grouped
from foregone.words import sentences

ROOM = 256
"""Tokens of context that a boundary must leave for what is put after it."""


@dataclass(frozen=True, eq=False)
class Trace:
    """A rollout's boundaries after its first token; or a prompt's one boundary, which all its rollouts share."""

    key: str
    row: Record
    question: Question
    answer: str | None
    tokens: list[int]
    """How many of the reply's tokens come before each boundary."""
    chars: list[int]

    @property
    def prompt(self) -> str:
        return prompt_key(self.row)

    @property
    def identity(self) -> str:
        return fingerprint(self.prefix(self.tokens[-1]), self.tokens, list(self.question.options))

    def prefix(self, tokens: int) -> list[int]:
        return self.row["primary_prompt_ids"] + self.row["primary_ids"][:tokens]

    def is_thinking(self, char: int) -> bool:
        """Whether a think block is open after so many characters, or is about to be."""
        if not char:
            return self.row["thinking_mode"] == "on"
        think = split_reply(self.row).think
        return bool(think and char <= think.start + len(think.text))

    def opening(self, char: int) -> str:
        """What must be written before anything is put at this boundary, to be where the model would be."""
        if char:
            return ""
        return f"{OPEN}\n" if self.is_thinking(0) and not self.row.get("prompt_opens_think") else ""


def start_of(row: Record, question: Question) -> Trace:
    return Trace(prompt_key(row), row, question, None, [0], [0])


def trace_of(row: Record, question: Question, answer: str | None, chat: Chat, context: int) -> Trace:
    ids, text = row["primary_ids"], row["primary_text"]
    # A rule, a tag or a list's number is no sentence, and joins the next.
    ends = [s.end() for s in sentences(text) if re.search(r"[^\W\d_]", s[0].replace(OPEN, "").replace(CLOSE, ""))]
    boundaries, tokens, chars = {}, 0, 0
    for end in (len(text[:end].rstrip()) for end in ends[:-1]):
        if end > chars:
            # Only this sentence is decoded, after one token that settles how it opens. A character takes four at most.
            first = max(0, tokens - 1)
            near, lead = ids[first : tokens + 4 * (end - chars + 2)], len(chat.decode(ids[first:tokens]))
            count = _tokens_for(chat.decode(near)[: lead + end - chars], near, chat)
            tokens, chars = first + count, chars + len(chat.decode(near[:count])) - lead
            boundaries[tokens] = chars
    room = context - ROOM - len(row["primary_prompt_ids"])
    kept = {tokens: chars for tokens, chars in (boundaries | {len(ids): len(text)}).items() if 0 < tokens <= room}
    return Trace(row["key"], row, question, answer, list(kept), list(kept.values()))


def _tokens_for(opening: str, ids: Sequence[int], chat: Chat) -> int:
    """The fewest tokens that spell a reply's opening. Its last character may take several."""
    start = chat.token_at(ids, len(opening) - 1) + 1
    return next((n for n in range(start, len(ids)) if chat.decode(ids[:n]).startswith(opening)), len(ids))


def spread(traces: Iterable[Trace], count: int) -> list[Trace]:
    """So many rollouts, one from each family before a second from any, and likewise over its prompts."""
    rows = [{"trace": trace, "family": trace.question.family, "prompt": trace.prompt} for trace in traces]
    families = (in_turn(grouped(family, "prompt").values()) for family in grouped(rows, "family").values())
    return [row["trace"] for row in in_turn(families)[:count]]
