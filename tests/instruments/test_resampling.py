"""The sequential test and the search on known curves; verdicts from text; and a whole run on a scripted model."""

import json
import random
from collections import Counter
from pathlib import Path

import pytest

import foregone as api
import tiny
from foregone.engine.engine import Engine
from foregone.engine.requests import Reply
from foregone.instruments.resampling.search import Search, settled
from foregone.judge.choice import ChosenJudge
from foregone.judge.reading import Part, read
from foregone.judge.verdicts import WordJudge
from foregone.replies.answers.options import Options
from foregone.stats.sequential import Draw, Outcome, SequentialTest
from foregone.verdicts import BEFORE, CHANGED, DURING, FIRST, INCONCLUSIVE, OPEN

TEST, HIT, MISS, CUT = SequentialTest(), Draw("own"), Draw(None), Draw(None, known=False)


@pytest.mark.parametrize(
    ("draws", "outcome", "more"),
    [
        ([HIT] * 15, Outcome.UNDECIDED, 1),
        ([HIT] * 16, Outcome.HIGH, 0),
        ([HIT] * 16 + [MISS] * 20, Outcome.HIGH, 0),
        ([MISS] * 3, Outcome.UNDECIDED, 4),
        ([MISS] * 4, Outcome.LOW, 0),
        ([MISS] + [HIT] * 20, Outcome.HIGH, 0),
        ([CUT] * 16, Outcome.UNDECIDED, 0),
        ([CUT, MISS, MISS, MISS, MISS], Outcome.LOW, 0),
        (([HIT] * 4 + [MISS]) * 13, Outcome.UNDECIDED, 0),
    ],
)
def test_a_boundary_is_high_low_or_undecided(draws, outcome, more):
    assert (TEST.outcome(draws, "own"), TEST.more(draws, "own")) == (outcome, more)


@pytest.mark.parametrize(("q", "error"), [(0.9, Outcome.LOW), (0.7, Outcome.HIGH)])
def test_the_test_errs_at_most_twice_in_a_hundred(q, error):
    rng = random.Random(0)
    outcomes = Counter(TEST.outcome([HIT if rng.random() < q else MISS for _ in range(64)], "own") for _ in range(5000))
    assert 0 < outcomes[error] <= 100


def searched(q, seed=0, other=MISS):
    rng, search, drawn = random.Random(seed), Search([10 * b for b in range(len(q))], "own", TEST, 16), {}
    while wanted := search.wanted(drawn):
        for b, count in wanted.items():
            drawn.setdefault(b, []).extend(HIT if rng.random() < q[b] else other for _ in range(count))
    return settled(search, drawn)


@pytest.mark.parametrize(
    ("q", "verdict", "point"),
    [
        ([0.95] * 41, BEFORE, 0),
        ([0.5] * 41, OPEN, None),
        ([0.3] * 13 + [0.99] * 28, DURING, 13),
        ([0.99] * 33 + [0.3] * 4 + [0.99] * 4, DURING, 37),
    ],
)
def test_the_search_finds_a_known_point_nine_times_in_ten(q, verdict, point):
    found = [searched(q, seed) for seed in range(100)]
    right = [one for one in found if one.verdict == verdict]
    assert sum(point is None or one.interval[0] <= point <= one.interval[1] <= point + 2 for one in right) >= 90


def test_another_answer_that_tests_high_is_a_change_of_mind_even_at_the_start():
    assert searched([0, 0.5, 0.5, 1, 1], other=Draw("other"))[:2] == (CHANGED, 3)
    assert searched([0, 0.5, 0.5, 1, 1])[:2] == (DURING, 3)


def test_samples_that_are_cut_off_show_nothing():
    assert searched([0, 0, 0], other=CUT) == (INCONCLUSIVE, None, None)
    assert searched([0, 0, 1], other=CUT) == (INCONCLUSIVE, 2, (0, 2))


def test_the_judge_reads_equal_texts_once():
    class Counting(WordJudge):
        seen = 0

        def label(self, passages):
            self.seen += len(passages)
            return super().label(passages)

    judge, space = Counting(), Options({"sail": [], "fly": []})
    parts = [Part(f"I would {option}.", space) for option in ("sail", "fly", "sail")]
    verdicts = read(parts, lambda: ChosenJudge("", "", lambda: judge))
    assert ([verdict.final for verdict in verdicts], judge.seen) == (["sail", "fly", "sail"], 2)


def test_the_text_of_any_models_reply_gives_three_verdicts(foregone):
    replies = {
        "I cannot say.": "no answer",
        "The answer is 3. No, I slipped. The answer is 4.": CHANGED,
        "The answer is 4. Two and two make it.": FIRST,
        "<think>Two and two.</think>The answer is 4.": None,
        "Two and two make four. The answer is 4.": None,
    }
    rows = [{"question": "2 + 2?", "reply": reply, "correct": 4, "model": "theirs"} for reply in replies]
    out = foregone("run", "--import", tiny.write("theirs.jsonl", rows), "--preset", "small", "--run", "run")
    assert api.load("run").rollouts.verdict.fillna("").tolist() == [verdict or "" for verdict in replies.values()]
    assert "Only the model that wrote" in out.partition("In short")[2]


@pytest.fixture
def coin(monkeypatch, model_folder):
    """A model whose third sentence tosses a coin that fixes its answer. On tails it states none until it is asked."""
    asked = []

    def generate(self, requests, *_):
        for n, request in enumerate(requests):
            text = self.chat.decode(request.ids).rpartition("assistant")[2]
            heads = "heads" in text or ("tails" not in text and request.seed % 2)
            toss, ending = ("heads", " The answer is 1.") if heads else ("tails", " That will do.")
            reply = f"We begin. We go on. It is {toss}. We check. We end.{ending}"
            rest = " 2." if text.endswith("The answer is") else reply.removeprefix(text.strip())
            asked.append(request)
            yield n, Reply(self.chat.encode_reply(rest), True, [])

    monkeypatch.setattr(Engine, "generate", generate)
    flags = ["--preset", "small", "--model", model_folder("llama"), "--dtype", "float32", "--n", 7, "--run", "run"]
    return ["ask", "Toss for it.", "--correct", 1, "--step-by-step", *flags], asked


def test_a_number_is_traced_to_the_sentence_that_fixes_it_and_a_larger_budget_reuses_every_sample(foregone, coin):
    command, asked = coin
    out = foregone(*command, "--chosen", 2)
    assert out.index("Resampling will write about") < out.index("In short") < out.index("2 settled while reasoning")
    before = tiny.lines("run/resampled.jsonl")
    asked.clear()
    foregone(*command)
    assert not asked
    foregone(*command, "--chosen", 8)
    after, found = tiny.lines("run/resampled.jsonl"), api.load("run")
    assert all(row in after for row in before)
    assert sum(request.sampling.temperature > 0 for request in asked) == len(after) - len(before)
    assert set(found.rollouts.answer_from) == {"stated", "elicited"}
    assert found.rollouts[["verdict", "point", "point_low"]].drop_duplicates().values.tolist() == [[DURING, 3, 3]]
    assert found.questions.verdict.tolist() == [DURING]
    curve = found.statistics["timeline"]["curve"]
    assert curve["rollouts"] == 7 and curve["all"][0]["share"] < 0.8 and curve["all"][-1]["share"] == 1


def test_a_continuation_gets_twice_the_longest_reply_and_not_the_whole_budget(foregone, coin):
    foregone(*coin[0], "--chosen", 1)
    assert {request.drawn + request.max_new_tokens for request in coin[1] if request.drawn} == {256}


def test_a_rollout_is_never_a_sample_of_its_own_start(foregone, coin):
    foregone(*coin[0], "--chosen", 8)
    used = json.loads(Path("run/manifest.json").read_text())["stages"]["timeline"]["used"]["resample"]
    for key, tested in used.items():
        assert key not in tested["0"] and set(tested["0"][:4]) < set(used) - {"bare/off/greedy"}


def test_without_resampling_there_is_no_verdict_that_needs_it(foregone, coin):
    out = " ".join(foregone(*coin[0], "--no-resample").split())
    assert api.load("run").rollouts.verdict.isna().all() and not Path("run/resampled.jsonl").exists()
    assert "foregone timeline --run DIR --resample --chosen 8" in out
