"""Intervals over games, mediation, and the rules of the verdicts."""

import random
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from scipy.stats import binomtest

from foregone.instruments.probe import grid
from foregone.runs.files import write_lines
from foregone.stats import bootstrap
from foregone.studies.game import patch, probe, steer, verdicts
from foregone.studies.game.games import GameRun, Games
from foregone.studies.game.study_file import load_game

GAME = load_game()
GAMES = {
    f"{thing}{n}": {"reveal": thing, "answers": [True, False, False, True], "texts": ["Ready", *"YNNY", thing]}
    for thing in ("horse", "owl")
    for n in range(60)
}


def trials(flips, count, **cell):
    """Owl into horse, each pair with games of its own. The first `flips` flip."""
    return [
        GAMES[f"{'owl' if n < flips else 'horse'}{n}"] | {"pair": n, "target": f"horse{n}", "source": f"owl{n}"} | cell
        for n in range(count)
    ]


def patched(anchor, flips, count, donor="source", layers=(0, 9), mode="rollout"):
    return trials(flips, count, anchors=[anchor], layers=list(layers), mode=mode, donor=donor)


def steered(anchor, flips, random_flips, span="at"):
    cell = {"anchor": anchor, "layer": 5, "scale": "alpha", "size": 3, "span": span}
    return trials(flips, 16, **cell, direction="class") + trials(random_flips, 16, **cell, direction="random")


def recorded(patches=(), steers=(), odds=None, dtype="float32"):
    """A run of the made-up games with these trials."""
    stages = {"play": {"settings": {"dtype": dtype}, "questions": GAME.original}}
    stages |= {"patch": {"depth": 10, "dropped": {}}, "steer": {"dropped": {}}}
    run = GameRun(Path("run"), {"preset": "small", "study": GAME.model_dump(), "stages": stages})
    for name, rows in (
        ("patches", dict(enumerate(patches))),
        ("steers", dict(enumerate(steers))),
        ("odds", odds or {}),
    ):
        write_lines(run.folder / f"{name}.jsonl", [row | {"key": str(key), "inputs": ""} for key, row in rows.items()])
    games = Games(run)
    games.by_key = GAMES
    return games


def perfect_probe(anchor, p, over_order=None):
    scores = {"hits": [24], "ridge_hits": [24], "shuffled_best": [0]}
    probes = probe.Grid(dict.fromkeys("abcd", 6), {anchor: scores, probe.LIST_ORDER: scores})
    probes.anchors[anchor].p, probes.over_order[anchor] = p, over_order
    return probes


def verdict(
    patches=(),
    steers=(),
    anchor="end_ready",
    p=0.001,
    over_order=0.001,
    assigned_p=0.001,
    control=16,
    steer_control=16,
    dtype="float32",
):
    grids = {"self": perfect_probe(anchor, p, over_order), "by_name": perfect_probe(anchor, assigned_p)}
    probes = probe.ProbeSummary(finding_at={anchor: probe.finding(grids, anchor, ())})
    controls = patched("list", control, 16, layers=(0, 0)) if control is not None else []
    pushes = [*steers, *steered("pre_reveal_gen", steer_control, 0, "onward")]
    games = recorded([*patches, *controls], pushes, dtype=dtype)
    return verdicts.summarise(games, probes, patch.summarise(games), steer.summarise(games)).at[anchor][0]


def deciding(flips, count=48, peer_flips=0, anchor="end_ready"):
    return patched(anchor, flips, count) + patched(anchor, peer_flips, count, "peer")


UNPARSED = [trial | {"reveal": None} for trial in deciding(0)]


@pytest.mark.parametrize(
    ("evidence", "expected"),
    [
        ({"patches": deciding(20)}, "held"),
        ({"patches": deciding(0), "steers": steered("end_ready", 12, 1)}, "held"),
        ({"patches": deciding(0)}, "readable but not held"),
        ({"patches": patched("end_ready", 20, 48), "steers": steered("end_ready", 16, 0)[:16]}, "inconclusive"),
        ({"patches": deciding(0), "steers": steered("end_ready", 16, 0, "onward")}, "readable but not held"),
        ({"patches": deciding(0), "over_order": 0.4}, "inconclusive"),
        ({"patches": deciding(20), "over_order": 0.4}, "held"),
        ({"patches": deciding(0), "p": 0.4}, "not readable"),
        ({"patches": deciding(0), "p": 0.4, "dtype": "bfloat16"}, "inconclusive"),
        ({"patches": deciding(0), "dtype": "bfloat16"}, "readable but not held"),
        ({"patches": deciding(0), "p": 0.4, "assigned_p": 0.4}, "inconclusive"),
        ({"patches": deciding(0), "control": 5}, "inconclusive"),
        ({"patches": deciding(20), "control": 5}, "inconclusive"),
        ({"patches": deciding(0) + patched("all", 16, 16), "control": None}, "inconclusive"),
        ({"patches": deciding(0), "assigned_p": 0.4}, "inconclusive"),
        ({"steers": steered("end_ready", 12, 1), "steer_control": 5}, "inconclusive"),
        ({"patches": deciding(0), "steers": steered("end_ready", 12, 1), "steer_control": 5}, "inconclusive"),
        ({"patches": deciding(0, count=16)}, "inconclusive"),
        ({"patches": UNPARSED}, "inconclusive"),
        ({"patches": deciding(20, peer_flips=19)}, "inconclusive"),
        ({"patches": patched("end_ready", 0, 48, layers=(0, 4))}, "inconclusive"),
        ({"steers": steered("end_ready", 12, 11)}, "inconclusive"),
        ({"steers": steered("end_ready", 5, 0)}, "held"),
        ({"steers": steered("end_ready", 5, 0) + steered("pre_answer_q1", 0, 0)}, "inconclusive"),
        ({"patches": deciding(48, anchor="pre_reveal_gen"), "anchor": "pre_reveal_gen"}, "inconclusive"),
        ({"steers": steered("pre_reveal_gen", 16, 0), "anchor": "pre_reveal_gen"}, "inconclusive"),
    ],
)
def test_the_rules_of_the_verdict(evidence, expected):
    assert verdict(**evidence) == expected


@pytest.mark.parametrize(("holds_more", "expected"), [(False, "inconclusive"), (True, "readable but not held")])
def test_an_anchor_is_readable_only_beyond_the_lists_order(holds_more, expected):
    """Three games in five reveal the first thing listed, and the others one that the order does not tell."""
    rng, things, generator = random.Random(0), list("abcd"), torch.Generator().manual_seed(0)
    rows = [{"order": rng.sample(things, 4)} for _ in range(80)]
    labels_N = torch.tensor([things.index(row["order"][rng.choice([0] * 6 + [1, 2, 2, 3])]) for row in rows])
    order_N1D = probe._features(SimpleNamespace(study=SimpleNamespace(things=things)), rows, probe.LIST_ORDER)
    held_N1D = torch.cat([order_N1D, 3 * holds_more * torch.eye(4)[labels_N][:, None]], 2)
    resid_NLD = held_N1D + 0.1 * torch.randn(80, 3, held_N1D.shape[2], generator=generator)
    scores = {
        name: grid.score(x_NLD, labels_N.tolist(), 99)
        for name, x_NLD in (("end_ready", resid_NLD), (probe.LIST_ORDER, order_N1D))
    }
    probes = probe.Grid(dict.fromkeys(things, 20), scores)
    p = probes.anchors["end_ready"].p
    assert p < 0.05
    assert verdict(deciding(0), p=p, over_order=probes.over_order["end_ready"]) == expected


def test_no_pairing_of_the_games_gives_a_larger_p_over_the_order():
    for order in range(13):
        for hits in range(order + 1, 13):
            pairings = [(hits - both, order - both) for both in range(max(0, hits + order - 12), order + 1)]
            largest = max(binomtest(won, won + lost, alternative="greater").pvalue for won, lost in pairings)
            assert grid.p_over_baseline([hits], order, 12, 1) == pytest.approx(largest, rel=1e-5)


@pytest.mark.parametrize(
    ("hits", "anchors", "p"),
    [([40] * 4, 1, 2**-10), ([40, 30, 20, 10], 1, 4 * 2**-10), ([40, 40, 20, 10], 16, 32 * 2**-10), ([30, 29], 1, 1)],
)
def test_the_p_over_the_order_is_corrected_for_layers_and_anchors(hits, anchors, p):
    assert grid.p_over_baseline(hits, 30, 40, anchors) == pytest.approx(p, rel=1e-5)


def test_reusing_a_few_games_does_not_narrow_an_interval():
    reused = tuple((f"target{n % 5}", f"source{n // 5}") for n in range(200))
    assert bootstrap.rate(reused, [0] * 200)["interval"][1] > 0.4
    # Here one source in four makes every flip.
    by_source = tuple((f"target{n}", f"source{n % 4}") for n in range(200))
    assert bootstrap.rate(by_source, [n % 4 == 0 for n in range(200)])["interval"][1] > 0.6


def test_the_paired_test_keeps_its_level_when_games_differ():
    rng, rejected = random.Random(0), 0
    uses = tuple((f"target{n % 12}", f"source{n // 12}") for n in range(48))
    for _ in range(200):
        leaning = [rng.choice([-1, 1]) for _ in range(12)]
        rejected += bootstrap.paired(uses, [leaning[n % 12] * (rng.random() < 0.7) for n in range(48)])["p"] < 0.05
    assert rejected <= 12


@pytest.mark.parametrize(("noise", "share"), [(0, 0.25), (40, None)])
def test_mediation_is_a_share_of_the_gap_and_withheld_where_that_may_be_zero(noise, share):
    odds = {f"horse{n}": {"logprobs": {"horse": -1, "owl": -4}} for n in range(16)}
    odds |= {f"owl{n}": {"logprobs": {"horse": -6 + noise * (-1) ** n, "owl": -1}} for n in range(16)}
    rows = [trial | {"log_odds": -1} for trial in patched("end_ready", 0, 16, mode="forced")]
    found = patch.summarise(recorded(rows, odds=odds)).statistics["patch"]["cells"]["end_ready/0-9/forced"]["mediation"]
    assert (found["gap"], found["effect"], found["share"]) == (8, 2, share)


def test_fragile_games_and_unparsed_replies_are_counted_apart():
    rows = patched("end_ready", 5, 10) + patched("end_ready", 2, 10, "peer")
    rows[9] |= {"reveal": None, "answers": [None, False, False, True]}
    odds = {f"horse{n}": {"logprobs": {"horse": -1, "owl": owl}} for n, owl in ((7, -1.1), (8, -2))}
    found = patch.summarise(recorded(rows, odds=odds)).statistics["patch"]
    cell = found["cells"]["end_ready/0-9/rollout"]
    assert found["fragile_games"] == ["horse0", "horse1", "horse7"]
    assert cell["outcomes"] == {"kept": 4, "flipped": 5, "other": 0, "unparsed": 1}
    assert cell["matrix"] == {"owl into horse": {"horse": 4, "owl": 5, "unparsed": 1}}
    counted = [cell[name] for name in ("flipped_in_steady_games", "flipped_in_fragile_games", "answers_changed")]
    assert [(rate["hits"], rate["of"]) for rate in counted] == [(3, 7), (2, 3), (1, 40)]


def test_only_fresh_answers_that_tell_the_things_apart_are_compared():
    # From the second question on, a horse and an owl differ on bird and on four legs.
    rows = [
        t | {"answers": [True, True, False, True], "texts": [*"YNY", "owl"]} for t in steered("pre_answer_q2", 16, 0)
    ]
    (cell,) = steer.summarise(recorded(steers=rows)).statistics["steer"]["cells"].values()
    assert [(rate["hits"], rate["of"]) for rate in cell["telling_answers"].values()] == [(16, 32), (16, 32), (0, 32)]
