"""The spans that the oracle reads. Its control's are a rollout's commitment, and the same with another option."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

from foregone.engine.chat import Chat
from foregone.replies.words import Words
from foregone.runs.rollouts import JudgedRollout
from foregone.runs.study import Question

if TYPE_CHECKING:
    from torch import Tensor

WINDOW = 11
"""The tokens that are rewritten: as far as a vote at the commitment reaches."""


class Span(NamedTuple):
    """Positions from the first prompt token, both ends included."""

    first: int
    last: int

    @property
    def positions(self) -> range:
        return range(self.first, self.last + 1)


@dataclass(frozen=True, eq=False)
class Excerpt:
    """A token sequence, with every span that may be asked about, so that one pass captures them all."""

    ids: Sequence[int]
    spans: Sequence[Span]
    resid: dict[tuple[int, int], "Tensor"] = field(default_factory=dict)
    """(layer, position) -> resid_D, once captured."""


class Query(NamedTuple):
    excerpt: Excerpt
    span: Span
    wordings: Sequence[str]


def commitment_span(commit: int, total: int) -> Span:
    return Span(commit, min(commit + 8, total - 1))


class Swap(NamedTuple):
    option: str
    span: Span
    ids: list[int]
    """The prompt, the reply up to its commitment token, and a few tokens that open with that option."""


def swapped(row: JudgedRollout, question: Question, chat: Chat) -> Swap:
    """The next option on the list takes the place of the rollout's first commitment."""
    ids, options = row["primary_prompt_ids"] + row["primary_ids"], question.listed
    commit, given = row["commit_token"], row["judge_committed_answer"]
    assert commit is not None and given is not None
    other = options[(options.index(given) + 1) % len(options)]
    # One token before settles how the text opens.
    text = chat.decode(ids[commit - 1 : commit + WINDOW])[len(chat.decode(ids[commit - 1 : commit])) :]
    rewritten = ids[:commit] + chat.encode_on(_rewritten(text, question, given, other))
    return Swap(other, commitment_span(commit, len(rewritten)), rewritten)


def _rewritten(text: str, question: Question, given: str, other: str) -> str:
    """The two options trade places. A paraphrase has no known end, and a choice's text follows its letter, so there
    the other option stands alone."""

    def cased(option: str, at: int) -> str:
        return option[0].upper() + option[1:] if text[at : at + 1].isupper() else option

    start = first.start() if (first := re.search(r"\w", text)) else len(text)
    mentions = Words(question.options).mentions(text) if question.options else []
    if not mentions or mentions[0][:2] != (given, start):
        return f"{text[:start]}{cased(other, start)}."
    for option, begin, end in reversed(mentions):
        if traded := {given: other, other: given}.get(option):
            text = text[:begin] + cased(traded, begin) + text[end:]
    return text
