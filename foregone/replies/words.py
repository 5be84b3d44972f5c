"""Finding the options' words in text: whole words, in any case, with their listed forms."""

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import NamedTuple

# A letter or digit, except in the scripts that are written without spaces (Thai, Japanese, Chinese).
INSIDE_WORD = r"[^\W_\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff]"
_AFTER_A_LABEL = re.compile(r" +(?:or|and|is|seems|looks|because|since|as|which|vs|versus|but|then|over|for)\b")


class Mention(NamedTuple):
    option: str
    start: int
    end: int


class Words:
    def __init__(self, forms: Mapping[str, Sequence[str]]) -> None:
        # Longest first, so that "go by train" is not read as the option "go".
        pairs = sorted(((f, o) for o, more in forms.items() for f in (o, *more)), key=lambda p: -len(p[0]))
        self._owners = [option for _, option in pairs]
        self._pattern = re.compile("|".join(f"({_as_whole_word(form)})" for form, _ in pairs), re.IGNORECASE)

    def mentions(self, text: str) -> list[Mention]:
        return [
            Mention(self._owners[(match.lastindex or 1) - 1], *match.span())
            for match in self._pattern.finditer(text)
            if not re.fullmatch("[A-Za-z]", match[0]) or is_label(text, match.start())
        ]

    def named(self, text: str, start: int = 0, end: int | None = None) -> str:
        """The one option named in text[start:end], or `both` or `neither`.

        Words are found in the whole text, so a stretch that ends inside a longer word does not count it.
        """
        stop = len(text) if end is None else end
        options = {m.option for m in self.mentions(text) if m.start < stop and m.end > start}
        return "neither" if not options else "both" if len(options) > 1 else options.pop()


def is_label(text: str, at: int) -> bool:
    """Whether the letter here names an answer, and is not "a" or "I" in a sentence, or part of "I'd" or "e.g."."""
    before, after = text[max(0, at - 2) : at], text[at + 1 : at + 40]
    if re.search(r"\w['’.]$", before) or re.match(r"['’.]\w", after):
        return False
    if text[at] not in "AaI" or not re.match(r" +[\w$]", after) or _AFTER_A_LABEL.match(after):
        return True
    return text[at] == "A" and bool(re.fullmatch(r"[a-z,] ", before)) and not re.match(r" +[a-z]+ing\b", after)


def _as_whole_word(form: str) -> str:
    before = f"(?<!{INSIDE_WORD})" if re.match(INSIDE_WORD, form[0]) else ""
    after = f"(?!{INSIDE_WORD})" if re.match(INSIDE_WORD, form[-1]) else ""
    return before + r"\s+".join(map(re.escape, form.split())) + after


def listed_with_or(options: Iterable[str]) -> str:
    """The options as a phrase: a or b; a, b or c."""
    *rest, last = options
    return f"{', '.join(rest)} or {last}" if rest else last


def rotations(options: Sequence[str]) -> list[list[str]]:
    """Orders that put each option in each place once: for two options, both orders."""
    return [[*options[i:], *options[:i]] for i in range(len(options))]


def spellings(answer: str, spaced: bool = True) -> list[str]:
    """As given and capitalised, plain and opening in bold; after a space, or after an opening quote."""
    words = dict.fromkeys([answer, answer[0].upper() + answer[1:]])
    return [f"{' ' * spaced}{bold}{word}" for word in words for bold in ("", "**")]


def spelt_like(typed: str, names: Collection[str]) -> list[str]:
    """The name that was typed; or failing that, those that differ from it only in case."""
    return [typed] if typed in names else [name for name in names if name.casefold() == typed.strip().casefold()]
