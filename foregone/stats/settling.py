"""When an answer counts as settled, and the commitment point that follows."""

from collections.abc import Mapping, Sequence

from foregone.stats.exact import wilson

SETTLED = 0.8


def surely(hits: int, samples: int) -> bool:
    """Whether a resampled share's 95% lower bound is over the mark."""
    return wilson(hits, samples)[0] > SETTLED


def point(settled: Mapping[int, bool]) -> int | None:
    """The earliest boundary tested from which all later ones tested are settled; None if the last is not."""
    unsettled = max((boundary for boundary, holds in settled.items() if not holds), default=-1)
    return min((boundary for boundary in settled if boundary > unsettled), default=None)


def point_of(chances: Sequence[float]) -> int | None:
    return point({boundary: chance > SETTLED for boundary, chance in enumerate(chances)})


def mean(rows: Sequence[Sequence[float]]) -> list[float]:
    """Of the options' probabilities over the rotations."""
    return [round(sum(column) / len(rows), 4) for column in zip(*rows, strict=True)]
