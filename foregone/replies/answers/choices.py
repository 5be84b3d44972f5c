"""Answers that are one of some lettered choices. A choice's letter and its text are one answer."""

import re
from collections.abc import Iterator, Sequence
from string import ascii_uppercase

from foregone.replies.answers.listed import Listed, tokens_of
from foregone.replies.answers.space import Answer
from foregone.replies.listings import listed_choices
from foregone.replies.statements import end_of
from foregone.replies.words import is_label

_LETTER = re.compile(r"[A-Za-z](?![\w'’+#]|-\w|\.\w)")
_BETWEEN = re.compile(r"[\s)\].:,(\[–—-]*+")


class Choices(Listed):
    KIND, ASKED = "choices", "the letter of your choice"

    def __init__(self, texts: Sequence[str]) -> None:
        self.texts = dict(zip(ascii_uppercase, texts, strict=False))
        self.listed = dict.fromkeys(self.texts, ())

    def shown(self, question: str) -> str:
        if len(listed_choices(question)) == len(self.texts) and all(text in question for text in self.texts.values()):
            return question
        return "\n".join([question, "", *(f"({letter}) {text}" for letter, text in self.texts.items())])

    def wordings(self) -> Iterator[tuple[str, str]]:
        return ((text, letter) for letter, text in self.texts.items())

    def label_at(self, text: str, at: int) -> Answer | None:
        """With its text, if that follows. Beside another choice's text, a letter names nothing."""
        if not _LETTER.match(text, at) or (letter := text[at].upper()) not in self.texts or not is_label(text, at):
            return None
        if text[at].islower() and re.match(r"\s*[-+*/^=<>]|\s+\d", text[at + 1 : at + 8]):
            return None
        if not (beside := self.words_at(text, end_of(_BETWEEN, text, at + 1))):
            return Answer(letter, text[at], at)
        end = beside.end
        if self.same(letter, str(beside.value)):
            return Answer(letter, text[at:end], at)
        return Answer(letter, text[at], at) if re.search(r"\w", text[end:]) else Answer(None, text[at:end], at)

    def mention_at(self, text: str, at: int) -> Answer | None:
        """In prose a letter may be a variable, so it counts only where it is marked as a label."""
        marked = re.search(r"(?:option|choice|letter)\W*$", text[max(0, at - 12) : at], re.IGNORECASE)
        marked = marked or re.match(r"[A-Z](?:\)|\s+is (?:the )?(?:correct|right|best|answer))", text[at : at + 30])
        return (self.label_at(text, at) if marked else None) or self.words_at(text, at)

    def same(self, answer: str, other: str) -> bool:
        """Some benchmarks list a choice twice."""
        return answer == other or self.texts[answer] == self.texts[other]

    def key(self, typed: str) -> str:
        if typed in self.texts:
            return typed
        owners = [letter for letter, text in self.texts.items() if text.strip() == typed.strip()]
        if not owners and (letter := typed.strip(" ().").upper()) in self.texts:
            return letter
        owners = owners or [letter for letter, text in self.texts.items() if tokens_of(text) == tokens_of(typed)]
        if not owners and (labelled := self.label_at(typed, int(typed.startswith("(")))) and len(labelled.words) > 1:
            owners = [labelled.value] if labelled.value else []
        if not owners:
            raise ValueError(f"{typed!r} is neither a letter from A to {[*self.texts][-1]} nor the text of a choice")
        return owners[0]
