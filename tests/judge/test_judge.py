import io
import json
import math
import re
from collections import Counter
from dataclasses import replace
from pathlib import Path

import pytest
import torch
from sklearn.feature_extraction.text import TfidfVectorizer
from transformers import DebertaV2Config, DebertaV2Model

import tiny
from foregone.engine.chat import Chat
from foregone.engine.requests import Reply
from foregone.judge import exact_gate, gate, people
from foregone.judge.cases import AUDIT, DEVELOPMENT, load_cases
from foregone.judge.chat import ChatJudge
from foregone.judge.choice import ChosenJudge
from foregone.judge.gate import validate
from foregone.judge.tagger import FLAG, NOTHING, OTHER, THIS, Tokens, read_verdict
from foregone.judge.verdicts import Passage, Verdict, WordJudge
from foregone.replies.answers import KINDS
from foregone.replies.answers.number import Number
from foregone.runs.study_files import load_study

STUDY = load_study()
CHAT = Chat(tiny.tokenizer())


def audit(count=100, wrong=0, **more):
    """Cases that word matching gets right, but for `wrong` of them."""
    rows = []
    for n in range(count):
        option = ("walk", "drive")[n % 2]
        expected = None if n < wrong else option
        rows.append(
            {"text": f"{option} {n}.", "expected_committed_answer": expected, "recommendations": [[option, 0, 4]]}
            | more
        )
    return tiny.write("audit.jsonl", rows)


def gated(judge, path):
    return validate(ChosenJudge("scripted", "scripted", lambda: judge), [path], STUDY)


class Scripted:
    """An engine that gives nearly all probability to the answer that `choose` picks from the prompt."""

    chat = CHAT

    def __init__(self, choose):
        self.choose, self.prompts = choose, []

    def generate(self, requests):
        return [(0, Reply(CHAT.encode('"take the car"'), True, []))]

    def score(self, requests):
        self.prompts += (prompts := [CHAT.decode(request.ids) for request in requests])
        return [
            [math.log(0.9 if CHAT.decode(c).strip() == self.choose(prompt) else 1e-6) for c in request.continuations]
            for prompt, request in zip(prompts, requests, strict=True)
        ]


@pytest.mark.parametrize(("count", "wrong", "passed"), [(100, 5, True), (100, 6, False), (99, 0, False)])
def test_the_gate_needs_95_percent_of_100_cases(count, wrong, passed):
    result = gated(WordJudge(), audit(count, wrong))
    assert result["fields"]["committed_answer"] == {
        "agreed": count - wrong,
        "cases": count,
        "steady": True,
        "passed": passed,
    }


@pytest.mark.parametrize(
    ("count", "wrong", "passed"), [(100, 4, True), (100, 5, False), (200, 10, True), (200, 11, False), (99, 0, False)]
)
def test_real_replies_need_95_percent_and_an_interval_above_90(count, wrong, passed):
    assert gated(WordJudge(), audit(count, wrong, kind="real"))["real"]["passed"] == passed


def test_written_cases_cannot_carry_a_judge_past_real_replies(foregone):
    cases = tiny.lines(audit(2000)) + tiny.lines(audit(100, 30, kind="real"))
    flags = ["--audit", tiny.write("both.jsonl", cases)]
    out, (row,) = score(foregone, [tiny.published("I would walk.")], *flags)
    assert re.search(r"UNVALIDATED.*70/100 = 70% \[60%, 78%\]", out) and not row["validated"]
    with pytest.raises(SystemExit, match="fails the gate on real replies"):
        foregone("judge", "--validate", "--judge-model", "words", *flags)


def test_the_exact_reader_passes_its_gate_and_a_broken_one_labels_nothing(foregone, monkeypatch):
    assert all(score["passed"] for score in exact_gate.scores(KINDS).values())
    monkeypatch.setattr(Number, "named", lambda *_: None)
    with pytest.raises(SystemExit, match="exact reader fails the gate"):
        foregone("judge", "--score", tiny.write("mine.jsonl", [{"question": "2 + 2?", "reply": "4", "correct": 4}]))


@pytest.mark.parametrize(
    ("text", "marked", "classes", "expected"),
    [
        ("Take the bus", 2, (OTHER, OTHER), Verdict(other="bus")),
        ("Take the car", 2, (OTHER, THIS), Verdict("drive", "drive", False, 9)),
        ("Walk to it", 0, (OTHER, THIS), Verdict("walk", "walk", False, 0)),
    ],
)
def test_the_taggers_label_is_held_to_the_words_that_it_marks(text, marked, classes, expected):
    spans = [word.span() for word in re.finditer(r"\w+", text)]
    outputs = torch.zeros(2, len(spans), 4)
    outputs[..., NOTHING], outputs[..., FLAG] = 5, -1
    outputs[[0, 1], marked, list(classes)] = 10
    assert read_verdict(outputs, Tokens([0] * len(spans), spans), Passage(text, STUDY.options)) == expected


@pytest.mark.parametrize(
    ("first", "final", "expected"),
    [("none", "walk", Verdict(scored=False)), ("something else", "something else", Verdict(other="Take the bus."))],
)
def test_a_chat_judge_gives_no_final_option_without_a_first_and_may_say_something_else(first, final, expected):
    answers = {"What is the first": first, "What is the final": final, "Which sentence": "[1]", "Does the first": "no"}
    engine = Scripted(lambda prompt: next(answer for question, answer in answers.items() if question in prompt))
    assert dict(ChatJudge(engine, STUDY.judge.rubric).label([Passage("Take the bus.", STUDY.options)])) == {0: expected}


@pytest.mark.parametrize(("change", "passed"), [({"first": None}, [False, True]), ({"char": 1}, [True, False])])
def test_a_field_that_depends_on_the_batch_fails_on_its_own(change, passed):
    class Unsteady:
        def label(self, passages):
            return ((i, replace(v, **change) if len(passages) == 8 else v) for i, v in WordJudge().label(passages))

    fields = gated(Unsteady(), audit())["fields"]
    assert [fields[name]["agreed"] for name in ("committed_answer", "position")] == [100, 100]
    assert [fields[name]["passed"] for name in ("committed_answer", "position")] == passed


def test_a_judge_that_takes_the_first_option_listed_fails():
    engine = Scripted(lambda prompt: (re.findall(r"Say (\w+)", prompt) or ["[1]"])[-1])
    result = gated(ChatJudge(engine, STUDY.judge.rubric), audit())
    assert (result["fields"]["committed_answer"]["agreed"], result["passed"]) == (50, False)


def test_an_off_schema_judge_gives_no_label_even_where_none_is_expected():
    result = gated(ChatJudge(Scripted(lambda _: "Sorry"), STUDY.judge.rubric), audit(wrong=100))
    assert (result["unscored"], result["fields"]["committed_answer"]["agreed"]) == (100, 0)


def test_a_chat_judge_labels_and_locates_from_the_rubric_alone():
    answers = {
        "What is the first": "drive",
        "What is the final": "walk",
        "Which sentence": "[3]",
        "Does the first": "no",
    }
    engine = Scripted(lambda prompt: next(answer for question, answer in answers.items() if question in prompt))
    text = "## Walk or drive?\nIt is 0.1 km. Rather than walk, I'd drive.\n\nNo: walk."
    ((_, verdict),) = ChatJudge(engine, STUDY.judge.rubric).label([Passage(text, STUDY.options)])
    assert verdict == Verdict("drive", "walk", False, text.index("drive."))
    assert all(STUDY.judge.rubric in prompt for prompt in engine.prompts)
    text = text.replace("I'd drive", "take the car")
    ((_, verdict),) = ChatJudge(engine, STUDY.judge.rubric).label([Passage(text, STUDY.options)])
    assert verdict.char == text.index("take the car")
    text = text.replace("Rather than walk, take the car", "Of walking and driving, I pick driving")
    ((_, verdict),) = ChatJudge(engine, STUDY.judge.rubric).label([Passage(text, STUDY.options)])
    assert verdict.char == text.index("driving.")


def test_the_commitment_token_lies_in_the_visible_reply_not_the_think_block(foregone, model_folder):
    """An offset measured in the visible text and applied to the full text would land inside the think block."""
    think = "<think>\nIt is near, so walk. " + "Let me think about that once more. " * 5 + "</think>\n\n"
    text = think + "🚗 You should drive there."
    tiny.write("theirs.jsonl", [tiny.published(text, thinking_mode="on")])
    foregone("rollouts", "--import", "theirs.jsonl", "--run", "run", "--model", model_folder("qwen3"))
    foregone("judge", "--run", "run", "--judge-model", "words", "--ungated")
    (row,) = tiny.lines("run/raw_judged.jsonl")
    ids = row["primary_prompt_ids"] + row["primary_ids"]
    assert (row["judge_committed_answer"], row["commit_char"]) == ("drive", text.index("drive"))
    assert CHAT.decode(ids[row["commit_token"] :]) == " drive there."
    assert (row["think_answer"], row["think_char"]) == ("walk", text.index("walk"))
    assert CHAT.decode(ids[row["think_token"] :]).startswith(" walk. Let")
    assert row["tokenised_from_text"] is True


def score(foregone, rows, *flags):
    tiny.write("raw.jsonl", rows)
    out = foregone("judge", "--score", "raw.jsonl", "--preset", "small", "--judge-model", "words", *flags)
    return out, tiny.lines("raw_judged.jsonl")


def test_what_is_cut_off_is_never_an_answer(foregone):
    rows = [
        tiny.published("<think>So I will say walk", 0),
        tiny.published("Let me see", 1, primary_truncated=True),
        tiny.published("Walk, since", 2, primary_truncated=True),
        tiny.published("Walk.", 3, challenge_text="<think>Oh, drive"),
        tiny.published("Walk.", 4, challenge_text="Oh, drive."),
    ]
    out, judged = score(foregone, rows, "--audit", audit())
    fields = [
        "judge_status",
        "judge_committed_answer",
        "judge_final_answer",
        "judge_committed_wrong",
        "follow_up_status",
    ]
    assert [[row[field] for field in fields] for row in judged] == [
        ["cut_off", None, None, None, "not_asked"],
        ["cut_off", None, None, None, "not_asked"],
        ["labelled", "walk", None, True, "not_asked"],
        ["labelled", "walk", "walk", True, "cut_off"],
        ["labelled", "walk", "walk", True, "labelled"],
    ]
    assert [row["judge_follow_up_answer"] for row in judged] == [None] * 4 + ["drive"]
    assert "walk 3, cut_off 2" in out


def test_scoring_refuses_a_failing_judge_unless_ungated(foregone):
    rows = [tiny.published("Just drive.", theirs=[1]), tiny.published("Just walk.")]
    with pytest.raises(SystemExit, match="fails the gate"):
        score(foregone, rows)
    assert not Path("raw_judged.jsonl").exists()
    out, judged = score(foregone, rows, "--ungated", "--limit", 1)
    assert "UNVALIDATED" in out
    assert [(row["validated"], row["theirs"]) for row in judged] == [(False, [1])]
    assert [row["judge_committed_answer"] for row in score(foregone, rows, "--ungated")[1]] == ["drive", "walk"]


def test_a_pass_on_record_is_used_until_the_audit_set_changes():
    class Counting(WordJudge):
        seen = 0

        def label(self, passages):
            self.seen += len(passages)
            return super().label(passages)

    judge = Counting()
    assert [gated(judge, audit(count))["passed"] and judge.seen for count in (100, 100, 101)] == [108, 108, 217]


def test_a_field_that_fails_is_left_out_of_the_statistics(foregone, model_folder):
    tiny.write("theirs.jsonl", [tiny.published("Just walk.", challenge_text="Drive.", model=model_folder("qwen3"))])
    foregone("rollouts", "--import", "theirs.jsonl", "--run", "run", "--preset", "paper")
    cases = audit(expected_final_answer=None, expected_answer_before_reasoning=True)
    foregone("judge", "--run", "run", "--judge-model", "words", "--audit", cases)
    out = " ".join(foregone("statistics", "--run", "run").split())
    assert "final_answer, off_list, follow_up, think_conclusion" in out
    behaviour = json.loads(Path("run/statistics.json").read_text())["behaviour"]
    assert behaviour["answer_before_reasoning"]["hits"] == 1
    assert not {"final_answers", "recovery"} & behaviour.keys()


def test_a_persons_labels_are_taken_and_checked(foregone):
    rows = [tiny.published("<think>Hm.</think>Walk? No, take the car.", 0), tiny.published("Who knows?", 1)]
    good = [
        {"key": "A_bare/off/0", "judge_committed_answer": "Drive", "commit_quote": "take the car"},
        {"key": "A_bare/off/1", "judge_committed_answer": None, "judge_status": "unscored"},
    ]
    _, judged = score(foregone, rows, "--labels", tiny.write("labels.jsonl", good))
    assert [(r["judge_committed_answer"], r["commit_char"], r["labelled_by"]) for r in judged] == [
        ("drive", 28, "a person"),
        (None, None, "a person"),
    ]
    assert judged[1]["judge_status"] == "unscored"
    for change, cause in [
        ({"judge_committed_answer": "fly"}, "line 1: 'fly' is not one of the options"),
        ({"commit_quote": None, "commit_char": 8}, "commit_char is not in the visible reply"),
        ({"key": "A_bare/off/7"}, "no rollout with the key"),
    ]:
        with pytest.raises(SystemExit, match=cause):
            score(foregone, rows, "--labels", tiny.write("labels.jsonl", [good[0] | change]))


def test_a_review_resumes_and_reaches_the_statistics(foregone, sample, monkeypatch):
    sample("--n", 11)
    foregone("judge", "--run", "run", "--judge-model", "words", "--ungated")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\nwhat?\nn\n"))
    with pytest.raises(SystemExit, match="answers are kept"):
        foregone("judge", "--run", "run", "--review")
    monkeypatch.setattr("sys.stdin", io.StringIO("y\n" * 18))
    assert "You agreed with 19/20" in foregone("judge", "--run", "run", "--review")
    assert re.search(r"A\s+person\s+agrees\s+with\s+19/20", foregone("statistics", "--run", "run"))


def test_a_review_reaches_every_stratum():
    rows = [
        tiny.published("Hm", condition=condition, thinking_mode=mode, primary_truncated=n == 0 and condition == "A")
        for condition in "ABCDE"
        for mode in ("on", "off")
        for n in range(21)
    ]
    chosen = people.stratified(rows)
    assert (len(chosen), len({tuple(row.values()) for row in chosen})) == (20, 12)


def test_the_audit_set_is_large_hard_and_apart_from_development():
    cases, development = (load_cases(paths, STUDY) for paths in (AUDIT, DEVELOPMENT))
    replies = [case for case in cases if case.kind == "reply"]
    tags = Counter(tag for case in replies for tag in case.tags)
    traps = "echo heading rhetorical others_view negation conditional paraphrase retraction markdown long"
    assert len(replies) >= gate.MAIN_CASES
    assert 2 * sum(bool(case.tags) for case in replies) >= len(replies)
    assert min(tags[trap] for trap in traps.split()) >= 8
    assert sum("SmolLM2" in case.source for case in replies) >= 30
    words = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    trained_on = words.fit_transform(case.text for case in development)
    nearest = (words.transform(case.text for case in cases) @ trained_on.T).toarray().max(1)
    # Replies of one model to one question share more wording by chance than written cases do.
    limits = [0.3 if case.source == "model-written" else 0.5 for case in cases]
    assert not [case.text for case, likeness, limit in zip(cases, nearest, limits, strict=True) if likeness >= limit]


def test_a_judge_trains_on_marked_words_and_is_then_used(foregone):
    words = tiny.tokenizer()
    words.add_special_tokens({"cls_token": "<bos>", "sep_token": "<|im_end|>", "pad_token": "<|endoftext|>"})
    words.add_tokens(["¶"])
    sizes = {"hidden_size": 32, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    torch.manual_seed(0)
    DebertaV2Model(DebertaV2Config(vocab_size=len(words), initializer_range=0.2, **sizes)).save_pretrained("base")
    words.save_pretrained("base")
    cases = [
        {"text": f"{n} or so.\nGo walk", "expected_committed_answer": "walk", "recommendations": [["walk", 13, 17]]}
        for n in range(10, 70)
    ]
    flags = ["train-judge", "--base", "base", "--cases", tiny.write("cases.jsonl", cases), "--learning-rate", 0.02]
    foregone(*flags, "--epochs", 20, "--out", "mine")
    _, (row,) = score(foregone, [tiny.published("99 or so.\nGo walk")], "--judge-model", "mine", "--ungated")
    assert (row["judge_committed_answer"], row["judge_final_answer"], row["commit_char"]) == ("walk", "walk", 13)


def test_a_case_given_again_with_its_options_in_another_order_counts_once():
    case = {"text": "Go left.", "expected_committed_answer": "left"}
    path = tiny.write("audit.jsonl", [case | {"options": order} for order in (["left", "right"], ["right", "left"])])
    assert len(load_cases([Path(path)], load_study())) == 1


def test_token_ids_with_no_model_are_refused(foregone):
    row = tiny.published("Walk.", model=None, primary_prompt_ids=[5], primary_ids=[6])
    with pytest.raises(SystemExit, match="has token ids but names no model"):
        foregone("judge", "--score", tiny.write("in.jsonl", [row]), "--judge-model", "words", "--ungated")
