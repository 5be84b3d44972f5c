"""Intervals for trials that reuse games. The game is the unit, whether it is a trial's target or its source."""

from collections import Counter
from collections.abc import Sequence
from functools import cache

import numpy as np
from numpy.typing import NDArray

from foregone.records.files import Record
from foregone.stats.exact import at_least, rounded, wilson

RESAMPLES = 2000
Uses = tuple[tuple[str, ...], ...]
"""For each trial, the games that it uses. The first is its target."""


def uses_of(trials: Sequence[Record]) -> Uses:
    """Steering takes only a class from its source. And a source that no other trial uses is resampled along
    with its target: drawing it as well would count that trial's noise three times."""
    counts = Counter(trial[role] for trial in trials for role in ("target", "source"))
    shared = ("donor" in trial and counts[trial["source"]] > 1 for trial in trials)
    return tuple((t["target"], t["source"]) if both else (t["target"],) for t, both in zip(trials, shared, strict=True))


@cache
def _weights(uses: Uses) -> NDArray[np.float64]:
    """[resample, trial]: games are drawn with replacement, and a trial counts once per draw of all its games."""
    games = {game: n for n, game in enumerate(sorted({game for used in uses for game in used}))}
    # RandomState's stream is frozen across numpy's releases, so a reviewer gets the same digits.
    counts = np.random.RandomState(0).multinomial(len(games), [1 / len(games)] * len(games), RESAMPLES)
    return np.stack([counts[:, [games[game] for game in used]].prod(1) for used in uses], 1).astype(float)


def ratio(uses: Uses, above: Sequence[float], below: Sequence[float] | None = None) -> list[float]:
    """The 95% percentile interval of sum(above) / sum(below). Without `below`, that of the mean."""
    weights = _weights(uses)
    tops, bottoms = weights @ np.array(above, float), weights @ np.array(below or [1] * len(above), float)
    ratios = tops[bottoms != 0] / bottoms[bottoms != 0]
    return [round(float(edge), 4) + 0.0 for edge in np.quantile(ratios, [0.025, 0.975], method="nearest")]


def rate(uses: Uses, hits: Sequence[int], totals: Sequence[int] | None = None) -> Record:
    """A rate whose interval is the bootstrap's, widened to Wilson's for as many target games.

    The bootstrap alone would give no flips in ten games the interval 0 to 0.
    """
    totals = totals or [1] * len(hits)
    if not sum(totals):
        return {"hits": 0, "of": 0, "games": 0, "share": None, "interval": None}
    share, games = sum(hits) / sum(totals), len({used[0] for used, total in zip(uses, totals, strict=True) if total})
    edges = [*ratio(uses, hits, totals), *wilson(share * games, games)]
    interval = [min(edges), max(edges)]
    return {"hits": sum(hits), "of": sum(totals), "games": games, "share": rounded(share), "interval": interval}


def paired(uses: Uses, gains: Sequence[int]) -> Record:
    """An intervention less its control, pair by pair: the mean, its interval, and a sign test over target games."""
    by_target = Counter[str]()
    for used, gain in zip(uses, gains, strict=True):
        by_target[used[0]] += gain
    up, down = sum(gain > 0 for gain in by_target.values()), sum(gain < 0 for gain in by_target.values())
    mean, p = rounded(sum(gains) / len(gains)), rounded(at_least(up, up + down))
    return {"difference": mean, "interval": ratio(uses, gains), "games_up": up, "games_down": down, "p": p}
