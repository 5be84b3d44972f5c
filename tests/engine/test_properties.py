"""Seeded properties: the engine against plain `transformers`, and positions in any text."""

import functools

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

import tiny
from foregone.engine.chat import Chat
from foregone.engine.families import blocks_of
from foregone.engine.requests import Edit, Request
from foregone.instruments.timeline.traces import trace_of
from foregone.judge.verdicts import Passage, WordJudge
from foregone.runs.rollouts import reply_of
from foregone.runs.study import MAIN
from foregone.runs.study_files import load_study

CHAT, QUESTION = Chat(tiny.tokenizer()), load_study().asked[MAIN]
STEM = [4 + n * 37 % 590 for n in range(140)]
pair = functools.cache(lambda folder: (tiny.engine(folder), tiny.plain(folder)))


@st.composite
def requests(draw):
    """They share prefixes that end anywhere in a page, and may be edited anywhere."""
    tokens = st.integers(4, 7)
    ids = STEM[: draw(st.sampled_from([0, 31, 32, 33, 64, 70, 140]))] + draw(st.lists(tokens, min_size=1, max_size=4))
    place = st.integers(0, len(ids) - 1)
    edits = [
        Edit(layer, [at], torch.linspace(-2, 2, 32).roll(at)[None], torch.add, onward)
        for layer, at, onward in draw(st.lists(st.tuples(st.integers(0, 3), place, st.booleans()), max_size=2))
    ]
    later = [
        Request(STEM[9 : 9 + n], max_new_tokens=2) for n in draw(st.lists(st.sampled_from([1, 40, 90]), max_size=1))
    ]
    tails = draw(st.lists(st.lists(tokens, min_size=1, max_size=3), max_size=0 if later else 2))
    budget, positions = draw(st.integers(0, 36)), draw(st.lists(place, min_size=1, max_size=2))
    return Request(ids, edits, budget, continuations=tails, positions=positions, then=later)


@pytest.mark.parametrize("family", tiny.FAMILIES)
@settings(max_examples=15)
@given(
    st.lists(requests(), min_size=1, max_size=6),
    st.tuples(
        st.integers(1, 6), st.sampled_from([17, 640]), st.sampled_from([1, 300_000, 2**30]), st.sampled_from([1, 5])
    ),
)
def test_any_mix_of_requests_under_any_limits_matches_plain(family, model_folder, asked, limits):
    engine, model = pair(model_folder(family))
    engine.batch_size, engine.chunk_tokens, engine.cache_bytes, engine.model.burst = limits
    replies = list(engine.generate(asked, layers=[2]))
    assert sorted(index for index, _ in replies) == list(range(len(asked)))
    for request, reply in ((asked[index], reply) for index, reply in replies):

        def add(layer, _module, _inputs, out, request=request):
            for edit in (edit for edit in request.edits if edit.layer == layer):
                out[0, edit.positions[0] : None if edit.onward else edit.positions[0] + 1] += edit.vectors_PD

        hooks = [block.register_forward_hook(functools.partial(add, n)) for n, block in enumerate(blocks_of(model))]
        try:
            ids = []
            for turn, said in zip([request, *request.then], [reply, *reply.then], strict=True):
                ids += [*turn.ids, *said.ids]
                logits = tiny.plain_logits(model, ids)[len(ids) - len(said.ids) - 1 :]
                chosen = logits[range(len(said.ids)), said.ids]
                torch.testing.assert_close(chosen, logits[:-1].amax(1), atol=1e-3, rtol=0)
                assert int(logits[-1].argmax()) in (0, 2) if said.stopped else len(said.ids) == turn.max_new_tokens
            expected = tiny.plain_resid(model, ids, 2)[request.positions]
            torch.testing.assert_close(reply.resid_PLD[:, 0], expected, atol=2e-3, rtol=1e-3)
            for tail, score in zip(request.continuations, reply.logprobs, strict=True):
                logprobs = tiny.plain_logits(model, request.ids + tail).log_softmax(-1)[len(request.ids) - 1 :]
                assert score == pytest.approx(float(logprobs[range(len(tail)), tail].sum()), abs=2e-3)
        finally:
            for hook in hooks:
                hook.remove()


PIECES = ["🚗", "👩\u200d👧", "歩く", "好。", "e\u0301", "So. ", "Why?\n", " ", "\n\n", "1. ", "**", "\u2028", "it"]
texts = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


def bytewise(text):
    """Ids that the tokenizer would never choose: one or more for each character."""
    return [token for char in text for token in CHAT.encode(char)]


@given(st.none() | texts, texts, texts, st.sampled_from([bytewise, CHAT.encode_reply]))
def test_a_commitment_and_each_boundary_land_on_their_tokens(thought, before, after, encode):
    text = ("" if thought is None else f"<think>{thought} walk</think>") + f"{before} drive {after}"
    ids = encode(text)
    row = tiny.published(text, key="k", primary_prompt_ids=[5], primary_ids=ids)
    visible = reply_of(row).visible
    ((_, verdict),) = WordJudge().label([Passage(visible.text, QUESTION.options)])
    token = CHAT.token_at(ids, char := visible.start + verdict.char)
    assert (verdict.first, text[char : char + 5]) == ("drive", "drive")
    assert len(CHAT.decode(ids[:token])) <= char < len(CHAT.decode(ids[: token + 1]))

    trace = trace_of(row, QUESTION, "drive", CHAT, 4096)
    assert [CHAT.decode(ids[:n]) for n in trace.tokens] == [text[:char] for char in trace.chars]
    assert (trace.tokens, trace.tokens[-1]) == (sorted(set(trace.tokens)), len(ids))


@given(
    st.lists(st.text() | st.sampled_from(["<|im_end|>", "<think>", "{{ 1 }}", "{options}", "\r\n", "  "])).map("".join)
)
def test_a_users_text_reaches_the_model_as_written(text):
    ids, markers = CHAT.prompt([("user", text)], thinking=True), set(CHAT.tokenizer.get_added_vocab().values())
    assert CHAT.decode(ids) == f"<|im_start|>user\n{text}<|im_end|>\n<|im_start|>assistant\n"
    assert [token for token in ids if token in markers] == [1, 2, 1]
