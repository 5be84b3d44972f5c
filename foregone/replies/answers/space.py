"""What every kind of answer offers, and how a text is read with it. No space is told which answer is right."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import pairwise
from typing import ClassVar, Literal, NamedTuple

from foregone.replies.reply import Stretch, sentences
from foregone.replies.statements import LONGEST, RUN_ON, Form, Statement, statements

Source = Literal["stated", "prose", "elicited"]
CLOSING = "The answer is"
"""The words that ask for an answer."""

_DRESSING = re.compile(
    r"\\(?:text|math)(?:bf|rm|it|normal)?\{(?P<inside>[^{}]*+)\}"
    r"|\\[()\[\] ;]|\\?\$|\*\*|__|[`\"“”~]|(?<!\w)[*_]|[*_](?!\w)"
)
_REASONS = re.compile(
    r",? (?:because|since)\b(?= \S+ \S)|, (?:which|as|so|and (?:it|this|that)|not|given)\b|; | [-–—] (?=[a-z]{2,} )|—"
    r"| (?:instead|after all)\b"
)
_DOUBT = re.compile(
    r"\b(?:not|no|never|cannot|if|whether|let|let's|need to|might|could|unless)\b|n't|^\W*(?:first|next)\b", re.I
)
_IS_THE_ANSWER = re.compile(
    r"\b(?:so|thus|hence|therefore),? ((?:(?!\b(?:so|thus|hence|therefore)\b).)+?) is the answer\b", re.I
)
_FINISHED = re.compile(r"(?:[.!。]|\*\*|\$\$|\\\])[*\")]{0,4}$")
_OPENER = re.compile(r"[\W_]*+(?:\w+[\W_]++){0,5}\w*")
_COURTESY = re.compile(
    r"\b(?:sure|ok|okay|alright|well|of course|certainly|absolutely|hello|hi|hmm|thanks|question|easy|help|answer)\b",
    re.I,
)
_REASON = re.compile(r"\d|\b(?:because|since|so|therefore|thus|hence|given|as)\b", re.IGNORECASE)


class Answer(NamedTuple):
    value: str | None
    """None if it is off the list; or, with no words either, if it hedges between two."""
    words: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.words)


HEDGE = Answer(None, "", 0)


class Reading(NamedTuple):
    first: Answer | None = None
    """The first that is on the list."""
    last: Answer | None = None
    source: Source | None = None
    answer_first: bool = False
    stated: Sequence[Statement] = ()
    """The statements that gave an answer, in order."""
    ran_on: bool = False
    """Whether the text went on to another question, which is no part of this reply."""


class Space(ABC):
    KIND: ClassVar[str]
    """The name of its module."""
    ASKED: ClassVar[str]
    """What the instruction asks for."""
    listed: Mapping[str, Sequence[str]] = {}
    """Every answer, with the other forms of its word, if they are a closed list."""
    CASES: ClassVar[Mapping[str, str | None]] = {}
    """Audit cases for the exact reader's gate, beside those in its file: a reply -> the one answer that it states."""

    @abstractmethod
    def named(self, words: str, form: Form) -> Answer | None:
        """The answer that a statement's words give."""

    @abstractmethod
    def concluded(self, sentence: str) -> Answer | None:
        """The one answer that a closing sentence gives in passing."""

    @abstractmethod
    def key(self, typed: str) -> str:
        """An answer as a person or a file gives it, spelt as this space spells it. Raises ValueError."""

    def same(self, answer: str, other: str) -> bool:
        return answer == other

    def shown(self, question: str) -> str:
        return question

    @property
    def instruction(self) -> str:
        return f'Think step by step. Then end with "{CLOSING} ...", giving {self.ASKED}.'

    def read(self, text: str, cut_off: bool = False, question: str = "") -> Reading:
        """The `question` tells a reply that repeats it from one that goes on to another."""
        if cut_off:  # Its last words may be half an answer.
            text = text[: text.rfind("\n") + 1 + _last_sentence(text.rpartition("\n")[2]).start]
        for start, end in pairwise([0, *(run_on.start() for run_on in RUN_ON.finditer(text)), len(text)]):
            part, finished = text[start:end], end < len(text) or not cut_off
            if start and not _repeats(RUN_ON.sub("", part, 1), question):
                return Reading(ran_on=True)
            if reading := self._stated(part, start, finished) or (finished and self._in_passing(part, start)):
                return reading._replace(ran_on=end < len(text))
        return Reading()

    def _stated(self, text: str, offset: int, finished: bool) -> Reading | None:
        announced = (s for s in statements(text) if self.listed or s.form is not Form.DOUBTED)
        given = [(s, answer) for s in announced if (answer := self.named(s.words, s.form))]
        for line, answer in self._bare(text):
            opens = not text[: line.start].strip()
            if (not given and (opens or finished)) or (opens and given[0][0].cue >= line.end):
                given.insert(0, (line, answer))
            elif finished and self.listed and not opens and line.start >= given[-1][0].end:
                given.append((line, answer))
        if not given:
            return None
        answers = [answer._replace(start=offset + s.start + answer.start) for s, answer in given]
        places = [s._replace(cue=offset + s.cue, start=offset + s.start) for s, _ in given]
        last = answers[-1] if answers[-1].words else None
        if (at := next((n for n, answer in enumerate(answers) if answer.value is not None), None)) is None:
            return Reading(None, last, "stated", False, places)
        return Reading(answers[at], last, "stated", _opens(text[: given[at][0].cue]), places)

    def _in_passing(self, text: str, offset: int) -> Reading | None:
        """A finished closing sentence that voices no doubt may give the answer without announcing it."""
        sentence = _last_sentence(text)
        if len(sentence.text) > LONGEST or not _FINISHED.search(sentence.text) or _DOUBT.search(sentence.text):
            return None
        clause = _IS_THE_ANSWER.search(sentence.text)
        start, end = clause.span(1) if clause else (0, len(sentence.text))
        if not (answer := self.concluded(sentence.text[start:end])):
            return None
        at = sentence.start + start + answer.start
        answer = answer._replace(start=offset + at)
        return Reading(answer, answer, "prose", not text[: sentence.start].strip() and _opens(text[:at]))

    def _bare(self, text: str) -> Iterator[tuple[Statement, Answer]]:
        """A first or last line that is nothing but an answer. Among lines that are other answers, it is a list."""

        def alone(line: re.Match[str]) -> Answer | None:
            heading = line[0].startswith("#") or line[0].rstrip("*_ \r").endswith((":", "?"))
            answer = None if heading or len(line[0]) > LONGEST else self.named(line[0].rstrip(), Form.ALONE)
            return answer if answer and answer.value is not None else None

        lines = list(re.finditer(r"\S[^\n]*", text))
        ends = [(line, answer) for line in self.bare_lines(lines) if (answer := alone(line))]
        if ends and len({answer.value for line in lines if (answer := alone(line))}) == 1:
            yield from ((Statement(line.start(), line.start(), line[0], Form.ALONE), answer) for line, answer in ends)

    def bare_lines(self, lines: list[re.Match[str]]) -> list[re.Match[str]]:
        """The lines on which an answer may stand alone."""
        return lines[:1] + lines[1:][-1:]


def _repeats(part: str, question: str) -> bool:
    words = re.findall(r"\w+", part.lstrip("*_ \n").partition("\n")[0].casefold())
    asked = set(re.findall(r"\w+", question.casefold()))
    return bool(asked) and 2 * sum(word in asked for word in words) >= len(words)


def _last_sentence(text: str) -> Stretch:
    start = max(0, len(text.rstrip()) - 2 * LONGEST)
    ending = sentences(text[start:])
    return Stretch(start + ending[-1].start, ending[-1].text) if ending else Stretch(0, "")


def _opens(before: str) -> bool:
    """Whether only a few words come before an answer, with no reason among them, and no sentence but a courtesy."""
    if len(before) > 200 or not _OPENER.fullmatch(before) or _REASON.search(before):
        return False
    return all(map(_COURTESY.search, re.findall(r"\w[^.!?]*[.!?]", before)))


def plain(words: str) -> str:
    """With emphasis, quotes and LaTeX's wrappers turned to spaces, so that each other character keeps its place."""

    def blank(dressing: re.Match[str]) -> str:
        inside = dressing["inside"] or ""
        return f"{inside} ".rjust(len(dressing[0]))

    return _DRESSING.sub(blank, words)


def without_reasons(words: str) -> str:
    return words[: reasons.start()] if (reasons := _REASONS.search(words, 1)) else words


def opening_line(lines: list[re.Match[str]], fits: Callable[[str], bool]) -> list[re.Match[str]]:
    """The only line; or the first, if it `fits` and a blank line follows, and then no working that goes on from it."""
    apart = len(lines) > 1 and re.compile(r"\n\s*\n(?![\s$]*+=)").match(lines[0].string, lines[0].end())
    return lines[:1] if len(lines) == 1 or (apart and fits(lines[0][0])) else []


def bold_in(sentence: str) -> Stretch | None:
    spans = list(re.finditer(r"\*\*([^*]++)\*\*(?!:)", sentence))
    return Stretch(spans[0].start(1), spans[0][1]) if len(spans) == 1 and not spans[0][1].endswith(":") else None
