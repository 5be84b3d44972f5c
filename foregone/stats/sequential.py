"""Wald's sequential test of a high chance against a low one, for draws that may give an answer."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from enum import StrEnum
from math import ceil, log
from typing import NamedTuple

ERROR = 0.02
"""At most this chance of "low" where the truth is at the high level, and of "high" where it is at the low one."""
ENOUGH = log((1 - ERROR) / ERROR)
WAVE = 4


class Outcome(StrEnum):
    HIGH, LOW, UNDECIDED = "high", "low", "undecided"


class Draw(NamedTuple):
    """One sample."""

    answer: str | None
    known: bool = True
    """False if its answer cannot be told."""


@dataclass(frozen=True)
class SequentialTest:
    high: float = 0.9
    low: float = 0.7
    most: int = 64
    """Samples in one test."""

    @property
    def fewest(self) -> int:
        """The straight hits that pass."""
        return ceil(ENOUGH / log(self.high / self.low))

    def outcome(self, draws: Sequence[Draw], answer: str) -> Outcome:
        """Draws that are not known could be hits or misses, and the outcome must be the same either way."""
        worst, best = self._bounds(draws, answer)
        return Outcome.HIGH if worst >= ENOUGH else Outcome.LOW if best <= -ENOUGH else Outcome.UNDECIDED

    def more(self, draws: Sequence[Draw], answer: str) -> int:
        """How many to draw next. While all goes well, as many as would pass, since a wave's tail is slow."""
        worst, best = self._bounds(draws, answer)
        if worst >= ENOUGH or best <= -ENOUGH or (worst <= -ENOUGH and best >= ENOUGH):
            return 0
        wave = ceil((ENOUGH - worst) / log(self.high / self.low)) if worst > 0 else WAVE
        return max(0, min(wave, self.most - len(draws)))

    def leans_high(self, draws: Sequence[Draw], answer: str) -> bool:
        return self._bounds(draws, answer)[0] > 0

    def _bounds(self, draws: Sequence[Draw], answer: str) -> tuple[float, float]:
        return (
            self._evidence(draw.answer == answer for draw in draws),
            self._evidence(draw.answer == answer or not draw.known for draw in draws),
        )

    def _evidence(self, hits: Iterable[bool]) -> float:
        """The log likelihood ratio, stopped where it first decides. Later draws of that wave would bend its errors."""
        evidence = 0.0
        for hit in hits:
            evidence += log(self.high / self.low if hit else (1 - self.high) / (1 - self.low))
            if abs(evidence) >= ENOUGH:
                break
        return evidence
