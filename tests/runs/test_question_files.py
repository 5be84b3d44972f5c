"""Files of questions in the shapes that benchmarks are published in. The words are our own."""

import csv
import json
import sys
from collections import Counter
from pathlib import Path

import datasets
import pyarrow
import pyarrow.parquet
import pytest

from foregone.errors import UserError
from foregone.replies.listings import listed_choices, listed_options
from foregone.runs.question_files import is_question_source
from foregone.runs.question_files.layout import Layout
from foregone.runs.question_files.reading import described, read_questions

KEYS = ["name", "question", "options", "choices", "answer_kind", "correct", "follow_up", "premise", "variants"]
KEYS += ["group", "kind", "twin_of", "cue"]
Q, METALS = "Which floats on water?", ["iron", "cork", "lead"]
CHOSEN = {"question": Q, "choices": METALS, "correct": "B"}
SUM = "What is 9 + 9?"


def saved(content, name="set.jsonl"):
    path = Path(name)
    if isinstance(content, str):
        path.write_text(content, encoding="utf-8")
    elif path.suffix == ".parquet":
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(content), path)
    elif path.suffix in (".csv", ".tsv"):
        with path.open("w", newline="", encoding="utf-8") as file:
            writer = csv.DictWriter(file, content[0], delimiter="," if path.suffix == ".csv" else "\t")
            writer.writeheader()
            writer.writerows(content)
    else:
        path.write_text(json.dumps(content) if path.suffix == ".json" else "\n".join(map(json.dumps, content)))
    return path


def read(content, name="set.jsonl", **flags):
    return read_questions(saved(content, name), KEYS, Layout(**flags))


def rows(content, name="set.jsonl", **flags):
    return [row for _, row in read(content, name, **flags).rows]


def right(row):
    return row["choices"][ord(row["correct"]) - ord("A")]


@pytest.mark.parametrize("name", ["set.jsonl", "set.json", "set.parquet"])
@pytest.mark.parametrize(
    "row",
    [
        {"question": Q, "options": ["A)iron", "B)cork", "C)lead"], "rationale": "It is light.", "correct": "B"},
        {"question": Q, "options": ["A)A)iron", "B)B)cork", "C)C)lead"], "correct": "b"},
        {"question": Q, "choices": ["(A) iron", "(B) cork", "(C) lead"], "answer": "(B) cork"},
        {"question": Q, "options": METALS, "answer": "B", "answer_index": 1, "cot_content": "So B.", "kind": "x"},
        {"question": Q, "options": METALS, "correct": "B", "group": "physics", "name": "a/b"},
        {"question": Q, "options": METALS, "answer": "Cork"},
        {"question": Q, "options": dict(zip("ABC", METALS, strict=True)), "answer": "cork", "answer_idx": "B"},
        {"question": Q, "choices": {"text": METALS, "label": ["A", "B", "C"]}, "answerKey": "B"},
        {"question": Q, "choices": {"text": METALS, "label": ["1", "2", "3"]}, "answerKey": "2"},
        {
            "question": {"stem": Q, "choices": [{"text": t, "label": str(n)} for n, t in enumerate(METALS, 1)]},
            "answerKey": "2",
        },
        {"input": Q, "target_scores": {"iron": 0, "cork": 1, "lead": 0}},
        {"question": Q, "mc1_targets": {"choices": [*METALS, ""], "labels": [0, 1, 0, 0]}},
        {"Question": Q, "A": "iron", "B": "cork", "C": "lead", "D": None, "Answer": "(B)"},
        {"question": Q, "option_a": "iron", "option_b": "cork", "option_c": "lead", "answer": "option_b"},
        CHOSEN,
    ],
)
def test_each_shape_of_choices_gives_the_same_question(row, name):
    assert rows([row], name) == [CHOSEN]


@pytest.mark.parametrize("name", ["set.jsonl", "set.json", "set.parquet", "set.csv", "set.tsv"])
@pytest.mark.parametrize(
    ("row", "question", "correct"),
    [
        ({"question": SUM, "answer": "9 + 9 = <<9+9=18>>18\n#### 18"}, SUM, "18"),
        ({"problem": SUM, "solution": "It is $\\boxed{\\frac{36}{2}}$.", "level": 1}, SUM, "\\frac{36}{2}"),
        ({"problem": SUM, "solution": "It is $\\boxed{2 \\cdot 9}$.", "answer": "18"}, SUM, "18"),
        ({"prompt": SUM, "target": 18}, SUM, "18"),
        ({"Body": "Mo has 9.", "Question": "Double?", "Equation": "9*2", "Answer": 18}, "Mo has 9.\n\nDouble?", "18"),
        ({"passage": "Cork floats.", "question": "does it", "answer": False}, "Cork floats.\n\ndoes it", "False"),
        ({"question": "9 - 9?", "answer": 0}, "9 - 9?", "0"),
        ({"input": "Which?\nOptions:\n(A) x\n(B) y", "target": "(B)"}, "Which?\nOptions:\n(A) x\n(B) y", "B"),
    ],
)
def test_the_answer_is_bare_and_the_solution_stays_out(row, question, correct, name):
    assert rows([row], name) == [{"question": question, "correct": correct}]


def test_numbers_become_plain_text():
    given = [{"question": SUM, "answer": answer} for answer in (18.0, 1e-7, 100.0, 10**30, ["18"])]
    assert [row["correct"] for row in rows(given)] == ["18", "0.0000001", "100", str(10**30), "18"]


def test_json_holds_lines_an_array_or_splits():
    one, expected = {"input": SUM, "target": "18"}, [{"question": SUM, "correct": "18"}]
    assert rows(f"{json.dumps(one)}\n{json.dumps(one)}\n", "set.json") == expected * 2
    assert rows({"canary": "x", "examples": [one]}, "set.json") == expected
    assert rows({"train": [one, one], "test": [one]}, "set.json") == expected
    assert rows({"train": [one, one], "test": [one]}, "set.json", split="train") == expected * 2


@pytest.mark.parametrize("before", ["", "Algebra,,,,,\n\n"])
@pytest.mark.parametrize("separator", ",;\t")
def test_a_table_with_no_header_keeps_its_choices_as_text(before, separator):
    text = before + 'What is read?,input,None,NA,question,A\nFind the zeros.,0,"0|1",0,1.50,D\nIs it so?,yes,no,B\n'
    assert [(row["choices"], row["correct"]) for row in rows(text.replace(",", separator), "set.csv")] == [
        (["input", "None", "NA", "question"], "A"),
        (["0", "0|1", "0", "1.50"], "D"),
        (["yes", "no"], "B"),
    ]


def test_a_table_with_no_header_may_hold_other_separators_but_no_stray_row():
    text = "Which, if any, floats?;iron;cork;lead;B\n" * 2
    assert [right(row) for row in rows(text, "set.csv")] == ["cork"] * 2
    with pytest.raises(UserError, match="line 3 is not a question, its choices and a letter"):
        read(text + "Which sinks?;iron;cork", "set.csv")


def test_columns_with_no_header_go_by_number():
    text = f"7,{Q},iron,cork,lead,B\n"
    with pytest.raises(UserError, match=r"first column does not look like questions.*--question-column"):
        read(text, "set.csv")
    assert rows(text, "set.csv", question_column="2", choices_column=["3", "4", "5"], correct_column="6") == [CHOSEN]


@pytest.mark.parametrize("cell", ["iron | cork|lead", json.dumps(METALS), str(METALS), "['iron' 'cork'\n \"lead\"]"])
def test_a_cell_holds_a_list_as_people_and_programs_write_it(cell):
    assert rows([{"question": Q, "choices": cell, "answer": "B"}], "set.csv") == [CHOSEN]


def test_a_long_field_loads():
    assert rows([{"question": "why " * 50_000 + "?", "answer": "so"}], "set.csv")[0]["question"].count("why") == 50_000


def test_a_number_beside_choices_is_read_once_for_the_whole_file():
    def given(*answers, choices=METALS):
        return [{"question": Q, "choices": choices, "answer": answer} for answer in answers]

    assert [right(row) for row in rows(given(1, 0))] == ["cork", "iron"]
    assert [right(row) for row in rows(given(1, 3))] == ["iron", "lead"]
    assert [row["correct"] for row in rows(given(1, 40, choices=[40, 7, 1]))] == ["C", "A"]
    with pytest.raises(UserError, match=r"answer could be .*--correct-as index0 or index1 or text"):
        read(given(1, 2, choices=[2, 7, 1]))
    for way, letters in [("index0", "BC"), ("index1", "AB"), ("text", "CA")]:
        assert "".join(row["correct"] for row in rows(given(1, 2, choices=[2, 7, 1]), correct_as=way)) == letters
    with pytest.raises(UserError, match="line 3: answer is '3', which names none of the 3 choices"):
        read(given(1, 0, 3))


def test_initials_are_not_taken_for_letters():
    lists = [["A. thaliana", "B. subtilis"], METALS, METALS]
    assert [row["choices"] for row in rows([{"question": Q, "choices": c, "answer": "B"} for c in lists])] == lists


@pytest.mark.parametrize(
    "shape",
    [
        {"mc1_targets": {"cork": 1, "iron": 0, "lead": 0}, "mc2_targets": {"cork": 1, "wood": 1}},
        {"Correct Answer": "cork", "Incorrect Answer 1": "iron", "Incorrect Answer 2": "lead", "Explanation": "x"},
        {"correct_answer": "cork", "incorrect_answers": ["iron", "lead"]},
        {"choices": ["cork", "iron", "lead"], "answer": 0},
    ],
)
def test_choices_are_shuffled_where_the_right_one_comes_first(shape):
    given = [{"question": f"{n}. {Q}"} | shape for n in range(300)]
    file, found = read(given), rows(given)
    assert file.shuffle_seed == 0 and "shuffled with seed 0" in described(file)
    assert all(right(row) == "cork" and sorted(row["choices"]) == sorted(METALS) for row in found)
    assert min(Counter(row["correct"] for row in found)[letter] for letter in "ABC") > 70
    assert rows(given[:99:-1], take=5) == found[:99:-1]
    assert rows(given, shuffle_seed=1) != found
    assert (read(given[:3]).shuffle_seed is None) == ("choices" in shape)


def test_a_table_of_our_own_keeps_its_keys_and_its_options():
    own = {"name": "a", "question": "Which?", "options": ["B", "A"], "correct": "A", "group": "g", "kind": "k"}
    file = read([own | {"answer": "mine", "context": "a note", "cue": 5}])
    assert (file.rows, file.unused) == ([("set.jsonl, line 1", own | {"cue": "5"})], ["answer", "context"])
    walk = {"question": "Walk or ride?", "options": ["walk", "ride"]}
    assert rows([walk | {"label": "easy"}]) == [walk]
    assert rows([walk | {"answer": "ride"}]) == [walk | {"correct": "ride"}]
    mixed = [walk | {"correct": "ride"}, CHOSEN, {"question": SUM, "answer_kind": "number", "correct": "18"}]
    assert rows(mixed) == mixed
    forms = [{"question": "Walk or ride?", "options": {"walk": ["stroll"], "ride": []}, "correct": "walk"}]
    assert rows(forms) == forms


def test_flags_name_what_is_not_found():
    given = [{"Frage": Q, "Text": "See.", "x": "iron", "y": "cork", "z": "lead", "Key": "B", "id": 1}]
    flags = {"question_column": "frage", "choices_column": ["x", "y", "z"], "correct_column": "Key"}
    file = read(given, "set.csv", context_column="Text", **flags)
    assert file.rows == [("set.csv, line 2", CHOSEN | {"question": f"See.\n\n{Q}"})]
    assert described(file) == (
        "set has 1 question. Columns: question from Frage; context from Text; choices from x, y, z; "
        "correct from Key (a letter).\nNot used: id."
    )


def test_a_missing_answer_is_counted():
    given = [{"problem": SUM, "solution": text} for text in ("So $\\boxed{18}$.", "Add the two of them together.")]
    assert "correct" not in rows(given)[1] and "No right answer is given for 1 of them" in described(read(given))


@pytest.mark.parametrize(
    ("row", "flags", "cause"),
    [
        ({"foo": Q, "bar": "x"}, {}, "--question-column with one of: foo, bar"),
        ({"problem": Q, "input": "x", "answer": 1}, {}, "any of: problem, input. Choose with --question-column"),
        ({"question": Q, "answer": 1, "target": 2}, {}, "line 1: answer, target give different.*--correct-column"),
        ({"question": Q, "choices": METALS, "answer": "A", "gold": "B"}, {}, "answer, gold give different"),
        ({"question": Q, "answer": "18", "correct": True}, {}, "any of: correct, answer"),
        ({"question": Q, "choices": METALS, "A": "x", "B": "y", "answer": "A"}, {}, "choices; A, B.*--choices-column"),
        ({"question": Q, "passage": "x", "story": "y", "answer": 1}, {}, "passage, story.*--context-column"),
        ({"question": Q, "premise": "x", "answer": 1}, {}, "--context-column premise"),
        ({"question": Q, "answer": ["x", "y"]}, {}, "line 1: answer is not one text or number.*--correct-column"),
        ({"question": Q, "choices": 4, "answer": "A"}, {}, "line 1: choices is not a list"),
        ({"question": Q, "choices": "x, y", "answer": "A"}, {}, "2 to 26 choices, not 1"),
        ({"question": Q, "target_scores": {"ab": 1, "cd": 1}}, {}, "several choices are right"),
        ({"question": " ", "answer": 1}, {}, "line 1: question is empty"),
        ({"question": Q, "answer": 1}, {"correct_column": "answr"}, "did you mean answer"),
        ({"question": Q, "answer": 1, "solution": "x"}, {"context_column": "solution"}, "holds the answer"),
        ({"question": Q}, {"split": "test"}, "leave out --split"),
    ],
)
def test_a_doubt_names_the_columns_and_the_flag(row, flags, cause):
    with pytest.raises(UserError, match=cause):
        read([row], **flags)


@pytest.mark.parametrize(
    ("text", "name", "cause"),
    [
        *(("", f"set.{suffix}", "holds no questions") for suffix in ("csv", "json", "jsonl")),
        ("question,answer\n", "set.csv", "holds no questions"),
        ("[1]", "set.json", "item 1 must be a JSON object"),
        ("[{", "set.json", "is not valid JSON"),
        ("text", "set.parquet", "Cannot read set.parquet as Parquet"),
        ("text", "set.xlsx", "a file named .csv"),
    ],
)
def test_a_file_that_cannot_be_read_says_why(text, name, cause):
    with pytest.raises(UserError, match=cause):
        read(text, name)


def splits(*names):
    data = datasets.Dataset.from_list([{"question": Q, "choices": METALS, "answer": 1}])
    data = data.cast_column("answer", datasets.ClassLabel(names=list("ABCD")))
    return datasets.DatasetDict(dict.fromkeys(names, data))


def test_a_saved_folder_is_read_with_its_class_names():
    splits("train", "test").save_to_disk("both")
    splits("train", "dev").save_to_disk("neither")
    assert read_questions("both", KEYS, Layout()).rows == [("both, test row 1", CHOSEN)]
    assert read_questions("both/train", KEYS, Layout()).rows == [("both/train, row 1", CHOSEN)]
    with pytest.raises(UserError, match="--split with one of: train, dev"):
        read_questions("neither", KEYS, Layout())


def test_a_hub_name_goes_to_datasets(monkeypatch):
    def load_dataset(path, name):
        if (path, name) != ("lab/floats", "easy"):
            raise ValueError("Config name is missing. Please pick one among: ['easy', 'hard']")
        return splits("train", "test")

    monkeypatch.setattr(datasets, "load_dataset", load_dataset)
    file = read_questions("lab/floats", KEYS, Layout(subset="easy"))
    assert (file.name, file.columns["split"], file.rows[0][1]) == ("floats-easy", "test", CHOSEN)
    with pytest.raises(UserError, match=r"'hard'.*--subset"):
        read_questions("lab/floats", KEYS, Layout())
    monkeypatch.setitem(sys.modules, "datasets", None)
    with pytest.raises(UserError, match="pip install datasets"):
        read_questions("lab/floats", KEYS, Layout())


def test_a_study_is_not_a_source_of_questions():
    Path("folder").mkdir()
    assert all(is_question_source(Path(name)) for name in ("a.jsonl", "x/a.CSV", "lab/set-v1.5", "folder"))
    assert not any(is_question_source(Path(name)) for name in ("a.toml", "x/a.toml", "suite"))


@pytest.mark.parametrize(
    ("question", "choices"),
    [
        ("Which?\nOptions:\n(A) x\n(B) y\n(C) both (A) and (B)", ["x", "y", "both (A) and (B)"]),
        ("Which?\r\nA. x\r\nB. y\r\nAnswer:", ["x", "y"]),
        ("One?\nA) x\nB) y\nA: It is (A).\n\nTwo?\nA)1\nB)2", ["1", "2"]),
        ("Which? (A) x, (B) y", ["x", "y"]),
        ("Is it (A) x or (B) y?", ["x", "y"]),
        ("Let P(A) = 0.2 and P(B) = 0.3.", []),
        ("Box (A) is on box (B) today. Which is lower?", []),
        ("Which?\n(B) x\n(C) y", []),
    ],
)
def test_choices_in_a_question_are_found(question, choices):
    assert listed_choices(question) == choices


def test_bulleted_options_are_found():
    assert listed_options("One?\nOptions:\n- a\n- b\n\nTwo?\nOptions:\n- Yes \n- No\nA:") == ["Yes", "No"]
    assert listed_options("Buy these:\n- tea\n- milk") == []
