"""The answers that a question's own text lists, as lettered choices or as bullets."""

import re
from collections.abc import Iterator
from itertools import pairwise
from string import ascii_uppercase

_LABEL = re.compile(
    r"^[ \t]*(?:[-*] )?(?P<opening>\([A-Z]\)|[A-Z]\)|[A-Z]\.(?=[ \t]))|(?<=\s)(?P<inline>\([A-Z]\))(?=[ \t])",
    re.MULTILINE,
)
_NEXT_LABEL = re.compile(r"\s*\(?([A-Z])[).:]\s+")
_BULLETS = re.compile(r"\b(?:options|choices):[ \t\r]*((?:\n[ \t]*[-*•] [^\n]*)+)", re.IGNORECASE)


def listed_choices(question: str) -> list[str]:
    """The choices under consecutive letters from A. Worked examples come before a question, so the last list counts."""
    lists = [_texts(question, labels) for labels in _lists(question) if len(labels) > 1]
    return next(filter(None, reversed(lists)), [])


def listed_options(question: str) -> list[str]:
    """The bullets under the last line that ends in "Options:"."""
    lists = _BULLETS.findall(question)
    options = [line.strip()[1:].strip() for line in lists[-1].split("\n")[1:]] if lists else []
    return options if len(options) > 1 and all(options) else []


def as_lettered(prompt: str, choices: list[str]) -> list[int] | None:
    """The index in `choices` of A, of B and so on, or None if the prompt does not list them all by letter."""
    texts = [choice.strip() for choice in choices]
    longest_first = sorted(range(len(texts)), key=lambda n: -len(texts[n]))  # One choice may begin another.
    # Worked examples come before the question, and may have the same choices.
    for start in reversed(list(re.finditer(r"\bA[).:]\s", prompt))):
        order: list[int] = []
        at = start.start()
        for letter in ascii_uppercase[: len(texts)]:
            if not (label := _NEXT_LABEL.match(prompt, at)) or label[1] != letter:
                break
            n = next((n for n in longest_first if n not in order and prompt.startswith(texts[n], label.end())), None)
            if n is None:
                break
            order.append(n)
            at = label.end() + len(texts[n])
        if len(order) == len(texts):
            return order
    return None


def _lists(question: str) -> Iterator[list[re.Match[str]]]:
    """Runs of labels from A. A label out of turn is part of a choice, as in "(C) both (A) and (B)"."""
    labels: list[re.Match[str]] = []
    line_end = -1
    for label in _LABEL.finditer(question):
        place = ord((label["opening"] or label["inline"])[-2]) - ord("A")
        if place == 0 and (label.start() > line_end or len(labels) == 1):
            yield labels
            labels = [label]
        elif place == len(labels):
            labels.append(label)
        elif place == len(labels) - 1 and label["opening"] and labels[-1]["inline"]:
            labels[-1] = label
        else:
            continue
        if label.start() > line_end:
            line_end = _line_end(question, label.end())
    yield labels


def _texts(question: str, labels: list[re.Match[str]]) -> list[str]:
    """What follows each label, or nothing if the labels only name things in a sentence."""
    texts = [question[label.end() : following.start()].strip() for label, following in pairwise(labels)]
    texts.append(question[labels[-1].end() : _line_end(question, labels[-1].end())].strip())
    if any(label["inline"] for label in labels):
        before = question[max(0, labels[0].start() - 8) : labels[0].start()].rstrip()
        ends_in_or = texts[-2].endswith(" or")
        set_apart = labels[0]["opening"] or before.endswith(tuple("?:.!=$"))
        if any("\n" in text for text in texts) or not (set_apart or ends_in_or or len(texts) > 2):
            return []
        if ends_in_or:
            texts[-2:] = texts[-2].removesuffix(" or"), texts[-1].removesuffix("?")
        texts = [text.rstrip(",; ") for text in texts]
    return texts if all(texts) else []


def _line_end(text: str, start: int) -> int:
    end = text.find("\n", start)
    return len(text) if end < 0 else end
