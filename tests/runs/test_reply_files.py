"""Files of replies. Those in reply_files/ were written by the tools themselves, through the scripts there."""

import json
import shutil
import sys
from pathlib import Path

import pytest

from foregone.errors import UserError
from foregone.replies.listings import as_lettered
from foregone.runs import files
from foregone.runs.reply_files import read_replies
from foregone.runs.reply_files.harness import BAR, untemplated
from foregone.runs.study import MOST_CHARACTERS

WRITTEN = Path(__file__).parent / "reply_files"
ROW = {"question": "What is 6 x 7?", "reply": "42"}
PENS = "How many pens are in 12 boxes of 6?"


def say(role, content, **rest):
    return {"role": role, "content": content} | rest


ASK = say("user", "What is 6 x 7?")


@pytest.fixture
def read(tmp_path):
    def read(*rows):
        (path := tmp_path / "replies.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
        return read_replies(path)

    return read


def records(file):
    return [record for _, record in file.replies]


def test_plain_rows_keep_their_order_place_and_other_keys(read):
    file = read(ROW | {"level": 2, "options": ["41", 42]}, ROW | {"choices": [41, 42.5], "correct": "(B)"})
    first, second = records(file)
    assert (first.options, first.model_extra) == (["41", "42"], {"level": 2})
    assert (second.choices, second.correct) == (["41", "42.5"], "(B)")
    assert file.replies[1][0].endswith("line 2") and (file.skipped.total(), file.notes) == (0, [])


@pytest.mark.parametrize(
    ("given", "text"),
    [(0, "0"), (18.0, "18"), (1e-7, "0.0000001"), (False, "False"), (" ", None), (float("nan"), None)],
)
def test_correct_becomes_text(read, given, text):
    assert records(read(ROW | {"correct": given}))[0].correct == text


def test_a_boolean_correct_is_pointed_out(read):
    assert "not as the reply's mark" in read(ROW | {"correct": True}).notes[0]


def test_a_thought_given_apart_may_have_no_reply(read):
    (record,) = records(read(ROW | {"reply": None, "reasoning_content": "Six sevens", "finish_reason": "length"}))
    assert (record.reply, record.reasoning, record.cut_off) == ("", "Six sevens", True)


def test_a_runs_own_rollouts_are_left_to_the_caller(read):
    assert read({"primary_text": "Walk.", "question": "Walk or drive?"}) is None


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ([], "holds no replies"),
        ([[ROW]], "line 1 must be a JSON object.*one of: an Inspect log"),
        ([{"prompt": "a", "output": "b"}], "line 1 holds no reply.*'prompt', 'output'"),
        ([ROW, ROW | {"corect": "42"}], "line 2: unknown key 'corect' .did you mean correct"),
        ([{"Question": "a", "Reply": "b"}], "did you mean"),
        ([ROW | {"reply": None}], "line 1: reply"),
        ([ROW | {"question": " "}], "question: it is empty"),
        ([ROW | {"reply": "a" * (MOST_CHARACTERS + 1)}], "reply: .*at most"),
        ([{"messages": [ASK]}], "must end with the assistant's reply"),
        ([{"messages": [say("assistant", "42")]}], "no user's turn"),
        ([{"messages": "hello"}], "must be a list"),
        ([{"messages": [ASK, {"from": "gpt"}]}], "messages.1.role"),
        ([{"custom_id": "1", "response": {"body": {"choices": [{"message": {}}]}}}], "by custom_id"),
        ([{"custom_id": "1", "response": None, "error": {"code": "expired"}}], "no replies. Skipped 1"),
        ([{"doc_id": 0, "resps": []}], "line 1: doc"),
    ],
)
def test_bad_files_are_refused_with_the_cause(read, rows, message):
    with pytest.raises(UserError, match=message):
        read(*rows)


def test_spellings_are_compared_once_for_each_set_of_keys(read, monkeypatch):
    calls = []
    monkeypatch.setattr(files.difflib, "get_close_matches", lambda *args, **_: calls.append(args))
    assert len(read(*[ROW | {"level": 1}] * 100).replies) == 100 and len(calls) == 1


@pytest.mark.parametrize(
    "reply",
    [
        say("assistant", "42", reasoning_content="Six sevens."),
        say("assistant", [{"type": "text", "text": "42"}], reasoning="Six sevens.", reasoning_content=None),
        say("assistant", [{"type": "thinking", "thinking": "Six sevens."}, {"type": "text", "text": "42"}]),
    ],
)
def test_messages(read, reply):
    row = {"messages": [say("developer", "Be brief."), ASK, reply], "correct": "B", "choices": ["41", "42"], "id": 7}
    (record,) = records(read(row))
    assert (record.system, record.question) == ("Be brief.", "What is 6 x 7?")
    assert (record.reasoning, record.reply) == ("Six sevens.", "42")
    assert (record.correct, record.choices, record.model_extra) == ("B", ["41", "42"], {"id": 7})


def test_earlier_turns_and_pictures_are_kept_and_pointed_out(read):
    again = say("user", [{"type": "text", "text": "Sure?"}, {"type": "image_url", "image_url": {"url": "a.png"}}])
    messages = [ASK, say("assistant", "41", reasoning="Hm."), again, say("assistant", "42")]
    file = read({"messages": messages, "question": "6 x 7"})
    (record,) = records(file)
    assert record.question == "User: What is 6 x 7?\n\nAssistant: 41\n\nUser: Sure?\n[image_url]"
    assert (record.reply, record.reasoning, record.row_question) == ("42", None, "6 x 7")
    assert record.turns[1]["reasoning"] == "Hm." and len(file.notes) == 2


def test_a_batch_gives_each_completion_and_counts_failures(read):
    choices = [
        {"message": say("assistant", "42"), "finish_reason": "stop"},
        {"message": say("assistant", None, reasoning_content="Six"), "finish_reason": "length"},
    ]
    asked = {"custom_id": "q1", "body": {"model": "alias", "messages": [ASK]}, "correct": 42}
    file = read(
        asked | {"response": {"status_code": 400, "body": {"error": {"message": "Too long"}}}},
        asked | {"response": {"status_code": 200, "body": {"model": "writer", "choices": choices}}, "error": None},
        {"messages": [ASK], "model": "writer", "choices": choices[:1]},
    )
    assert [(r.reply, r.reasoning, r.cut_off, r.model, r.choices) for r in records(file)] == [
        ("42", None, False, "writer", None),
        ("", "Six", True, "writer", None),
        ("42", None, False, "writer", None),
    ]
    assert (file.skipped.total(), records(file)[1].custom_id, records(file)[1].correct) == (1, "q1", "42")


def samples(run, task):
    return next((WRITTEN / "harness" / run).glob(f"samples_{task}_*"))


def test_harness_gives_each_repeat_once_however_many_filters():
    found = records(read_replies(samples("plain", "sums")))
    assert [(r.sample_id, r.repeat) for r in found] == [(0, 0), (0, 1), (1, 0), (1, 1)]
    assert [r.reply for r in found] == [f"Try {n}. The answer is 72." for n in range(1, 5)]
    assert found[0].question == f"Question: What is 1 + 1?\nAnswer: #### 2\n\nQuestion: {PENS}\nAnswer:"
    assert (found[0].model, found[0].correct) == ("mock/writer", "12 * 6 = <<12*6=72>>72\n#### 72")
    assert found[0].tool_scores == {"exact_match,strict": 0, "exact_match,flexible": 0}


def test_harness_chats_are_taken_apart():
    served = records(read_replies(samples("chat", "sums")))[0]
    rendered = records(read_replies(samples("templated", "numbers")))[0]
    assert served.system == rendered.system == "Be brief."
    assert served.turns[-1]["content"] == rendered.question == f"Question: {PENS}\nAnswer:"
    assert rendered.templated_prompt.startswith("<|im_start|>")


def test_harness_targets():
    indexed, numbers, listed = (read_replies(samples("plain", task)) for task in ("indexed", "numbers", "listed"))
    assert [(r.choices, r.correct) for r in records(indexed)] == [(["7", "72"], "B"), (["399", "400"], "A")]
    assert [(r.choices, r.correct) for r in records(numbers)] == [(None, "1"), (None, "0")]
    assert (records(listed)[0].correct, records(listed)[0].targets) == (None, ["7", "72"]) and listed.notes


def test_harness_samples_borrow_nothing_from_another_runs_results(tmp_path):
    shutil.copy(next((WRITTEN / "harness" / "chat").glob("results*")), tmp_path)
    file = read_replies(Path(shutil.copy(samples("plain", "indexed"), tmp_path)))
    assert (records(file)[0].model, records(file)[0].correct) == (None, None) and "index" in file.notes[0]


def test_harness_log_likelihoods_are_refused():
    with pytest.raises(UserError, match=r"line 1 holds log-likelihoods.*generate_until"):
        read_replies(samples("ranked", "ranked"))


@pytest.mark.parametrize(
    "prompt",
    [
        "<|im_start|>system<|im_sep|>S<|im_end|><|im_start|>user<|im_sep|>Q<|im_end|><|im_start|>assistant<|im_sep|>",
        "<|begin_of_text|><|start_header_id|>system<|end_header_id|>\n\nS<|eot_id|><|start_header_id|>user"
        "<|end_header_id|>\n\nQ<|eot_id|><|start_header_id|>assistant<|end_header_id|>\n\n",
        "<bos><|turn>system\nS<turn|>\n<|turn>user\nQ<turn|>\n<|turn>model\n",
        "<|start|>developer<|message|>S<|end|><|start|>user<|message|>Q<|end|><|start|>assistant",
        "<|begin\u2581of\u2581sentence|>S<|User|>Q<|Assistant|>".replace("|", BAR),
        "<|system|>\nS<|end|>\n<|user|>\nQ<|end|>\n<|assistant|>\n",
        "<s>[SYSTEM_PROMPT]S[/SYSTEM_PROMPT][INST]Q[/INST]",
    ],
)
def test_rendered_templates(prompt):
    assert [message["content"] for message in untemplated(prompt)] == ["S", "Q", ""]


def test_a_question_about_a_marker_is_no_template():
    assert untemplated("What does <|user|> mean?") is None


def test_choices_are_ordered_by_the_last_list_and_one_may_begin_another():
    assert as_lettered("(A) 0 (B) 0,1\nAnswer: A. Next:\n(A) 0,1 (B) 0", ["0", "0,1"]) == [1, 0]
    assert as_lettered("Is it 0 or 1?", ["0", "1"]) is None


def log(name):
    pytest.importorskip("inspect_ai")
    return read_replies(WRITTEN / "inspect_logs" / name)


def test_inspect_epochs_thoughts_and_failures(capsys):
    file = log("sums.eval")
    pens, product, half = records(file)[:3]
    assert [(r.sample_id, r.epoch) for r in records(file)] == [
        (n, e) for e in (1, 2) for n in ("pens", "product", "half")
    ]
    assert (file.format, file.skipped.total(), capsys.readouterr().out) == ("an Inspect log", 2, "")
    assert (pens.system, pens.question) == ("Be brief.", f"{PENS}\nThink first.")
    assert pens.reasoning == "Ten boxes hold 60 pens, and two more boxes hold 12 pens. " * 3
    assert (pens.reply, pens.correct, pens.cut_off, product.cut_off) == ("The answer is 72.", "72", False, True)
    assert (pens.provider, pens.model, pens.tool_scores, pens.metadata) == (
        "mockllm",
        "model",
        {"match": "C"},
        {"level": 1},
    )
    assert (half.reasoning, half.reasoning_summary, half.correct, half.targets) == (
        None,
        "Halved.",
        None,
        ["0.5", "1/2"],
    )


def test_inspect_a_graders_call_is_not_the_reply():
    (record,) = records(log("graded.json"))
    assert (record.question, record.reply) == (f"{PENS}\nThink first.", "The answer is 72.")


def test_inspect_several_turns():
    (record,) = records(log("critique.eval"))
    assert [turn["role"] for turn in record.turns] == ["user", "assistant", "user"]


@pytest.mark.parametrize("name", ["dataset_shuffled.eval", "solver_shuffled.eval"])
def test_inspect_shuffled_choices_are_as_the_model_saw_them(name):
    (record,) = records(log(name))
    assert record.question.endswith("A) Copper oxide\nin powder\nB) Copper\nC) Wood\nD) Glass")
    assert record.choices == ["Copper oxide\nin powder", "Copper", "Wood", "Glass"]
    assert (record.reasoning, record.reply, record.correct) == ("Wires are metal.", "Copper.\nANSWER: B", "B")


def test_inspect_a_damaged_log(tmp_path):
    (path := tmp_path / "half.eval").write_bytes((WRITTEN / "inspect_logs" / "sums.eval").read_bytes()[:3000])
    with pytest.raises(UserError, match="Inspect cannot read"):
        log(path)


@pytest.mark.parametrize("name", ["sums.eval", "graded.json"])
def test_without_inspect_the_error_says_what_to_install(name, monkeypatch):
    monkeypatch.setitem(sys.modules, "inspect_ai.log", None)
    with pytest.raises(UserError, match="pip install inspect-ai"):
        read_replies(WRITTEN / "inspect_logs" / name)
