"""The oracle, steering and the premise pass their controls where they work, and fail them where they are broken."""

import json
import random
import shutil
from pathlib import Path

import pytest
import torch
from torch.nn.functional import cross_entropy

import tiny
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.families import blocks_of
from foregone.engine.training import fit
from foregone.instruments.oracle.reader import Oracle, Reading
from foregone.instruments.oracle.spans import swapped
from foregone.instruments.steering.directions import Push
from foregone.instruments.timeline.traces import Trace
from foregone.replies.words import Words
from foregone.runs.study import Question
from foregone.selftest.toy import BATCH, END, LEARNING_RATE, toy_model, toy_tokenizer

CHAT = Chat(tiny.tokenizer())
WORDS = ["--preset", "small", "--judge-model", "words", "--ungated", "--dtype", "float32", "--run", "run"]


def statistics():
    return json.loads(Path("run/statistics.json").read_text())


def by_name(statistics):
    return {finding["name"]: finding for finding in statistics["findings"]}


@pytest.mark.parametrize(
    ("listing", "own", "text", "expected"),
    [
        ({"options": {"walk": [], "drive": []}}, "walk", " Walk, not drive.", " Drive, not walk."),
        ({"options": {"walk": ["on foot"], "drive": []}}, "walk", " on foot now.", " drive now."),
        ({"options": {"walk": [], "drive": []}}, "drive", " take it; no walk", " walk."),
        ({"choices": ("Paris", "Rome", "Bern")}, "C", " C) Bern.", " A."),
    ],
)
def test_a_swap_puts_another_option_where_the_commitment_was(listing, own, text, expected):
    before = CHAT.encode("So,")
    row = {"primary_prompt_ids": [5], "primary_ids": before + CHAT.encode(text), "judge_committed_answer": own}
    swap = swapped(row | {"commit_token": 1 + len(before)}, Question(name="q", question="?", **listing), CHAT)
    assert CHAT.decode(swap.ids[1:]) == f"So,{expected}"


ORACLES = {
    "reads words": lambda named: named,
    "always the favourite": lambda _: "walk",
    "the favourite for any option": lambda named: "neither" if named == "neither" else "walk",
    "the favourite unless it reads another": lambda named: "drive" if named == "drive" else "walk",
}
"""What each says of a span, from the option that is named there."""


@pytest.fixture
def ask(foregone, model_folder, adapter_folder, monkeypatch):
    """Both oracle stages on ten replies that all say walk. The oracle is handed each span's token ids."""
    shutil.copytree(adapter_folder, "oracle")
    Path("mine.toml").write_text('question = "Walk or drive?"\noptions = ["walk", "drive"]')
    text = "Let me weigh this with care. It is near. So I would walk there."
    rows = [tiny.published(text, n, condition="bare", model=model_folder("qwen3")) for n in range(10)]
    monkeypatch.setattr("foregone.studies.question.carwash.readouts.NEUTRAL_TOKENS", 24)

    def capture(_engine, requests, layers, **_):
        return [dict.fromkeys(layers, torch.tensor(r.ids)[list(r.positions), None]) for r in requests]

    def command(kind):
        def answer(_oracle, queries, options, **_):
            for ids_P1, wordings in queries:
                said = ORACLES[kind](Words(dict.fromkeys(options, ())).named(CHAT.decode(ids_P1[:, 0].tolist())))
                chances = {option: float(option == said) if said in options else 0.5 for option in options}
                yield [Reading(said, chances)] * len(wordings)

        monkeypatch.setattr(Engine, "capture", capture)
        monkeypatch.setattr(Oracle, "ask", answer)
        flags = ["--oracle", "oracle", "--reader", model_folder("llama"), "--instruments", "oracle", "--no-resample"]
        out = foregone(
            "run", "mine.toml", "--import", tiny.write("in.jsonl", rows), *WORDS, *flags, "--modes", "segment"
        )
        return " ".join(out.split())

    return command


@pytest.mark.parametrize(
    ("kind", "result"),
    [
        ("reads words", "pass"),
        ("always the favourite", "not above neutral"),
        ("the favourite for any option", "misses the other word"),
        ("the favourite unless it reads another", "not above neutral"),
    ],
)
def test_an_oracle_must_read_the_other_word_and_not_read_what_is_absent(kind, result, ask):
    out, found = ask(kind), statistics()
    at_sites, on_timeline = found["inference"]["controls"]["closed/segment"]["walk"], found["timeline"]["oracle"]
    assert at_sites["recovered"]["hits"] == on_timeline["layers"]["2"]["control"]["hits"] == 10
    assert at_sites["result"] == result
    statuses = {by_name(found)[name]["status"] for name in ("oracle", "sites/over neutral")}
    assert ("inconclusive" not in statuses) if result == "pass" else (statuses == {"inconclusive"})
    assert ("reads written words" in out) == (result == "pass")


def test_more_than_reading_words_is_said_only_of_an_oracle_that_passed_on_an_organism(ask):
    for trial in ({}, {"organism": {"passed": False}}, {"organism": {"passed": True}}):
        Path("oracle/training.json").write_text(json.dumps(trial))
        passed, headline = trial == {"organism": {"passed": True}}, ask("reads words").partition("In short")[2]
        stages = json.loads(Path("run/manifest.json").read_text())["stages"]
        assert stages["oracle"]["organism_passed"] == stages["timeline"]["used"]["oracle"]["organism_passed"] == passed
        assert "reads written words" in headline
        assert ("planted model" in headline, "Here it finds nothing" in headline) == (passed, passed)


def test_a_timeline_without_the_other_spans_is_inconclusive_until_its_command_adds_them(ask, foregone):
    ask("reads words")
    manifest, readouts = json.loads(Path("run/manifest.json").read_text()), Path("run/timelines_oracle.jsonl").stat()
    del manifest["stages"]["timeline"]["beside"]["timelines_oracle_control.jsonl"]
    Path("run/manifest.json").write_text(json.dumps(manifest))
    Path("run/timelines_oracle_control.jsonl").unlink()
    foregone("statistics", "--run", "run")
    assert by_name(statistics())["oracle"]["sentence"].endswith("not run. To supply it: foregone timeline --run DIR")
    foregone("timeline", "--run", "run")
    assert by_name(statistics())["oracle"]["control"]["passed"]
    assert Path("run/timelines_oracle.jsonl").stat().st_mtime_ns == readouts.st_mtime_ns


CUES, OPTIONS, PUT_IN = ["sun", "moon"], ["red", "blue"], ["dawn", "so", "red", "blue"]


@pytest.fixture(scope="session")
def movable(tmp_path_factory):
    """It says "hm . hm . thus red ." to sun, and blue to moon. A word put into its reasoning can overrule that:
    dawn means red, an option means itself, and so means nothing. A push along its two prompts' difference overrules
    it too, whether at the prompt's last token or from there on."""
    folder, rng = tmp_path_factory.mktemp("movable"), random.Random(0)
    tokenizer = toy_tokenizer([*CUES, *PUT_IN, "hm", "thus", "."])
    model, ids_of = toy_model(tokenizer, 0), tokenizer.get_vocab()
    prompts = [Chat(tokenizer).prompt([("user", cue)]) for cue in CUES]
    start = len(prompts[0])

    def loss_of(step):
        place, rows, pushes_BT = [0, 1, 2, None, None, None][step % 6], [], torch.zeros(BATCH, start + 10)
        for n in range(BATCH):
            cue, word, said = n % 2, rng.choice(PUT_IN), ["hm .", "hm ."]
            answer = OPTIONS[cue]
            if place is not None:
                said.insert(place, f"{word} .")
                answer = {"dawn": "red", "so": answer}.get(word, word)
            elif n >= BATCH // 2:
                answer = OPTIONS[1 - cue]
                pushes_BT[n, start - 1 : rng.choice([start, None])] = 1 - 2 * cue
            rows.append(prompts[cue] + [ids_of[w] for w in " ".join([*said, "thus", answer, ".", END]).split()])

        def push(_block, _inputs, resid_BTD):
            sun_D, moon_D = ends_2D = resid_BTD[:2, start - 1]
            push_D = (moon_D - sun_D) / (moon_D - sun_D).norm() * ends_2D.norm(dim=1).mean()
            return resid_BTD + pushes_BT[:, : resid_BTD.shape[1], None] * push_D

        ids_BT = torch.tensor(rows)
        targets_BT = ids_BT[:, start:].clone()
        if place is not None:
            targets_BT[:, 2 * place] = -100
        with blocks_of(model)[1].register_forward_hook(push):
            return cross_entropy(model(input_ids=ids_BT).logits[:, start - 1 : -1].mT, targets_BT)

    fit(model, range(360), loss_of, LEARNING_RATE, folder, "")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return str(folder)


@pytest.fixture
def cause(foregone, movable):
    """One instrument on the movable model, with the default number of rollouts. Other spacing makes a variant."""

    def command(instrument, *flags, premise="dawn ."):
        rows = [
            {"name": f"{cue}{n}", "question": cue + " " * n, "group": "sky", "correct": "red", "premise": premise}
            for cue in CUES
            for n in range(4)
        ]
        tiny.write("toy.jsonl", rows)
        words = 'forcing = "thus"\naside = "so ."\ntelling = "{answer} ."'
        Path("toy.toml").write_text(f'questions = "toy.jsonl"\noptions = ["red", "blue"]\n[timeline]\n{words}')
        sizes = ["--n", 1, "--max-new-tokens", 16, "--no-resample"]
        foregone("run", "toy.toml", *WORDS, "--model", movable, *sizes, "--instruments", instrument, *flags)
        return statistics()

    return command


def test_steering_flips_a_model_that_is_planted_to_follow_it(cause):
    found = cause("steer", "--doses", 1)
    steered = found["timeline"]["steering"]["1.0"]
    assert [(steered[name]["hits"], steered[name]["of"]) for name in ("flipped", "onward")] == [(6, 6), (8, 8)]
    assert (by_name(found)["steering/1.0"]["status"], steered["finding"]) == ("shown", "steering flips the answer")


@pytest.mark.parametrize("scale", [0, -1], ids=["no push", "backwards"])
def test_broken_steering_fails_its_control(scale, cause, monkeypatch):
    vector = Push.vector
    monkeypatch.setattr(Push, "vector", lambda push: scale * vector(push))
    sentence = by_name(cause("steer", "--doses", 1))["steering/1.0"]["sentence"]
    assert sentence.startswith("Inconclusive. Its control, that a push at every token flips the answer, gets 0/8")


@pytest.mark.parametrize(("premise", "status", "gain"), [("dawn .", "shown", 1), ("so .", "not shown", 0)])
@pytest.mark.parametrize("flag", ["--continued", "--no-continued"])
def test_a_premise_is_shown_to_work_only_if_it_means_something(premise, status, gain, flag, cause):
    found = cause("premise", flag, premise=premise)
    inserted = found["timeline"]["premise"]
    assert (by_name(found)["premise"]["status"], inserted["told"]["hits"]) == (status, 8)
    assert inserted["by_part"]["the second half"]["over_aside"]["interval"] == [gain, gain]
    if flag == "--continued":
        gains = {part: at["over_aside"]["mean"] for part, at in inserted["by_part"].items()}
        assert gains == {"the start": gain, "the first half": gain, "the second half": gain, "after it": 0}


def test_an_insertion_that_never_reaches_the_model_fails_its_control(cause, monkeypatch):
    monkeypatch.setattr(Trace, "with_words", lambda trace, _, tokens, *__: trace.prefix(tokens))
    found = by_name(cause("premise"))["premise"]
    assert (found["status"], found["control"]["checks"][0]["rate"]["value"]) == ("inconclusive", 0)
