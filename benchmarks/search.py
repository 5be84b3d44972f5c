"""Run the search on coins drawn from known curves of q, with no model. Run: python -m benchmarks.search FILE

Each line of FILE has `q` and `chars` for each sentence, and the reply's `length`.
"""

import json
import random
from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path
from statistics import fmean, median
from typing import NamedTuple

from foregone.instruments.resampling.search import Search, stays_over
from foregone.instruments.table import TimelineSettings
from foregone.runs.files import Record, read_lines
from foregone.stats.sequential import Draw, SequentialTest
from foregone.wording import table

TRIALS, EXHAUSTIVE = 50, 100
"""Searches of each curve, and the continuations a sentence that the usual method draws."""


class Trial(NamedTuple):
    covers: bool
    width: float
    written: int


def trial(q: Sequence[float], chars: Sequence[int], length: int, rng: random.Random) -> Trial:
    test = SequentialTest()
    search = Search(chars, "own", test, TimelineSettings.model_fields["resample_points"].default)
    drawn: dict[int, list[Draw]] = {}
    while wanted := search.wanted(drawn):
        for b, count in wanted.items():
            drawn.setdefault(b, []).extend(Draw("own" if rng.random() < q[b] else None) for _ in range(count))
    found, places = search.located(drawn), [*chars, length]
    start, end = found.earliest, len(q) if found.point is None else found.point
    covers = start <= stays_over(q, test.high) and stays_over(q, test.low) <= end
    written = sum(len(draws) * (length - chars[b]) for b, draws in drawn.items())
    return Trial(covers, (places[end] - places[start]) / length, written)


def scored(curves: Sequence[Record], rng: random.Random) -> dict[str, float]:
    trials, usual = [], 0
    for curve in curves:
        q, chars, length = curve["q"], curve["chars"], curve["length"]
        smooth = [median(q[max(0, b - 2) : b + 3]) for b in range(len(q))]
        trials += [trial(smooth, chars, length, rng) for _ in range(TRIALS)]
        usual += TRIALS * EXHAUSTIVE * sum(length - char for char in chars)
    return {
        "cover": round(fmean(one.covers for one in trials), 3),
        "width": round(fmean(one.width for one in trials), 3),
        "saving": round(usual / sum(one.written for one in trials), 1),
    }


def main() -> None:
    parser = ArgumentParser("python -m benchmarks.search", description=__doc__)
    parser.add_argument("file", type=Path)
    curves = [curve for _, curve in read_lines(parser.parse_args().file)]
    each = ([n, len(curve["q"]), *scored([curve], random.Random(n)).values()] for n, curve in enumerate(curves, 1))
    print(table(["curve", "sentences", "cover", "width", "saving"], each))
    print(json.dumps(scored(curves, random.Random(0))))


if __name__ == "__main__":
    main()
