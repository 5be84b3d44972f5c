"""Under a true null, each test and interval rejects no more often than its level.

Exact tests are summed over every outcome. The others are simulated from a seed, and may exceed 5% by three
standard errors of the simulation. The verdicts' own levels are tested beside their rules.
"""

import random
from itertools import product
from math import sqrt

import pytest
import torch
from scipy.stats import binom

from foregone.instruments.sae.dictionary import Code, by_class
from foregone.stats import bootstrap, exact

CHANCES = [0.05, 0.3, 0.5, 0.9]


def assert_level(rejects, runs=1000):
    rng = random.Random(0)
    assert sum(rejects(rng) for _ in range(runs)) / runs <= 0.05 + 3 * sqrt(0.05 * 0.95 / runs)


def counted(hits, total):
    return {"hits": hits, "of": total}


@pytest.mark.parametrize(("n", "m", "chance"), [(n, m, c) for n, m in [(8, 8), (46, 8), (16, 30)] for c in CHANCES])
def test_fishers_test(n, m, chance):
    rejected = [
        (a, b) for a, b in product(range(n + 1), range(m + 1)) if exact.fisher(counted(a, n), counted(b, m)) < 0.05
    ]
    assert 0 < sum(binom.pmf(a, n, chance) * binom.pmf(b, m, chance) for a, b in rejected) <= 0.05


@pytest.mark.parametrize("n", [6, 13, 40])
def test_the_sign_test(n):
    tests = [exact.sign_test([(False, True)] * up + [(True, False)] * (n - up)) for up in range(n + 1)]
    assert 0 < sum(binom.pmf(test["up"], n, 0.5) for test in tests if test["p"] < 0.05) <= 0.05


@pytest.mark.parametrize("units", [5, 8, 30])
def test_the_interval_of_a_mean_over_few_units(units):
    uses = tuple((str(unit),) for unit in range(units) for _ in range(3))

    def rejects(rng):
        values = [shift + rng.gauss(0, 0.05) for shift in [rng.gauss(0, 0.1) for _ in range(units)] for _ in range(3)]
        low, high = bootstrap.mean_interval(uses, values, -1)
        return not low <= 0 <= high

    assert_level(rejects)


@pytest.mark.parametrize(("units", "chance"), list(product([6, 25], CHANCES)))
def test_the_interval_of_a_rate_whose_trials_go_with_their_unit(units, chance):
    uses = tuple((str(unit),) for unit in range(units) for _ in range(4))

    def rejects(rng):
        own = [rng.betavariate(chance, 1 - chance) for _ in range(units)]
        low, high = bootstrap.rate(uses, [rng.random() < p for p in own for _ in range(4)])["interval"]
        return not low <= chance <= high

    assert_level(rejects, 400)


@pytest.mark.parametrize("trials", [16, 48])
def test_the_interval_of_a_gap_between_games_that_are_reused(trials):
    uses = tuple((f"target {n % 16}", f"source {n % 7}") for n in range(trials))

    def rejects(rng):
        own = {game: rng.gauss(0, 1) for game in sorted({game for used in uses for game in used})}
        low, high = bootstrap.ratio(uses, [own[source] - own[target] for target, source in uses])
        return not low <= 0 <= high

    assert_level(rejects)


def test_the_search_for_features_that_differ_by_class():
    def rejects(rng):
        values = torch.randn(18, 40, generator=torch.Generator().manual_seed(rng.getrandbits(32))).relu()
        differing, _ = by_class(Code(torch.arange(40), values), [0, 1, 2] * 6, "abc", 99)
        return differing > 0

    assert_level(rejects, 150)
