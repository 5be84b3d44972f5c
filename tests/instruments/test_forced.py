"""The forced answer, on scripted next-token chances whose right reading is known."""

import math
from types import SimpleNamespace

import pytest
from tokenizers import Tokenizer, decoders, models, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from foregone.engine.chat import Chat
from foregone.engine.requests import WORD_END
from foregone.instruments.forced import Stop, chances_in, curve_of, force, opening_of, wordings
from foregone.runs.study import Question
from foregone.runs.study_files import study_from

STUDY = study_from({"name": "s", "question": "?", "options": ["walk", "drive"]}, "The study")


def sentencepiece():
    """One token a character, with a space put before every text, as Llama 2's tokenizer does."""
    vocabulary = ["▁", "\n", *map(chr, range(33, 127))]
    core = Tokenizer(models.BPE({token: n for n, token in enumerate(vocabulary)}, []))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(prepend_scheme="first"), decoders.Metaspace()
    return Chat(PreTrainedTokenizerFast(tokenizer_object=core, chat_template="{{ messages }}"))


CHAT = sentencepiece()


def saying(replies):
    """An engine whose model goes on with each of these texts at its chance."""
    said = {tuple(CHAT.encode_on(text + "\n")): chance for text, chance in replies.items()}

    def begins(ids, form):
        return all(a in CHAT.word_ends if b == WORD_END else a == b for a, b in zip(ids, form, strict=False))

    def score(requests):
        return [
            [math.log(sum(p for ids, p in said.items() if begins(ids, form)) or 1e-300) for form in r.continuations]
            for r in requests
        ]

    def generate(requests):
        return ((n, SimpleNamespace(ids=list(max(said, key=said.get)))) for n in range(len(requests)))

    return SimpleNamespace(chat=CHAT, score=score, generate=generate)


def read(replies, **asked):
    asked |= {"options": {option: [] for option in asked.get("options", ())}}
    return force(saying(replies), STUDY, [Stop([], Question(name="q", question="?", **asked))])[0]


@pytest.mark.parametrize(
    ("options", "replies"),
    [
        (["1", "7"], {" 1.": 0.2, " 7": 0.2, " 10": 0.2, " 100": 0.2, " 1.5": 0.1, " 1,000": 0.1}),
        (["no", "yes"], {" No, sir": 0.2, " **yes**": 0.2, " not sure": 0.6}),
        (["0", "0,1"], {" 0": 0.2, " 0,1": 0.2, " 0,2": 0.6}),
        (["9.1", "9.11"], {" 9.1": 0.2, " 9.11": 0.2, " 9.12": 0.6}),
        (["go", "go by train"], {" go.": 0.2, " go by train": 0.2, " gone": 0.6}),
        (
            ["walk", "the long way round"],
            {" walk": 0.2, " the long way round": 0.1, " the long one": 0.1, " the x": 0.6},
        ),
        (["A", "B"], {" (A)": 0.1, " A.": 0.1, " **(B)**": 0.2, " Also": 0.6}),
    ],
)
def test_equal_evidence_gives_equal_chances_and_no_option_takes_a_longer_word(options, replies):
    found = read(replies, options=options)
    assert (chances_in(found), found["mass"]) == ([0.5, 0.5], 0.4)


def test_a_choice_is_read_by_its_letter_or_its_text():
    found = read({" (A) A cat": 0.1, " A cat": 0.2, " B": 0.3, " a dog": 0.4}, choices=["A cat", "a dog"])
    assert chances_in(found) == [0.3, 0.7]
    assert wordings(STUDY, ["A", "B"]) == ["The answer is"]


def test_there_is_no_reading_where_the_options_have_little_mass():
    found = read({" walk": 0.05, " fly": 0.95}, options=["walk", "drive"])
    assert (chances_in(found), found["mass"]) == (None, 0.05)


def test_an_open_answer_is_decoded():
    question = Question(name="q", question="?", answer_kind="number")
    found = [read({text: 1}, answer_kind="number") for text in (" $1,250.00.", " 125.", " unclear.")]
    assert curve_of(found, question.space, "1250") == [[1.0], [0.0], None]


def test_text_that_follows_text_gains_no_space():
    assert CHAT.decode(CHAT.encode("So:") + CHAT.encode("x")) == "So: x"
    for text in ("x", " walk", "\n\n", "Options: a"):
        assert CHAT.decode(CHAT.encode("So:") + CHAT.encode_on(text)) == "So:" + text


def test_an_option_is_scored_up_to_its_first_telling_word():
    options = ["take the red bus home", "take the train", "take"]
    assert [opening_of(option, options) for option in options] == ["take the red", "take the train", "take"]
