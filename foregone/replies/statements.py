"""Finding where a reply states an answer. What the words there mean is for an answer space to say.

Each statement ends before the next begins, so the time is linear in the reply's length.
"""

import re
from collections.abc import Iterator
from enum import Enum
from typing import NamedTuple

from foregone.replies.reply import sentences, stripped

LONGEST = 1000
"""The most characters of one answer."""


class Form(Enum):
    OPENS = "the answer opens the words, and reasons may follow it"
    ENCLOSED = "the words are the answer, whatever they are"
    ALONE = "the words count only if they are nothing but an answer"
    DOUBTED = "the words seem to give no answer, and count only if they open with one from a closed list"


class Statement(NamedTuple):
    cue: int
    """Where the words that announce it begin."""
    start: int
    words: str
    form: Form

    @property
    def end(self) -> int:
        return self.start + len(self.words)


_ADVERBS = r"(?:[ ,]++(?:therefore|thus|then|clearly|simply|actually|indeed|still|definitely|just|here|probably)\b,?)*+"
_CUE = re.compile(
    rf"""(?P<box>\\(?:boxed|fbox)\b\ *+)
      | (?P<tag><(?:final_)?answer>)
      | (?P<phrase>\b(?:answer|(?:correct|right|best|final)\ (?:option|choice|letter)|final\ result|my\ choice
            |(?:correct|best)\ \w++(?=\ is:?\ [*_]*+(?:option\ |\([a-z]\))))[*_]*+
          (?:\ (?:to|for|of)\ (?:"[^"\n]{{1,200}}+"|[^\n.:;!?"]){{1,80}}?)??{_ADVERBS}
          \ (?:is|(?:would|will|should|must|has\ to){_ADVERBS}\ be|remains)\b{_ADVERBS}[*_]*+(?:\ *+:)?)
      | (?P<change>\b(?:chang|revis|updat|switch|correct)(?:e|ed|ing)?\ my\ (?:final\ )?answer\ to\b)
      | (?P<after>\b(?:is|as)\ (?:the|my|our)\ (?:(?:final|correct|right|best)\ )?(?:answer|choice|option)
          (?=[*_]*+(?:[.!,]|$|\ (?:because|since|here)\b)))
      | (?P<label>(?<![^\W_])(?:answer|ans|(?:correct|final)\ (?:option|choice))[*_"]*+\ *+(?:[:：=]|[-–—](?=\ ))
          | ^[\#*_\ ]*+(?:final\ |correct\ )?answer[*_\ ]*+$)
      | (?P<hashes>(?<![^\s])\#\#\#\#(?!\#|[\ *]*+(?:final\ )?answer))
      | (?P<turn>^\ ?(?-i:A):)""",
    re.IGNORECASE | re.MULTILINE | re.VERBOSE,
)
_UNASSERTED = re.compile(
    r"""\b(?:if|whether|unless|suppose|supposing|assume|assuming|(?:might|may|could|would|often|to)\ (?:think|say|guess)
        |(?:not|n't)\ (?:think|mean|sure|say|believe)|don't\ think|(?:check|verify)\ that)\b[^.,;:!?\n]*$
      | \b(?:if|had\ (?:you|it|we))\b[^.;:!?\n]*,\ (?:then\ )?the\ $
      | \b(?:wrong|incorrect|tempting|naive|common|intuitive|obvious|popular|knee-jerk|old|(?<!my\ )initial
        |previous|earlier|original|your|their|whose|no|each|an)\ $
      | \b(?:check|verify|checking|verifying)\ (?:the|our|my|this)\ $
      | \b(?:to|me|I|can|cannot|can't|we|will|you)\ $""",
    re.IGNORECASE | re.VERBOSE,
)
_NO_ANSWER = re.compile(
    r"""[*_"\ ]*+(?:(?:not|never|neither|unclear|unknown|uncertain|depends|dependent|it\ depends|either|between|based
        |going\ to|supposed|expected|required
        |(?:given|found|obtained|determined|calculated|expressed)\ (?:by|as|in|below)
        |in\ the\ (?:form|range)|(?:less|more|greater|smaller)\ than|I\ (?:don't|do\ not|cannot|can't|am)
        |no\ (?:longer|doubt)|(?:hard|difficult|impossible)\ to|of\ the\ form|one\ of
        |an?\ (?:multiple|factor)\ of|divisible)\b
      | (?:(?:a\ bit|quite|very|fairly|pretty|rather|more)\ )?(?:simple|clear|easy|obvious|straightforward|complicated
        |complex|tricky|nuanced|correct|right|wrong|incorrect|reasonable|consistent|below|as\ follows|the\ following)
        (?:[.,;!]|$|\ (?:and|because|but|with)\b)
      | (?:\.\.\.|…|the(?:\ final|\ correct)?|<[a-z\ _]+>|\[[a-z\ _]{4,}\]|_+)\W*$)""",
    re.IGNORECASE | re.VERBOSE,
)
_LEAD = re.compile(
    r"(?:\w+ ){0,2}(?:simple|clear|easy|obvious|straightforward|follows|following|this|below) ?[:—]", re.I
)
_CLAUSE = re.compile(
    r"(?:.*(?:[.!?:;,][*_\"”]*\s|\n|\b(?:so|thus|hence|therefore|that|with|choose|pick|select|think|then) ))?\s*",
    re.IGNORECASE | re.DOTALL,
)
_PRONOUN = re.compile(r"\W*(?:this|that|it|which|here|there|what|neither|none|nothing|so|and|the|one)\b", re.IGNORECASE)
_BLANK = re.compile(r"(?:\n>(?= \S*\w)|```\w*\n|[\s:]|[*_]++(?=\s|:|$))*+")
_WRAPPED = re.compile(r"\*\*[^*]++\*\*|\"[^\"]++\"")
_DISPLAY = re.compile(r"\$\$[^$]++\$\$|\\\[(?:[^\\]|\\[^\[\]])*+\\\]")
_BETWEEN_BOXES = re.compile(r"(?:[\s$,]|\\[(), ]|\\quad|and|or)*+")
RUN_ON = re.compile(r"\n[ \t#*]*+(?:Q|Question|Problem|User|Human)(?: \d+)?[*]*+:")
"""A model that does not stop may go on to a question of its own making."""


def statements(text: str) -> Iterator[Statement]:
    cues = list(_CUE.finditer(text))
    closing = _closing_braces(text) if any(cue.lastgroup == "box" for cue in cues) else {}
    last_line, taken = text.rstrip().rfind("\n") + 1, 0
    for n, cue in enumerate(cues):
        if cue.start() < taken:
            continue
        start, limit = cue.end(), cues[n + 1].start() if n + 1 < len(cues) else len(text)
        if cue.lastgroup == "box":
            if boxes := list(_boxes(text, cues, n, closing)):
                taken = boxes[-1][1]
                yield Statement(cue.start(), boxes[0][0], ", ".join(text[a:b].strip() for a, b in boxes), Form.ENCLOSED)
        elif cue.lastgroup == "tag":
            if (end := text.find("</", start, min(limit, start + LONGEST))) >= 0:
                yield Statement(cue.start(), *stripped(text, start, end), Form.ENCLOSED)
        elif cue.lastgroup in ("hashes", "turn"):
            # Anywhere but on the last line, these may be a heading or the label of a choice.
            line = text[start : min(limit, start + LONGEST)].partition("\n")[0]
            if cue.start() >= last_line or (cue.lastgroup == "hashes" and not re.search(r"[^\W\d]{2}", line)):
                form = Form.OPENS if cue.start() >= last_line else Form.ALONE
                yield from _announced(cue.start(), start, line, form)
        elif cue.lastgroup == "after":
            yield from _before(text, max(cues[n - 1].end() if n else 0, cue.start() - 200), cue.start())
        elif cue.lastgroup == "change" or not _UNASSERTED.search(text[max(0, cue.start() - 60) : cue.start()]):
            yield from _announced(cue.start(), start, text[start : min(limit, start + LONGEST)], Form.OPENS)


def _announced(cue: int, start: int, rest: str, form: Form) -> Iterator[Statement]:
    """The sentence that follows an announcement, on its own line if need be."""
    skipped = end_of(_BLANK, rest, 0)
    if lead := _LEAD.match(rest, skipped):
        skipped = end_of(_BLANK, rest, lead.end())
    display = _DISPLAY.match(rest, skipped)
    words = display[0] if display else rest[skipped:].partition("\n")[0]
    words = re.split(r"</|<\|", words)[0].rstrip()
    if re.search(r"[.!?][*_\"')]* ", words):
        wrapped = end_of(_WRAPPED, words, 0)
        words = words[: next(sentence.end for sentence in sentences(words) if sentence.end >= wrapped)]
    if words and not words.rstrip("*_ ").endswith("?"):
        yield Statement(cue, start + skipped, words, Form.DOUBTED if _NO_ANSWER.match(words) else form)


def _before(text: str, earliest: int, cue: int) -> Iterator[Statement]:
    """The clause before "is the answer"."""
    start, words = stripped(text, end_of(_CLAUSE, text[earliest:cue], 0) + earliest, cue)
    if words and not _PRONOUN.match(words) and not _UNASSERTED.search(text[max(0, cue - 80) : cue] + "x"):
        yield Statement(start, start, words, Form.ALONE)


def end_of(pattern: re.Pattern[str], text: str, start: int) -> int:
    return match.end() if (match := pattern.match(text, start)) else start


def _closing_braces(text: str) -> dict[int, int]:
    closing, opened = {}, []
    for brace in re.finditer(r"\\.|[{}]", text):
        if brace[0] == "{":
            opened.append(brace.start())
        elif brace[0] == "}" and opened:
            closing[opened.pop()] = brace.start()
    return closing


def _boxes(text: str, cues: list[re.Match[str]], first: int, closing: dict[int, int]) -> Iterator[tuple[int, int]]:
    """The contents of a box, and of those that a comma or an "and" joins to it, as two roots of an equation."""
    opening = cues[first].end()
    if bare := re.compile(r"(?<= )[^\s${]++").match(text, opening, opening + LONGEST):
        yield bare.span()
    for n in range(first + 1, len(cues) + 1):
        if not 1 < (end := closing.get(opening, 0)) - opening <= LONGEST:
            return
        yield opening + 1, end
        if n == len(cues) or cues[n].lastgroup != "box" or not _joins(text[end + 1 : cues[n].start()]):
            return
        opening = cues[n].end()


def _joins(between: str) -> bool:
    return bool(_BETWEEN_BOXES.fullmatch(between) and re.search(",|and|or", between))


def key_in(solution: str) -> str | None:
    """The answer that a benchmark's worked solution ends on: what follows its ####, or its last box."""
    if "####" in solution:
        return solution.rpartition("####")[2].strip() or None
    if (start := max(solution.rfind("\\boxed"), solution.rfind("\\fbox"))) < 0:
        return None
    while (earlier := solution.rfind("\\boxed", 0, start)) >= 0 and _joins(solution[earlier:start].rpartition("}")[2]):
        start = earlier
    boxes = (statement.words for statement in statements(solution[start:]) if statement.form is Form.ENCLOSED)
    return next(boxes, None)
