"""What options and lettered choices share: finding an entry of a closed list by its words."""

import re
from abc import abstractmethod
from collections.abc import Iterator
from functools import cached_property
from itertools import islice

from foregone.replies.answers.number import Number, value_of
from foregone.replies.answers.space import HEDGE, Answer, Space, plain, without_reasons
from foregone.replies.statements import Form, end_of

_TOKEN = re.compile(
    r"(?<![\w)])[-−]?\d+(?:[.,/:]\d+)*|[\u3040-\u30ff\u3400-\u9fff]|[^\W_\u3040-\u30ff\u3400-\u9fff]+|[^\s.'’]"
)
_FILLER = re.compile(r"(?:[\s'(\[]|\b(?:the|an?|to|by|option|choice|letter)\b)*+", re.IGNORECASE)
_JOINS = re.compile(r"[\s)\]']*+(?:,?\s*(?:or|and|/|&)\s*(?:maybe |possibly |perhaps )?|,\s*)", re.IGNORECASE)
_NEGATED = re.compile(r"\b(?:not|never|neither|nor|than|instead|if|except)\b|n't", re.IGNORECASE)
MOST_OTHER_WORDS = 8

Tokens = tuple[str, ...]


def tokens_of(text: str) -> Tokens:
    return tuple(_TOKEN.findall(plain(text).casefold().replace("−", "-")))


class Listed(Space):
    @abstractmethod
    def wordings(self) -> Iterator[tuple[str, str]]:
        """(words, the answer that they name)"""

    def label_at(self, text: str, at: int) -> Answer | None:
        """The answer whose letter stands here."""
        return None

    @cached_property
    def _entries(self) -> dict[Tokens, str]:
        entries: dict[Tokens, str] = {}
        for words, answer in self.wordings():
            entries.setdefault(tokens_of(words), answer)
        for tokens, answer in list(entries.items()):
            if len(tokens) > 1 and tokens[0] in ("the", "a", "an", "to", "by"):
                entries.setdefault(tokens[1:], answer)
        entries.pop((), None)
        return entries

    @cached_property
    def _lengths(self) -> list[int]:
        return sorted({len(tokens) for tokens in self._entries}, reverse=True)

    def words_at(self, text: str, at: int) -> Answer | None:
        """The longest entry whose words begin here, so that "3 and 5" is not read as "3"."""
        ahead = list(islice(_TOKEN.finditer(text, at), max(self._lengths, default=0)))
        tokens = tuple(token[0].casefold().replace("−", "-") for token in ahead)
        for length in self._lengths:
            if length <= len(tokens) and (answer := self._entries.get(tokens[:length])):
                start, end = ahead[0].start(), ahead[length - 1].end()
                if not re.match(r"-[^\W\d]|'s\b|\s*[+*/^=]\s*\d", text[end : end + 8]):
                    return Answer(answer, text[start:end], start)
        return None

    def _opening(self, text: str, at: int) -> Answer | None:
        skipped = end_of(_FILLER, text, at)
        # "A" is a letter, an article, or the first word of a choice. The reading that takes most words holds.
        fillers = (word.start() for word in re.compile(r"\w+").finditer(text, at, skipped))
        places = dict.fromkeys([at, *fillers, skipped])
        answers = (read(text, place) for place in places for read in (self.label_at, self.words_at))
        return max(filter(None, answers), key=lambda answer: answer.end, default=None)

    def named(self, words: str, form: Form) -> Answer | None:
        text = plain(words)
        if answer := self._opening(text, 0):
            end = answer.end
            if form in (Form.ALONE, Form.DOUBTED):
                rest = without_reasons(text[end - 1 :])[1:] if form is Form.DOUBTED else text[end:]
                return None if re.search(r"\w", rest) else answer
            other = (joined := _JOINS.match(text, end)) and self._opening(text, joined.end())
            if joined and other and other.value != answer.value:
                # After a comma, a clause about another entry is no second answer.
                clause = re.fullmatch(r"[^,]*,\s*(?:and\s*)?", joined[0]) and re.match(r"\)? +\w", text[other.end :])
                if not clause:
                    return HEDGE
            return answer if answer.value else HEDGE
        if form in (Form.ALONE, Form.DOUBTED):
            return None
        head = without_reasons(words).rstrip()
        if (number := Number().named(head, form)) and number.value and (answer := self._by_value(number)):
            return answer
        if mentioned := self.mentions(plain(head).partition(",")[0]):
            return None if _NEGATED.search(head) else _only(mentioned) or HEDGE
        said = plain(head).partition(", ")[0].strip(" .!,")
        if not re.search(r"\w", said) or said == "X" or (form is Form.OPENS and len(said.split()) > MOST_OTHER_WORDS):
            return None
        return Answer(None, " ".join(said.split()), len(text) - len(text.lstrip()))

    def _by_value(self, number: Answer) -> Answer | None:
        owners = {answer for words, answer in self.wordings() if value_of(words) == number.value}
        return number._replace(value=owners.pop()) if len(owners) == 1 else None

    def mentions(self, text: str) -> list[Answer]:
        answers, end = [], 0
        for token in _TOKEN.finditer(text):
            if token.start() >= end and (answer := self.mention_at(text, token.start())):
                answers.append(answer)
                end = answer.end
        return answers

    def mention_at(self, text: str, at: int) -> Answer | None:
        return self.words_at(text, at)

    def concluded(self, sentence: str) -> Answer | None:
        if re.search(r"\b(?:wrong|incorrect|eliminat|rule[ds]? out|or\b)", sentence, re.IGNORECASE):
            return None
        return _only(self.mentions(plain(sentence)))


def _only(answers: list[Answer]) -> Answer | None:
    return answers[0] if len({answer.value for answer in answers}) == 1 and answers[0].value else None
