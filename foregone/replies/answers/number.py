"""Answers that are one number. 1,250, $18.00 and 2/4 equal 1250, 18 and 0.5; a unit or a percent sign is dropped."""

import re
from decimal import Context, Decimal, Inexact
from fractions import Fraction

from foregone.replies.answers.space import HEDGE, Answer, Space, bold_in, plain, without_reasons
from foregone.replies.statements import Form, end_of

_SMALL = "zero one two three four five six seven eight nine ten eleven twelve thirteen fourteen fifteen sixteen"
_TENS = "twenty thirty forty fifty sixty seventy eighty ninety"
WORDS = {word: n for n, word in enumerate(f"{_SMALL} seventeen eighteen nineteen".split())}
WORDS |= {word: 10 * n for n, word in enumerate(_TENS.split(), 2)}
SCALES = {"hundred": 100, "thousand": 10**3, "million": 10**6, "billion": 10**9, "trillion": 10**12}

_WORD = rf"(?:{'|'.join([*WORDS, *SCALES])})\b"
_NUMBER = re.compile(
    rf"""(?<![\w.^/])(?<!\d[,:])(?:(?P<minus>(?<![\w)%]\ )[-−–]|negative|minus(?<!\d\ minus))[ €£¥₹]{{0,3}})?
    (?: (?:(?P<units>\d{{1,30}}+)(?:\ |(?=\\)))?
        (?:\\[dt]?frac(?:\{{(?P<top>-?\d{{1,30}})\}}|(?P<digit>\d))(?:\{{(?P<under>\d{{1,30}})\}}|(?P<low>\d))
          | (?P<above>\d{{1,30}}+)\ ?/\ ?(?P<below>\d{{1,30}}+))
      | (?P<digits>(?:\d{{1,3}}(?:(?:,(?:\\!)?|\{{,\}}|\\,|[\u202f\u2009\ ])\d{{3}}){{1,30}}(?!\d)
          |\d{{1,100}}+|(?=\.\d))
          (?:\.\d{{1,100}}+)?+)
        (?:(?:e|\ ?(?:\\times|[x×*])\ ?10\^\{{?)(?P<power>[-+]?\d{{1,2}})\}}?)?+(?:\ +(?P<scale>{"|".join(SCALES)})\b)?
      | (?P<words>{_WORD}(?:(?:[-\ ]|(?<=hundred)\ and\ ){_WORD}){{0,12}}+))
    (?!\d|/(?!-(?!\d))|[,.:]\d|\^(?!\{{?\\circ))""",
    re.IGNORECASE | re.VERBOSE,
)
_BEFORE = re.compile(
    r"(?:[\s(\[{€£¥₹≈+]|\\approx|about|approximately|around|roughly|exactly|equal to|Rs\.?|USD)*+", re.I
)
_UNIT = re.compile(r"(?:[\s)\]}.!%°€£²³]|\\[%,]|\^\{?\\circ\}?|\^\{?[23]|[^\W\d]++[/-]?)*+")
_ANOTHER = re.compile(r"(?:[^\W\d]+|[\s%,]){0,6}?\bor (?:\w+ )?\W{0,3}\d|\s*(?:to|and|[-–]) *\W?\d")
_GOES_ON = re.compile(r"\s*(?:[-+*×÷]\s*[\d(]|x\s*\d|\\(?:sqrt|pi|times|cdot|div)|[√π])|[xyni]\b|!\S")


def value_of(words: str) -> str | None:
    """The number that the words are, with at most a unit beside it."""
    if words.isascii() and words.isdigit() and len(words) <= 100:
        return words.lstrip("0") or "0"
    words = plain(words)
    number = _opening(words, 0)
    rest = words[number.end() :] if number else ""
    return _value(number) if number and _UNIT.fullmatch(rest) and not _GOES_ON.match(rest) else None


class Number(Space):
    KIND, ASKED = "number", "one number"

    def named(self, words: str, form: Form) -> Answer | None:
        if form is Form.ALONE:
            bare = len(words.split()) <= 3 and not re.match(r"\W*\d+[.)]\W* \w|[-*] ", words)
            return Answer(value, words, 0) if bare and (value := value_of(words)) else None
        text = plain(without_reasons(words))
        number = _opening(text, 0)
        if "=" in text and not (number and re.match(r"[^=+*/-]*[(,]", text[number.end() :])):
            number = _opening(text, text.rindex("=") + 1)
        if number and _ANOTHER.match(text, number.end()) and not _restated(number, text):
            return HEDGE
        if number and not _GOES_ON.match(text, number.end()):
            return _answer(number)
        if form is Form.ENCLOSED:
            return Answer(None, words, 0) if re.search(r"\d|\\pi", words) else None
        return None if number else self.concluded(without_reasons(words))

    def concluded(self, sentence: str) -> Answer | None:
        bold = bold_in(sentence)
        start, end = (bold.start, bold.end) if bold and re.search(r"\d", bold.text) else (0, len(sentence))
        start = max(start, sentence.rfind("=", start, end) + 1)
        text = plain(sentence)
        numbers = [number for number in _NUMBER.finditer(text, start, end) if not number["words"]]
        # Digits that are no number of their own, as in a time or a power, leave the sentence unclear.
        if len(numbers) != 1 or re.search(r"\d", text[start : numbers[0].start()] + text[numbers[0].end() : end]):
            return None
        before, after = text[: numbers[0].start()], text[numbers[0].end() :]
        is_label = re.search(r"(?:^|step)\W*$", before, re.I) and after.startswith((".", ":", ")"))
        return None if is_label or _GOES_ON.match(text, numbers[0].end()) else _answer(numbers[0])

    def key(self, typed: str) -> str:
        if (value := value_of(typed.strip())) is None:
            raise ValueError(f"{typed!r} is not a number")
        return value


def _opening(text: str, start: int) -> re.Match[str] | None:
    return _NUMBER.match(text, end_of(_BEFORE, text, start))


def _restated(first: re.Match[str], text: str) -> bool:
    """As in "1/2, or 0.5" and "0.25, or 25%"."""
    other = _NUMBER.search(text, first.end())
    values = [Fraction(value) for number in (first, other) if number and (value := _value(number))]
    return len(values) == 2 and values[1] in (values[0], 100 * values[0], values[0] / 100)


def _answer(number: re.Match[str]) -> Answer | None:
    return Answer(value, number[0], number.start()) if (value := _value(number)) else None


def _value(number: re.Match[str]) -> str | None:
    if number["words"]:
        value = Fraction(_counted(re.findall(_WORD, number["words"].lower())))
    elif number["digits"]:
        value = Fraction(re.sub(r"[^\d.]", "", number["digits"])) * Fraction(10) ** int(number["power"] or 0)
        value *= SCALES.get((number["scale"] or "").lower(), 1)
    elif below := int(number["under"] or number["low"] or number["below"]):
        value = int(number["units"] or 0) + Fraction(int(number["top"] or number["digit"] or number["above"]), below)
    else:
        return None
    value = -value if number["minus"] else value
    try:
        return f"{Context(prec=400, traps=[Inexact]).divide(Decimal(value.numerator), value.denominator):f}"
    except Inexact:
        return str(value)


def _counted(words: list[str]) -> int:
    total = part = 0
    for word in words:
        if word in WORDS:
            part += WORDS[word]
        elif word == "hundred":
            part = 100 * (part or 1)
        else:
            total, part = total + SCALES[word] * (part or 1), 0
    return total + part
