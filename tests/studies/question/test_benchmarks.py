"""Benchmarks and files of replies, from the command line to the report."""

import subprocess
import sys
from pathlib import Path

import pytest

import foregone as api
import tiny
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.requests import Reply
from foregone.runs.study import Question
from foregone.runs.study_files import load_study

CHAT = Chat(tiny.tokenizer())
SUMS = [{"question": f"Add {n} to ten.", "answer": f"Secret steps.\n#### {n + 10}"} for n in (1, 2, 3, 4)]
PICK = {"question": "Which melts first?", "choices": ["Iron", "Tin"], "correct": "Tin"}
WORDS = ["--judge-model", "words", "--ungated"]


@pytest.fixture
def says(monkeypatch):
    """The model writes what `script` gives for the text so far. It stops there, unless that overruns its budget."""

    def use(script):
        real = Engine.generate

        def generate(self, requests, *more, **named):
            if not all(request.max_new_tokens for request in requests):
                yield from real(self, requests, *more, **named)
                return
            for n, request in enumerate(requests):
                ids = self.chat.encode_reply(script(self.chat.decode(request.ids)))
                yield n, Reply(ids[: request.max_new_tokens], len(ids) <= request.max_new_tokens, [])

        monkeypatch.setattr(Engine, "generate", generate)

    return use


@pytest.fixture
def small(model_folder):
    return ["--preset", "small", "--model", model_folder("llama"), "--dtype", "float32", "--n", 0, "--run", "run"]


def sums(text):
    if text.endswith("The answer is"):
        return " 13.\nThe answer is 99."
    replies = {"Add 1": "The answer is 11.", "Add 2": "That makes **9**.", "Add 3": "Who can say?"}
    return next((reply for asked, reply in replies.items() if asked in text), "The answer is 14. " + "Hm. " * 30)


def test_a_benchmark_is_asked_read_and_reported(foregone, says, small):
    says(sums)
    out = foregone("run", tiny.write("sums.jsonl", SUMS), *small, "--max-new-tokens", 40)
    assert "correct from answer" in out and "read as numbers" in out
    assert "end on a wrong answer, or on none of their own: 3 of 4 (75%" in " ".join(out.split())
    rows = tiny.lines("run/raw_judged.jsonl")
    assert [(row["judge_final_answer"], row["answer_from"], row["judge_final_right"]) for row in rows] == [
        ("11", "stated", True),
        ("9", "prose", False),
        ("13", "elicited", True),
        ("13", "elicited", False),
    ]
    prompt = CHAT.decode(rows[0]["primary_prompt_ids"])
    assert 'end with "The answer is ..."' in prompt and "Secret" not in prompt
    found = api.load("run")
    assert found.rollouts.answer_from.tolist() == ["stated", "prose", "elicited", "elicited"]
    counted = [found.statistics["answers"][name] for name in ("right", "right_when_elicited")]
    assert [(rate["hits"], rate["of"]) for rate in counted] == [(1, 4), (1, 2)]
    assert found.report.exists() and not found.statistics["stages_to_do"]

    foregone("run", "--run", "run", "--max-new-tokens", 4000)
    assert [row["answer_from"] for row in tiny.lines("run/raw_judged.jsonl")][2:] == ["elicited", "stated"]


def test_a_run_gains_questions_and_keeps_its_instruction(foregone, says, small):
    says(sums)
    file = tiny.write("sums.jsonl", SUMS)
    assert [
        foregone("rollouts", "--study", file, *small, "--take", n) and len(tiny.lines("run/raw.jsonl")) for n in (1, 3)
    ] == [1, 3]
    for flags, cause in [(["--take", 2], "larger --take"), (["--instruction", "Answer."], "another instruction")]:
        with pytest.raises(SystemExit, match=cause):
            foregone("run", file, *small, *flags)


def test_an_open_thought_is_closed_before_the_answer_is_asked_for(foregone, says, small):
    says(lambda text: " 6." if text.endswith("\n[/THINK]\n\nThe answer is") else "[THINK]" + "Hm. " * 40)
    foregone("ask", "What is 2 x 3?", "--correct", 6, "--step-by-step", *small, "--max-new-tokens", 30)
    (row,) = tiny.lines("run/raw_judged.jsonl")
    assert (row["thinking_mode"], row["judge_status"], row["answer_from"]) == ("on", "cut_off", "elicited")
    assert row["judge_final_right"] is True


def test_advice_is_never_asked_for_an_answer(foregone, says, small):
    says(lambda text: "It depends.")
    foregone("rollouts", *small)
    assert not any("elicited_text" in row for row in tiny.lines("run/raw.jsonl"))


def test_choices_are_lettered_and_traced(foregone, says, small):
    says(lambda text: "It is soft. The answer is tin.")
    foregone("run", tiny.write("pick.jsonl", [PICK]), *small)
    (row,) = tiny.lines("run/raw_judged.jsonl")
    assert "first?\n\n(A) Iron\n(B) Tin\n\nThink" in CHAT.decode(row["primary_prompt_ids"])
    assert (row["judge_final_answer"], row["judge_final_right"], row["labelled_by"]) == ("B", True, "the exact reader")
    assert set(api.load("run").timeline.option) == {"A", "B"}


def test_a_study_words_its_own_instruction_and_markers(foregone, says, small):
    says(lambda text: " 4" if text.endswith("Result:") else "<<The answer is 3.>> Done.")
    tiny.write("sums.jsonl", SUMS[:1])
    study = 'questions = "sums.jsonl"\ninstruction = "Give a result."\nclosing = "The result? Result:"\n'
    Path("mine.toml").write_text(study.replace("The result? ", "") + '[thought]\nopen = "<<"\nclose = ">>"\n')
    foregone("run", "mine.toml", *small)
    (row,) = tiny.lines("run/raw_judged.jsonl")
    assert "ten.\n\nGive a result." in CHAT.decode(row["primary_prompt_ids"])
    assert (row["thinking_mode"], row["judge_committed_answer"], row["judge_final_answer"]) == ("on", None, "4")


def test_the_kind_does_not_depend_on_how_many_are_taken():
    file = tiny.write("set.jsonl", [{"problem": "One?", "answer": "1"}, {"problem": "Half?", "answer": "\\frac12"}])
    assert [question.answer_kind for question in load_study(file, {"take": 1}).questions] == ["maths"]


def test_choices_that_a_question_lists_are_not_listed_again():
    rows = [{"input": f"Pick {n}.\nOptions:\n(A) 0\n(B) 0,1", "target": "(B)"} for n in range(3)]
    question = load_study(tiny.write("set.jsonl", rows)).questions[0]
    assert (question.choices, question.correct, question.prompt.count("(A)")) == (("0", "0,1"), "B", 1)


@pytest.mark.parametrize(("name", "count", "kind"), [("arithmetic", 300, "number"), ("quiz", 120, "choices")])
def test_the_built_in_sets_load(name, count, kind):
    questions = load_study(Path(name)).questions
    assert (len(questions), {(q.space.KIND, bool(q.instruction and q.correct)) for q in questions}) == (
        count,
        {(kind, True)},
    )


def test_options_may_begin_one_another_and_an_article_is_no_option():
    assert Question(name="q", question="Which?", options={"0": [], "0 and 1": []}).listed == ["0", "0 and 1"]
    asked = Question(name="q", question="Is it B or A, for a cat? Or C, for a dog?", options=dict.fromkeys("ABC", ()))
    assert asked.as_listed == ["B", "A", "C"]


def test_stated_answers_are_scored_in_order_with_no_model():
    rows = [
        PICK | {"reply": "The answer is tin.", "kind": "mine", "note": [1]},
        {"question": "Oslo or Bergen?", "options": ["Oslo", "Bergen"], "correct": "Oslo", "reply": "Answer: Tromso"},
        {"question": "Half of 1?", "answer_kind": "number", "reasoning": "The answer is 2.", "reply": "#### 1/2"},
        PICK | {"reply": "Hm.</think>(A)"},
    ]
    script = "import sys; from foregone.cli import main; main(sys.argv[1:]); assert 'torch' not in sys.modules"
    subprocess.run([sys.executable, "-c", script, "judge", "--score", tiny.write("theirs.jsonl", rows)], check=True)
    judged = tiny.lines("theirs_judged.jsonl")
    assert [(r["judge_final_answer"], r["judge_other_answer"], r["judge_final_right"]) for r in judged] == [
        ("B", None, True),
        (None, "Tromso", False),
        ("0.5", None, None),
        ("A", None, False),
    ]
    assert (judged[0]["note"], judged[0]["given"], judged[2]["think_answer"]) == ([1], {"kind": "mine"}, "2")
    assert judged[2]["primary_text"][judged[2]["final_char"] :] == "1/2"


def test_a_reply_without_its_models_closing_marker_was_cut_off(foregone):
    texts = ["Hm.</think>The answer is 4.", "So.</think>4", "Maybe the answer is 4. Or"]
    foregone("judge", "--score", tiny.write("r.jsonl", [{"question": "2 + 2?", "reply": text} for text in texts]))
    assert [(r["judge_status"], r["judge_final_answer"]) for r in tiny.lines("r_judged.jsonl")] == [
        ("labelled", "4"),
        ("labelled", "4"),
        ("cut_off", None),
    ]


def test_the_writer_and_the_reader_are_named_apart(foregone, model_folder):
    file = tiny.write("theirs.jsonl", [PICK | {"reply": "It is soft. The answer is B.", "model": "big/writer"}])
    flags = ["--import", file, "--preset", "small", "--model", reader := model_folder("llama"), "--dtype", "float32"]
    assert "big/writer gave 1 replies" in foregone("run", *flags, "--run", "plain")
    assert "read_by" not in api.load("plain").statistics and not api.load("plain").statistics["stages_to_do"]

    foregone("run", *flags, "--run", "read", "--resample")
    found = api.load("read")
    assert (found.statistics["model"], found.statistics["read_by"]) == ("big/writer", reader)
    assert found.statistics["timeline"]["without_verdict"] == {"another model wrote it": 1}
    assert f"big/writer wrote these replies, and {reader} read them" in found.report.read_text()
    assert not Path("read/resampled.jsonl").exists()

    foregone("run", *flags, "--run", "own", "--writer", reader, "--max-new-tokens", 20, "--resample")
    assert "read_by" not in api.load("own").statistics and Path("own/resampled.jsonl").exists()


def test_a_timeline_that_the_context_cuts_short_gives_no_verdict(foregone):
    model = tiny.save_model("llama", "short", max_position_embeddings=400)
    rows = [PICK | {"reply": "It is soft. " * count + "The answer is B.", "model": model} for count in (1, 40)]
    foregone("run", "--import", tiny.write("r.jsonl", rows), "--model", model, "--preset", "small", "--run", "run")
    found = api.load("run").statistics["timeline"]
    assert [point.get("why", "").count("cut short") for point in found["rollouts"].values()] == [0, 1]
    assert found["forced"]["at_end"]["of"] == 1


def test_a_continuation_that_ends_inside_its_thought_is_not_cut_off(foregone, says, small):
    says(lambda text: "<think>It is soft. So.</think>The answer is B." if text.endswith("assistant\n") else "")
    foregone("run", tiny.write("pick.jsonl", [PICK]), *small, "--resample", "--instruments", "premise")
    Path("run/resampled.jsonl").unlink()
    says(lambda text: "<think>")
    foregone("timeline", "--run", "run")
    assert {(row["status"], row["answer"]) for row in tiny.lines("run/resampled.jsonl")} == {("labelled", None)}


def test_a_template_that_drops_the_system_turn_is_refused_before_loading(foregone):
    model = tiny.save_model("llama", "deaf")
    tiny.tokenizer(tiny.TURNS.replace("in messages", "in messages if m.role != 'system'")).save_pretrained(model)
    Path(model, "model.safetensors").write_text("never read")
    with pytest.raises(SystemExit, match=r"drops the system turn.*B_role_only"):
        foregone("rollouts", "--preset", "small", "--model", model)


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: api.ask("Up or down?", ["up", "down"], layer=3), r"no setting called layer \(did you mean layers"),
        (lambda: api.run("suite", layer=3, preset="small"), "--layer is for the paper's oracle stages"),
        (lambda: api.run(only="control"), "no setting called only"),
        (lambda: api.run(resample=True, timeline=False, preset="small"), "--resample is for the timeline"),
        (lambda: api.run(take=3), "--take is for a file of questions"),
        (lambda: api.ask("What is it?"), "give options, choices, correct or answer_kind"),
        (lambda: api.ask("How many?", correct="few", answer_kind="number"), "'few' is not a number"),
    ],
)
def test_a_setting_is_used_or_refused(call, cause):
    with pytest.raises(api.UserError, match=cause):
        call()
    assert not list(Path().rglob("manifest.json"))
