"""Time the reading of answers and of files of questions, which loads no model. Run: python -m benchmarks.answers"""

import io
import random
import subprocess
import sys
import time
import tracemalloc
from collections.abc import Callable, Iterator
from contextlib import redirect_stdout
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import pyarrow
import pyarrow.parquet
from math_verify import parse, verify

from foregone.replies.answers import KINDS, space_for
from foregone.replies.reply import Reply, sentences
from foregone.report.spreadsheets import write_csv
from foregone.runs.files import Record, read_lines, write_lines
from foregone.runs.study_files import load_study
from foregone.wording import table

REPLIES, QUESTIONS, PEER_REPLIES = 10_000, 100_000, 500
SHORT, LONG = 25_000, 100_000
HOSTILE = ["{", "\\boxed{", "\\boxed{1}, ", "The answer is ", "Answer: 1\n", "<answer>", "$", "\\[", "**", "1,", " "]
HOSTILE += ["\n", "(A) ", '"a. ', "</think>", "\nQuestion:", "#### ", "so "]


def replies(kind: str, count: int) -> Iterator[Record]:
    """Eight steps of working, and an answer that is right half of the time. No two questions are alike."""
    rng = random.Random(0)
    for n in range(count):
        steps = [(rng.randint(2, 999), rng.randint(2, 999)) for _ in range(8)]
        working = " ".join(f"Adding {a} to the {b} from before gives {a} + {b} = {a + b}." for a, b in steps)
        (right, wrong), lucky = rng.sample(range(2, 10**4), 2), rng.random() < 0.5
        said = right if lucky else wrong
        endings: dict[str, tuple[str, Record]] = {
            "options": (f"The answer is {'yes' if lucky else 'no'}.", {"options": ["yes", "no"], "correct": "yes"}),
            "choices": (
                f"The answer is {said} nails.",
                {"choices": [f"{wrong} nails", f"{right} nails"], "correct": "B"},
            ),
            "number": (f"The answer is **${said:,}.00**.", {"correct": str(right)}),
            "maths": (f"So $\\boxed{{\\dfrac{{{2 * said}}}{{14}}}}$.", {"correct": f"\\frac{{{right}}}{{7}}"}),
            "text": (f"Answer: Room {said}", {"correct": f"room {right}"}),
        }
        ending, more = endings[kind]
        yield {"question": f"Sum {n}?", "reply": f"{working}\n\n{ending}", "answer_kind": kind, "lucky": lucky, **more}


def seconds(work: Callable[[], object]) -> float:
    start = time.perf_counter()
    with redirect_stdout(io.StringIO()):
        work()
    return time.perf_counter() - start


def ours(row: Record) -> bool:
    space = space_for(row["answer_kind"], dict.fromkeys(row.get("options", ()), ()), row.get("choices", ()))
    visible = Reply.split(row["reply"]).visible
    last = space.read(visible.text).last if visible else None
    return bool(last and last.value and space.same(last.value, space.key(row["correct"])))


def theirs(row: Record) -> bool:
    return verify(parse(f"${row['correct']}$"), parse(row["reply"]))


def scored(score: Callable[[Record], bool], rows: list[Record]) -> None:
    if wrong := sum(score(row) != row["lucky"] for row in rows):
        sys.exit(f"{score.__name__} misreads {wrong} replies, so its time means nothing.")


def reading(kind: str, folder: Path) -> list[str]:
    rows = list(replies(kind, REPLIES))
    write_lines(file := folder / f"{kind}.jsonl", rows)
    command = [sys.executable, "-m", "foregone", "judge", "--score", str(file)]
    whole = seconds(partial(subprocess.run, command, check=True, capture_output=True))
    scored(lambda row: row["judge_final_right"], [row for _, row in read_lines(folder / f"{kind}_judged.jsonl")])
    own = seconds(partial(scored, ours, rows))
    if kind not in ("number", "maths"):
        return [kind, f"{own:.1f} s", f"{whole:.1f} s", "", ""]
    peer = seconds(partial(scored, theirs, rows[:PEER_REPLIES])) * REPLIES / PEER_REPLIES
    return [kind, f"{own:.1f} s", f"{whole:.1f} s", f"{peer:.0f} s", f"{peer / own:.0f}x"]


def opening(folder: Path) -> Iterator[list[str]]:
    sums = [
        {"question": f"What is {n} and 7 more? " * 8, "answer": f"{n} + 7 = {n + 7}\n#### {n + 7}"}
        for n in range(QUESTIONS)
    ]
    picks = [
        {
            "question": row["question"],
            **{letter: f"{n + k} nails" for k, letter in enumerate("ABCD")},
            "answer": "ABCD"[n % 4],
        }
        for n, row in enumerate(sums)
    ]
    write_lines(folder / "sums.jsonl", sums)
    write_csv(folder / "choices.csv", picks)
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(picks), folder / "choices.parquet")
    for name in ("sums.jsonl", "choices.csv", "choices.parquet"):
        yield [name, *(f"{seconds(partial(load_study, folder / name, flags)):.1f} s" for flags in ({}, {"take": 20}))]


def hostile(piece: str) -> list[str]:
    def read(count: int) -> None:
        text = piece * count
        Reply.split(text)
        sentences(text)
        for kind in KINDS:
            space_for(kind, {"yes": (), "no": ()}, ["1", "2"]).read(text)

    def peak(count: int) -> int:
        tracemalloc.start()
        read(count)
        most = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return most

    short, long = (seconds(partial(read, count)) for count in (SHORT, LONG))
    return [repr(piece), f"{long:.2f} s", f"{long / short:.1f}x", f"{peak(SHORT // 5) / peak(SHORT // 20):.1f}x"]


def main() -> None:
    with TemporaryDirectory() as folder:
        header = ["kind", "read and scored", "judge --score", "math-verify", "ratio"]
        print(table(header, (reading(kind, Path(folder)) for kind in KINDS), f"{REPLIES:,} stated answers"))
        print(table(["file", "whole", "--take 20"], opening(Path(folder)), f"Opening {QUESTIONS:,} questions"))
    header = ["repeated", f"{LONG:,} times", "time at 4x the length", "memory at 4x"]
    print(table(header, map(hostile, HOSTILE), "Hostile text, split and read as every kind"))


if __name__ == "__main__":
    main()
