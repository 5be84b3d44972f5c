"""The one way to score options: the token sequences in which each may be given, and how their probabilities add up."""

import math
from collections.abc import Collection, Iterable, Sequence
from typing import NamedTuple, Self

from foregone.engine.requests import WORD_END
from foregone.lists import group_by

LEAST = 1e-300
"""A probability is taken to be at least this, so that it has a logarithm."""


class Form(NamedTuple):
    ids: tuple[int, ...]
    ends: bool = False
    """Whether its last word must end here."""


class OptionForms:
    """Score `continuations` after a prompt, and give their log-probabilities to `masses`, `logprobs` or `shares`.

    A form does not keep the probability of a longer one that begins with it, as 9.1 would that of 9.11.
    """

    def __init__(
        self, options: Sequence[Iterable[Form]], others: Iterable[Form] = (), word_ends: Collection[int] = ()
    ) -> None:
        """Each option's forms; any `others`, which mean no option; and the tokens that may follow a whole word."""
        self._word_ends = word_ends
        self._owners: dict[Form, int | None] = {}
        for owner, forms in (*enumerate(options), (None, others)):
            for form in forms:
                self._owners.setdefault(form, owner)
        by_owner = group_by(self._owners, self._owners.__getitem__)
        self._options = [by_owner.get(owner, []) for owner in range(len(options))]
        self._within = {form: self._shorter(form) for form in self._owners}

    @classmethod
    def of_ids(cls, options: Iterable[Iterable[Sequence[int]]]) -> Self:
        return cls([[Form(tuple(ids)) for ids in forms] for forms in options])

    @property
    def continuations(self) -> list[list[int]]:
        return [[*form.ids, *[WORD_END] * form.ends] for form in self._owners]

    def masses(self, logprobs: Sequence[float]) -> list[float]:
        """Each option's probability, over all its forms."""
        return [max(LEAST, sum(chances)) for chances in self._by_option(logprobs)]

    def logprobs(self, logprobs: Sequence[float]) -> list[float]:
        return list(map(math.log, self.masses(logprobs)))

    def shares(self, logprobs: Sequence[float]) -> list[float]:
        """They sum to 1, with each option at the likeliest of its forms, as the oracle's authors count."""
        best = [max([LEAST, *chances]) for chances in self._by_option(logprobs)]
        return [chance / sum(best) for chance in best]

    def _by_option(self, logprobs: Sequence[float]) -> list[list[float]]:
        scored = dict(zip(self._owners, map(math.exp, logprobs), strict=True))
        left = dict(scored)
        for form, chance in scored.items():
            if holder := self._within[form]:
                left[holder] -= chance
        return [[left[form] for form in forms] for forms in self._options]

    def _shorter(self, form: Form) -> Form | None:
        """The longest other form whose probability holds this one's."""
        for length in range(len(form.ids), 0, -1):
            ended = length < len(form.ids) and form.ids[length] in self._word_ends
            for start in [Form(form.ids[:length], True)] * ended + [Form(form.ids[:length])]:
                if start != form and start in self._owners:
                    return start
        return None
