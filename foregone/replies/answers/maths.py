"""Answers in LaTeX or plain maths, which `math-verify` compares by value."""

import logging
import re
import threading
from functools import lru_cache
from typing import Any

from foregone.replies.answers.number import Number, value_of
from foregone.replies.answers.space import HEDGE, Answer, Space, opening_line, plain, without_reasons
from foregone.replies.answers.text import same_text
from foregone.replies.statements import Form

SECONDS = 3
"""Two answers that take longer than this to compare count as different."""

_DELIMITED = re.compile(r"\$\$([^$]++)\$\$|(?<!\\)\$((?:\\.|[^$\\])++)\$|\\[(\[]((?:[^\\]|\\[^()\[\]])++)\\[)\]]")
_WORD = re.compile(r"(?<![\\\w{])(?!sqrt|sin|cos|tan|log|exp|inf|mod)[^\W\d_]{3,}")
_JOINS = re.compile(r",? ?(?:and |(?<!, )or )?")
_NUMERAL = re.compile(r"-?\d+(?:\.\d{1,5})?")
_RATIO = re.compile(r"-?(?:\d{1,30}|\\[dt]?frac\{\d{1,30}\}\{[1-9]\d{0,29}\}|\d{1,30}/[1-9]\d{0,29})")


class Maths(Space):
    KIND, ASKED = "maths", r"the answer alone, in \boxed{}"

    def named(self, words: str, form: Form) -> Answer | None:
        if form is Form.OPENS:
            words = without_reasons(words)
        spans, outside = list(_DELIMITED.finditer(words)), _DELIMITED.sub(" ", words)
        if form is Form.ENCLOSED and not spans:
            return Answer(words.strip(), words, 0) if words.strip(" .?") else None
        if form is Form.ALONE and (
            _WORD.search(outside) or not (spans or re.search(r"\d", words)) or words.count("{") != words.count("}")
        ):
            return None
        if re.search(r"\bor\b", outside) and "=" not in words and not re.search(r"equivalently|approx|,\s+or", outside):
            return HEDGE
        if spans and not re.search(r"\d", words[: spans[0].start()]):
            kept = spans[:1]
            while len(kept) < len(spans) and _JOINS.fullmatch(words[kept[-1].end() : spans[len(kept)].start()]):
                kept.append(spans[len(kept)])
            value = ", ".join(span[span.lastindex or 0].strip().rstrip(".") for span in kept)
            return Answer(value, value, spans[0].start(spans[0].lastindex or 0)) if value else None
        text = words.strip().rstrip(".").strip("*` ").rstrip(".")
        if not _WORD.search(re.sub(r"\band\b", "", text)):
            return Answer(text.replace(" and ", ", "), words, words.index(text)) if re.search(r"\w", text) else None
        if re.search(r"\d", text):
            return Number().named(words, form)
        return Answer(text, words, words.index(text)) if len(text.split()) <= 2 else None

    def concluded(self, sentence: str) -> Answer | None:
        if not (spans := list(_DELIMITED.finditer(sentence))):
            return Number().concluded(sentence)
        start, end = spans[-1].span(spans[-1].lastindex or 0)
        before, after = sentence[: spans[-1].start()], sentence[spans[-1].end() :]
        if re.search(r"\w", after) or re.search(r"\b(?:or|and)\s*$", before):
            return None
        start = max(start, sentence.rfind("=", start, end) + 1)
        value = sentence[start:end].strip().rstrip(".")
        return Answer(value, value, sentence.index(value, start)) if value else None

    def bare_lines(self, lines: list[re.Match[str]]) -> list[re.Match[str]]:
        """Above other text, an equation is as often the problem restated."""
        return opening_line(lines, lambda line: "=" not in line)

    def key(self, typed: str) -> str:
        delimited = _DELIMITED.fullmatch(typed.strip())
        return (delimited[delimited.lastindex or 0] if delimited else typed).strip()

    def same(self, answer: str, other: str) -> bool:
        one, two = (re.sub(r"\\?%$", "", text.strip()) for text in (answer, other))
        if _squeezed(one) == _squeezed(two):
            return True
        if any(plain_kind.fullmatch(one) and plain_kind.fullmatch(two) for plain_kind in (_NUMERAL, _RATIO)):
            return value_of(one) == value_of(two)
        # As maths, a word is a product of letters, and equals its anagrams.
        if all(re.fullmatch(r"[^\W\d_]{3,}(?: [^\W\d_]+)*", plain(text).strip()) for text in (one, two)):
            return same_text(one, two)
        return _verified(one, two) or ((one, two) != (answer, other) and _verified(answer, other))


def _squeezed(text: str) -> str:
    return re.sub(r"(?<!\d) +| +(?!\d)|\\left|\\right|\\[!,;]|(?<=\\)[dt](?=frac)", "", text)


@lru_cache(maxsize=2**16)
def _verified(answer: str, other: str) -> bool:
    from math_verify import verify

    return verify(_parsed(other), _parsed(answer), timeout_seconds=_limit())


@lru_cache(maxsize=2**14)
def _parsed(text: str) -> list[Any]:
    from math_verify import LatexExtractionConfig, parse

    logging.getLogger("math_verify").setLevel(logging.ERROR)
    text = re.sub(r"(?<!\\)\bsqrt\(([^()]*)\)|√\(([^()]*)\)|√(\w+)", r"\\sqrt{\1\2\3}", text)
    text = text.replace("−", "-").replace("²", "^2").replace("³", "^3")
    text = re.sub(r"(?<![\\a-z])pi\b|π", r"\\pi ", text)
    return parse(f"\\boxed{{{text}}}", [LatexExtractionConfig()], parsing_timeout=_limit())


def _limit() -> Any:
    """The library keeps time with a signal, which only the main thread can take."""
    return SECONDS if threading.current_thread() is threading.main_thread() else None
