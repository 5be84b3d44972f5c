"""Answers that are a short text. Case, spacing, commas, wrapping and an opening "the" do not count."""

import re
import unicodedata

from foregone.replies.answers.number import value_of
from foregone.replies.answers.space import HEDGE, Answer, Space, bold_in, opening_line, plain, without_reasons
from foregone.replies.statements import Form

_ASIDE = re.compile(r"(?<=\w)[*_\"]* \([^\W\d][^()]{3,}\)\W*$|, (?:an?|the|who|where|with) \w+ \w")
_NOT_BARE = re.compile(r"\b(?:is|are|was|were|I|you|we|it|let|sorry|sure|hmm|okay|well)\b|[:=]|\.\.\.", re.IGNORECASE)
_TITLE = re.compile(
    r"\b(?:solution|steps?|analysis|explanation|approach|problem|question|answer|overview|summary|introduction|given"
    r"|thoughts?|plan|response|certainly|course|great|absolutely|alright|hello|hi|\w{3,}ing)\b",
    re.IGNORECASE,
)
MOST_BARE_WORDS = 5


def spelt(words: str) -> str:
    text = " ".join(plain(unicodedata.normalize("NFKC", words)).casefold().replace("’", "'").split())
    text = re.sub(r"(?<=[^ .]) ?[.!,]$", "", text)
    return text[1:-1].rstrip(".") if len(text) > 2 and text[0] == text[-1] == "'" else text


def same_text(answer: str, other: str) -> bool:
    one, two = (re.sub(r"^the ", "", " ".join(spelt(text).replace(", ", " ").split())) for text in (answer, other))
    if one == two:
        return True
    if not re.search(r"\w", one + two):
        return one.replace(" ", "") == two.replace(" ", "")
    return not re.search(r"[^\W\d]", one + two) and value_of(one) is not None and value_of(one) == value_of(two)


class Text(Space):
    KIND, ASKED = "text", "the answer alone, in a few words"

    def named(self, words: str, form: Form) -> Answer | None:
        if form is Form.ALONE and (len(words.split()) > MOST_BARE_WORDS or _NOT_BARE.search(words)):
            return None
        if form is Form.OPENS:
            if wrapped := re.match(r"\*\*[^*]++\*\*|\"[^\"]++\"|“[^”]++”", words):
                listing = re.match(r",? *(?:and |or )?[*\"“]", words[wrapped.end() :])
                words = words if listing else wrapped[0]
            words = without_reasons(words)
            words = words[: aside.start()] if (aside := _ASIDE.search(words)) else words
            if re.search(r"\S or \S", words) and len(words.split()) <= 8 and not (wrapped and words == wrapped[0]):
                return HEDGE
        text = plain(words)
        return Answer(value, words, len(text) - len(text.lstrip())) if (value := spelt(words)).strip(".") else None

    def concluded(self, sentence: str) -> Answer | None:
        bold = bold_in(sentence)
        return Answer(value, bold.text, bold.start) if bold and (value := spelt(bold.text)) else None

    def bare_lines(self, lines: list[re.Match[str]]) -> list[re.Match[str]]:
        """Above other text, a line must be very short and stand apart, or it may be a title."""
        return opening_line(lines, lambda line: len(line.split()) <= 2 and not _TITLE.search(line))

    def key(self, typed: str) -> str:
        return typed.strip()

    def same(self, answer: str, other: str) -> bool:
        return same_text(answer, other)
