"""The kinds of answer. A new one is a module here with a subclass of `Space`, and a line in `KINDS`."""

from collections.abc import Mapping, Sequence
from functools import cache
from importlib import import_module

from foregone.replies.answers.space import Space

KINDS = {
    "options": "Options",
    "choices": "Choices",
    "number": "Number",
    "maths": "Maths",
    "text": "Text",
}
"""Each kind, which is its module's name -> its class. A module is imported when its kind is first used."""


@cache
def space_class(kind: str) -> type[Space]:
    name = KINDS[kind]
    return getattr(import_module(f"{__name__}.{kind}"), name)


def space_for(kind: str | None, options: Mapping[str, Sequence[str]], choices: Sequence[str]) -> Space:
    """The two closed kinds are made from the question's list. Every other kind is made from nothing."""
    kind = kind or ("choices" if choices else "options")
    lists: dict[str, list[object]] = {"options": [options], "choices": [choices]}
    return space_class(kind)(*lists.get(kind, []))
