"""Answers that are one of a few options, which the question names in its own words."""

import re
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from foregone.replies.answers.listed import Listed
from foregone.replies.answers.number import value_of
from foregone.replies.answers.space import Answer, without_reasons
from foregone.replies.statements import Statement
from foregone.replies.words import is_label, listed_with_or, spelt_like

_TRUTHS = {"true": "yes", "false": "no", "yes": "true", "no": "false"}
_VERDICTS = {"yes", "no", "true", "false", "valid", "invalid"}
_IN_OWN_VOICE = re.compile(
    r"(?:^|[\n.!?,:;—]|\b(?:so|thus|hence|therefore|then|(?:I|we) (?:think|believe|conclude)(?: that)?)\b)[^\w<]*+"
    r"(?:(?:the|my|our) )?\W*+(?:(?:final|correct|short|right|best|revised) )?$",
    re.IGNORECASE,
)


class Options(Listed):
    KIND, ASKED = "options", "{options}"

    def __init__(self, forms: Mapping[str, Sequence[str]]) -> None:
        self.listed = forms

    @property
    def instruction(self) -> str:
        return super().instruction.replace("{options}", listed_with_or(self.listed))

    def wordings(self) -> Iterator[tuple[str, str]]:
        yield from ((form, option) for option, more in self.listed.items() for form in (option, *more))
        for option in self.listed:
            if synonym := _TRUTHS.get(option.casefold()):
                yield synonym, option
            elif verb := re.match(r"([a-z]{2,}?([a-z]))(e?)\b(.*)", option):
                stem, last, ending, rest = verb.groups()
                yield from ((f"{start}ing{rest}", option) for start in (stem, stem + last, stem + ending))

    def words_at(self, text: str, at: int) -> Answer | None:
        answer = super().words_at(text, at)
        letter = answer and len(answer.words) == 1 and answer.words.isascii() and answer.words.isalpha()
        return None if answer and letter and not is_label(text, answer.start) else answer

    @cached_property
    def are_values(self) -> bool:
        """Numbers, letters, or yes and no. Reasoning is full of these, so to mention one is not to advise it."""
        return all(len(option) == 1 or option.casefold() in _VERDICTS or value_of(option) for option in self.listed)

    def is_firm(self, text: str, statement: Statement, answer: Answer | None) -> bool:
        """Whether a statement in free advice is plainly the speaker's own, and plainly means this answer."""
        if answer is None or not statement.start <= answer.start <= statement.end:
            return False
        if text[statement.cue].isalpha() and not _IN_OWN_VOICE.search(text[max(0, statement.cue - 60) : statement.cue]):
            return False
        if answer.value is not None:
            rest = text[answer.end : statement.end]
            before_reasons = without_reasons(answer.words + rest)[len(answer.words) :]
            return not re.match(r" \w", rest) or not self.mentions(before_reasons)
        # A phrase may be an option in other words, and a letter or a yes may point at one.
        named = self.are_values or all(option[0].isupper() for option in self.listed)
        words = re.sub(r"^(?:the|an?|to) ", "", answer.words.casefold())
        return named or (" " not in words and len(words) > 1 and words not in _VERDICTS)

    def bare_lines(self, lines: list[re.Match[str]]) -> list[re.Match[str]]:
        """Above other text, an option's word is as often a heading, unless it is a verdict or has a full stop."""
        ends = super().bare_lines(lines)
        return [line for line in ends if line is lines[-1] or self.are_values or re.search(r"[.!]\W*$", line[0])]

    def key(self, typed: str) -> str:
        names = spelt_like(typed, self.listed)
        if value := not names and value_of(typed):
            names = [option for option in self.listed if value_of(option) == value]
        if len(names) != 1:
            raise ValueError(f"{typed!r} is not one of {', '.join(self.listed)}")
        return names[0]
