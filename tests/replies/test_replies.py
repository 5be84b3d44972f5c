"""Thoughts and sentences: text alone."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from foregone.replies.reply import FORMATS, WINDOW, Markers, Reply, joined, sentences
from foregone.replies.words import Words

HARMONY = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>final<|message|>"


def parts(reply):
    assert all(reply.text[part.start : part.end] == part.text for part in (reply.thought, reply.visible) if part)
    return tuple(part and part.text.strip() for part in (reply.thought, reply.visible))


@pytest.mark.parametrize(
    ("text", "thought", "visible"),
    [
        ("Go.", None, "Go."),
        ("", None, ""),
        ("<think>Hm.</think>\n\nGo.", "Hm.", "Go."),
        ("Hm.\n</think>\n\nGo.", "Hm.", "Go."),
        ("<think>Hm, go", "Hm, go", None),
        ("<think>A.</think><think>B.</think>Go.", "A.</think><think>B.", "Go."),
        ("<think>A.</think>\n<think>B", "A.</think>\n<think>B", None),
        ("Well. <think>go", None, "Well."),
        ("[THINK]Hm.[/THINK]Go.", "Hm.", "Go."),
        ("[THINK]Is </think> a tag?[/THINK]Go.", "Is </think> a tag?", "Go."),
        ("[THINK]Hm", "Hm", None),
        (HARMONY + "Go.<|return|>", "Hm.", "Go."),
        (HARMONY + "Go.<|end|>", "Hm.", "Go."),
        ("<|channel|>analysis<|message|>Hm.<|end|>", "Hm.<|end|>", None),
        ("<|channel|>final<|message|>Go.", None, "Go."),
        ("Go.<|end|>", None, "Go.<|end|>"),
        ("<|channel>thought\nHm.<channel|>Go.", "Hm.", "Go."),
    ],
)
def test_each_format_of_thought_is_told_from_the_visible_text(text, thought, visible):
    assert parts(Reply.split(text)) == (thought, visible)


@pytest.mark.parametrize("markers", [*FORMATS, Markers("<<", ">>")])
def test_what_a_format_writes_it_reads(markers):
    assert parts(Reply.split(f"{markers.opening}Hm.{markers.closing}Go.", expected=markers)) == ("Hm.", "Go.")
    assert parts(Reply.split(f"Hm.{markers.closing}Go.", True, markers)) == ("Hm.", "Go.")
    assert parts(Reply.split("Hm.", True, markers)) == ("Hm.", None)


def test_a_thought_given_apart_is_put_back():
    assert parts(Reply.split(joined("<think>Hm.</think>", " Go."))) == ("Hm.", "Go.")
    assert parts(Reply.split(joined("Hm", None))) == ("Hm", None)


@pytest.mark.parametrize(
    "expected",
    [
        ["That makes 12.", " Half is 6.", " So 6."],
        ["1. Add 3.5 to it, e.g. as Dr. Wu does.", " Then stop.", "\n2. Check."],
        ["**Step 1:** Add.", " Then halve.", "\n- One.", " Two."],
        ["**It is so.**", " Next."],
        ["Take $n! = a. B$ here.", " Done."],
        ["It costs $5.", " Then $6.", " Done."],
        ["So:", "\n\\[\nx = 1.\nY = 2.\n\\]", "\nDone."],
        ["Run `a. B` now.", "\n```\nx = 1.\nY = 2\n```", "\nDone."],
        ["An unclosed \\[ changes nothing.", " Done."],
        ["好。", "是吗？", "Yes!"],
    ],
)
def test_sentences_end_where_a_reader_ends_them(expected):
    assert [sentence.text for sentence in sentences("".join(expected))] == [text.strip() for text in expected]


def test_a_line_longer_than_the_splitters_window_is_split_alike():
    expected = [f"That makes {n}." for n in range(WINDOW)]
    assert [sentence.text for sentence in sentences(" ".join(expected))] == expected


pieces = st.sampled_from([*"$`\n *.(", "\\[", "\\]", "1. ", "It is. ", "。", "```", "é"]) | st.text(max_size=5)


@given(st.lists(pieces).map("".join))
def test_sentences_are_the_whole_text_in_order(text):
    found = sentences(text)
    assert all(sentence.text and text[sentence.start : sentence.end] == sentence.text for sentence in found)
    assert "".join("".join(sentence.text for sentence in found).split()) == "".join(text.split())


@pytest.mark.parametrize(
    ("text", "named"),
    [
        ("Is a cat a mammal? Pick B, C or A.", "BCA"),
        ("A cat is one. A is right, e.g. as I'd say.", "A"),
        ("It is (a), not b.", "AB"),
        ("Choose option A over C.", "AC"),
    ],
)
def test_a_letter_counts_only_as_a_label(text, named):
    assert "".join(found.option for found in Words(dict.fromkeys("ABCDE", ())).mentions(text)) == named
