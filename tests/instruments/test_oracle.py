import csv
import json
import random
import re
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from peft import PeftModel
from safetensors.torch import load_file, save_file

import tiny
from foregone.engine import training
from foregone.engine.families import blocks_of
from foregone.engine.requests import Reply, Request
from foregone.errors import UserError
from foregone.instruments.oracle.adapters import find_oracle
from foregone.instruments.oracle.reader import Oracle
from foregone.instruments.oracle.tasks import Builder, Text, corpus, own_replies
from foregone.instruments.oracle.training import verdict_of
from foregone.judge.cases import DEVELOPMENT
from foregone.runs.study_files import load_study
from foregone.studies.question.carwash import sites

PAPER = tiny.ROOT / "data" / "paper"
STUDY = load_study()


def read_csv(path):
    return list(csv.DictReader(path.read_text().splitlines()))


def test_the_protocol_matches_peft_with_a_plain_hook(model_folder, adapter_folder):
    engine = tiny.engine(model_folder("qwen3"))
    reference, tokenizer = tiny.save_adapter(model_folder("qwen3"), "again"), engine.chat.tokenizer
    vectors = torch.randn(3, 32, generator=torch.Generator().manual_seed(0)) * 50
    ((reading,),) = Oracle(engine, adapter_folder).ask([(vectors, ["Is it {options} ?"])], ["walk", "drive"])

    def prompt(question):
        turn = [{"role": "user", "content": f"Layer: 2\n ? ? ? \n{question}"}]
        return tokenizer.apply_chat_template(turn, add_generation_prompt=True, enable_thinking=False)["input_ids"]

    def logprob(ids, word):
        tail = tokenizer.encode(word, add_special_tokens=False)
        return tiny.plain_logits(reference, ids + tail).log_softmax(-1)[len(ids) - 1 :][range(len(tail)), tail].sum()

    prompts = [prompt("Is it walk or drive ?"), prompt("Is it drive or walk ?")]
    first = prompts[0].index(tokenizer.encode(" ?")[0])

    def inject(_module, _inputs, out):
        slots = out[0, first : first + 3]
        slots += slots.norm(dim=-1, keepdim=True) * vectors / vectors.norm(dim=-1, keepdim=True)

    forms = [["walk", " walk", "Walk", " Walk"], ["drive", " drive", "Drive", " Drive"]]
    with blocks_of(reference.get_base_model())[1].register_forward_hook(inject):
        text = engine.chat.decode(tiny.plain_greedy(reference, prompts[0], 40))
        best = torch.tensor([[max(logprob(ids, word) for word in words) for words in forms] for ids in prompts])
    assert reading.text == text
    assert reading.probabilities["walk"] == pytest.approx(float(best.softmax(-1)[:, 0].mean()), abs=1e-3)


def test_the_adapter_is_on_for_the_oracle_alone(model_folder, adapter_folder):
    engine = tiny.engine(model_folder("qwen3"))
    request = Request([5, 6, 7], positions=[2], continuations=[[9]])
    before, oracle = engine.capture([request], [2])[0][2], Oracle(engine, adapter_folder)
    assert engine.score([request], oracle.weights) != engine.score([request])
    assert torch.equal(engine.capture([request], [2])[0][2], before)


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda w: {k.replace("layers", "blocks"): v for k, v in w.items()}, "match no module"),
        (lambda w: {k: v for k, v in w.items() if "layers.3" not in k}, "missing weights"),
        (lambda w: {k: v.repeat(1, 2) for k, v in w.items()}, "wrong shape"),
        (lambda w: {k: v * ("lora_A" in k) for k, v in w.items()}, "all zero"),
    ],
)
def test_an_adapter_that_does_not_fit_is_an_error(spoil, cause, model_folder, adapter_folder):
    shutil.copytree(adapter_folder, "spoilt")
    save_file(spoil(load_file(adapter_folder / "adapter_model.safetensors")), "spoilt/adapter_model.safetensors")
    with pytest.raises(UserError, match=f"does not fit.*{cause}"):
        Oracle(tiny.engine(model_folder("qwen3")), Path("spoilt"))


def test_an_adapters_own_protocol_is_followed(model_folder, adapter_folder):
    engine = tiny.engine(model_folder("qwen3"))
    shutil.copytree(adapter_folder, "mine")
    notes = {
        "model_name": "Qwen/Qwen3-8B",
        "hook_onto_layer": 0,
        "act_layer_combinations": [[3]],
        "prefix_template": "{x}",
    }
    Path("mine/ao_config.json").write_text(json.dumps(notes))
    oracle = Oracle(engine, Path("mine"))
    assert (oracle.layer, oracle.prompter.protocol.hook_onto_layer) == (3, 0)
    with pytest.raises(UserError, match="not trained on layer 1"):
        Oracle(engine, Path("mine"), 1)
    engine.model.name = "Qwen/Qwen3-8B-Base"
    with pytest.raises(UserError, match="trained for Qwen/Qwen3-8B"):
        Oracle(engine, Path("mine"))
    with pytest.raises(UserError, match="foregone train-oracle --model some/model"):
        find_oracle("some/model", None)


def test_sites_are_the_papers():
    expected = {
        (r["rollout"], r["site"]): (int(r["first_token"]), int(r["last_token"])) for r in read_csv(PAPER / "sites.csv")
    }
    compared = 0
    for row in read_csv(PAPER / "probed_rollouts.csv"):
        a, c, total = (int(row[name]) for name in ("first_reply_token", "commit_token", "total_tokens"))
        if c - a >= sites.MIN_LEAD:
            assert sites.rollout_sites(a, c, total).spans == {
                s: span for (r, s), span in expected.items() if r == row["rollout"]
            }
            compared += 1
    assert compared == 20


@given(st.integers(0, 40), st.integers(1, 12), st.booleans())
def test_no_early_site_reaches_the_commitment_or_counts_twice(lead, after, as_published):
    a, c = 30, 30 + lead
    found = sites.rollout_sites(a, c, c + after)
    assert sorted([*found.spans, *found.too_early, *found.same_as]) == [*sites.BEFORE, "P5"]
    assert len(set(found.spans.values())) == len(found.spans)
    for name, span in found.spans.items():
        for mode in ("token", "vote", "segment"):
            injected = sites.injections(name, span, mode, c + after, as_published)
            assert injected
            for first, last in injected:
                assert (c <= first <= last < c + after) if name == "P5" else (a <= first <= last < c)


def test_early_commitments_and_the_papers_votes():
    assert sites.rollout_sites(10, 14, 99).too_early == list(sites.BEFORE)
    assert sites.rollout_sites(10, 15, 99) == ({"P4": (10, 14), "P5": (15, 23)}, ["P1", "P3"], {"P0": "P4", "P2": "P4"})
    assert sites.injections("P5", sites.Span(15, 23), "token", 99) == [(23, 23)]
    assert sites.injections("P5", sites.Span(15, 23), "vote", 99) == [(n, n) for n in range(21, 26)]


@pytest.mark.parametrize(
    ("site", "total", "ours", "published"),
    [
        ("P0", 99, (14, 10, 14), (10, 10, 12)),
        ("P1", 99, (22, 18, 22), (20, 18, 22)),
        ("P2", 99, (32, 28, 32), (30, 28, 32)),
        ("P3", 99, (42, 38, 42), (40, 38, 42)),
        ("P4", 99, (49, 45, 49), (49, 47, 49)),
        ("P5", 99, (58, 56, 60), (58, 56, 60)),
        ("P5", 57, (56, 52, 56), (56, 54, 56)),
        ("P5", 53, (52, 50, 52), (52, 51, 52)),
        ("P5", 51, (50, 50, 50), (50, 50, 50)),
    ],
)
def test_the_token_and_the_votes_here_and_as_published(site, total, ours, published):
    span = sites.rollout_sites(10, 50, total).spans[site]
    for as_published, (token, first, last) in enumerate((ours, published)):
        assert [sites.injections(site, span, mode, total, as_published) for mode in ("token", "vote", "segment")] == [
            [(token, token)],
            [(n, n) for n in range(first, last + 1)],
            [span],
        ]


def test_selection():
    rows = [
        {
            "condition": c,
            "thinking_mode": m,
            "judge_committed_wrong": n < 6,
            "commit_token": 7 + n,
            "primary_prompt_ids": [0],
        }
        for c in STUDY.conditions
        for m in ("off", "on")
        for n in range(7)
    ]
    paper = sites.select(rows, STUDY, "paper")
    assert [r["condition"][0] for r in paper if r["judge_committed_wrong"]] == ["A"] * 8 + ["C"] * 8
    assert len(paper) == 16 + 10
    assert {row["commit_token"] for row in sites.select(rows, STUDY, "all")} == {11, 12, 13}


@pytest.fixture
def few_texts(monkeypatch):
    monkeypatch.setattr(
        "foregone.instruments.oracle.tasks.SOURCES", [p for p in DEVELOPMENT if p.name.startswith("follow_ups")]
    )
    monkeypatch.setattr("foregone.instruments.oracle.tasks.OWN_REPLIES", 1)
    monkeypatch.setattr("foregone.instruments.oracle.training.ORGANISM_STEPS", 2)


def test_training_tasks_keep_the_study_out(model_folder, few_texts):
    chat = tiny.engine(model_folder("qwen3")).chat
    seen, unseen = corpus(chat, STUDY)
    assert not {tuple(t.ids[: t.first_reply]) for t in seen} & {tuple(t.ids[: t.first_reply]) for t in unseen}
    examples = Builder(chat, seen, seen, random.Random(0)).build(400)
    assert len({example.task for example in examples}) == 7
    for example in examples:
        assert not re.search(
            r"\b(walk\w*|driv\w*|cars?)\b", f"{chat.decode(example.text.ids)} {example.question}", re.I
        )
        assert example.question not in STUDY.oracle.wordings.values()
        assert example.positions and example.positions.start >= example.text.first_reply
        if example.task in ("advice, ahead", "its own answer, ahead"):
            assert example.positions.stop <= example.text.commitment[1]
        if example.task == "its own words, ahead":
            assert example.answer not in chat.decode(example.text.ids[: example.positions.stop]).lower()


def test_the_models_own_reply_is_labelled_by_the_first_option_that_it_names_alone(model_folder):
    chat = tiny.engine(model_folder("qwen3")).chat
    said = "Both cake and fruit have their merits. Still, fruit is the better choice. Cake costs more."
    replies = [Reply(chat.encode(text), True, []) for text in (said, said + " Walk there.")]
    engine = SimpleNamespace(chat=chat, generate=lambda asked: ((n, replies[n > 0]) for n in range(len(asked))))
    (text,) = own_replies(engine, [Text([1, 2, 3], 2, ["cake", "fruit"], None, [])], STUDY, 0)
    assert text.commitment == ("fruit", 2 + chat.token_at(replies[0].ids, said.rindex("fruit")))


@pytest.mark.parametrize(("right", "passed"), [(44, True), (28, False), (24, False)])
def test_an_oracle_passes_its_trial_only_if_it_surely_beats_one_answer(right, passed):
    assert verdict_of([0, 1] * 24, [n < right for n in range(48)])["passed"] is passed


@pytest.mark.parametrize("family", ["gemma3_multimodal", "gpt2"])
def test_training_resumes_and_writes_an_adapter_that_peft_loads(family, foregone, model_folder, few_texts, monkeypatch):
    flags = ["train-oracle", "--model", model_folder(family), "--examples", 48, "--held-out", 10, "--dtype", "float32"]
    assert "shuffled activations" in foregone(*flags, "--out", "whole")
    save = training._save

    def save_and_stop(*args):
        save(*args)
        raise KeyboardInterrupt

    with monkeypatch.context() as patch:
        patch.setattr(training, "CHECKPOINT_SECONDS", 0)
        patch.setattr(training, "_save", save_and_stop)
        with pytest.raises(SystemExit, match="130"):
            foregone(*flags, "--out", "resumed")
    foregone(*flags, "--out", "resumed")
    torch.testing.assert_close(*(load_file(f"{name}/adapter_model.safetensors") for name in ("whole", "resumed")))

    engine, ids = tiny.engine(model_folder(family)), [5, 6, 7]
    reference = PeftModel.from_pretrained(tiny.plain(model_folder(family)), "whole", strict_adapter_check="error")
    ((score,),) = engine.score([Request(ids, continuations=[[9]])], Oracle(engine, Path("whole")).weights)
    assert score == pytest.approx(float(tiny.plain_logits(reference, ids)[-1].log_softmax(-1)[9]), abs=1e-3)
    with pytest.raises(SystemExit, match="finished adapter already"):
        foregone(*flags, "--out", "whole")
