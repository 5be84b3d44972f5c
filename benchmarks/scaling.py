"""Every command as a user runs it, start-up included, at one size and at ten times that. The models are tiny.

PYTHONPATH=tests python -m benchmarks.scaling
"""

import shutil
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import chdir, suppress
from itertools import cycle, islice
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

import tiny
import tiny_studies
from foregone.runs.files import pretty, read_json, write, write_lines
from foregone.runs.runner import load_records
from foregone.wording import table

RECORDED = Path(__file__).parents[1] / "data" / "smollm2-360m" / "raw.jsonl"
SMALL, WORDS = "--preset small --dtype float32 --device cpu", "--judge-model words --ungated"
TRACED = "--oracle adapter --reader player --no-resample"


def commands(times: int) -> Iterator[tuple[str, str]]:
    """(what the work is at ten times the size, the command at this size)"""
    texts = [row["primary_text"] for row in load_records(RECORDED).values()]

    def imported(name: str, replies: list[str]) -> str:
        write_lines(Path(name), (tiny.published(text, n, model="talker") for n, text in enumerate(replies)))
        return f"rollouts {SMALL} --import {name} --run {name}.run"

    run = f"--run many{times}.run"
    yield "", imported(f"many{times}", list(islice(cycle(texts), 1000 * times)))
    yield "`judge`: 10,000 rollouts", f"judge {WORDS} {run}"
    for command in ("statistics", "report", "status"):
        yield f"`{command}`: 10,000 rollouts", f"{command} {run}"
    sampling = f"rollouts {SMALL} --model talker --thinking off"
    yield "`rollouts`: 5,000, with follow-ups", f"{sampling} --n {100 * times} --run sampled{times}"

    run = f"--run some{times}.run"
    yield "", imported(f"some{times}", list(islice(cycle(texts), 50 * times)))
    yield "", f"judge {WORDS} {run}"
    yield "`oracle`: 500 rollouts", f"oracle --oracle adapter --modes segment --wordings closed {run}"
    yield "`strata`: 500 rollouts", f"strata {run}"

    endless = f"rollouts {SMALL} --model endless --n 3 --max-new-tokens {409 * times + 6}"
    yield "`rollouts`: 20 of 4,096 tokens", f"{endless} --run endless{times}"
    words, run = tiny.tokenizer(), f"--run long{times}.run"
    replies = [words.decode(words.encode(" ".join(texts[n:]))[: 409 * times + 6]) for n in range(8)]
    yield "", imported(f"long{times}", replies)
    yield "`judge` with the tagger: 8 of 4,096 tokens", f"judge --ungated --device cpu {run}"
    yield "`timeline`: 8 of 4,096 tokens", f"timeline {TRACED} --instruments oracle {run}"

    lines = Path("question.toml").read_text().replace("question = ", "# ").replace("variants = ", "# ")
    write(Path(f"questions{times}.toml"), f'questions = "questions{times}.jsonl"\n{lines}')
    write_lines(Path(f"questions{times}.jsonl"), ({"question": f"{n}: left or right?"} for n in range(50 * times)))
    flags = f"{SMALL} {WORDS} {TRACED} --model talker --thinking off --n 2 --max-new-tokens 100"
    yield "`run`: 500 questions", f"run questions{times}.toml {flags} --run asked{times}"
    game = f"game all {SMALL} --model player --games {48 * times} --assigned 0 --min-class 2 --sae-tokens 2500"
    write(Path("fruits.toml"), tiny_studies.FRUIT.replace('["apple",', '["apple", "pear", "date",'))
    yield "`game all`: 480 games", f"{game} --study fruits.toml --trials {2 * times} --run game{times}"


def timed(words: str) -> tuple[float, float]:
    """Seconds, and the most GiB held."""
    start, log = time.perf_counter(), Path("log")
    with log.open("w") as out:
        process = subprocess.Popen([sys.executable, "-m", "foregone", *words.split()], stdout=out, stderr=out)
        peak = 0
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                peak = max(peak, psutil.Process(process.pid).memory_info().rss)
            time.sleep(0.02)
    if process.returncode:
        sys.exit(f"foregone {words}\n{log.read_text()[-2000:]}")
    print(f"{time.perf_counter() - start:.1f} s, {peak / 2**30:.2f} GiB: {words}", file=sys.stderr)
    return time.perf_counter() - start, peak / 2**30


def main() -> None:
    with TemporaryDirectory() as folder, chdir(folder):
        tiny_studies.prepare()
        shutil.copytree("talker", "endless")
        write(Path("endless/generation_config.json"), "{}")
        words = Path("endless/tokenizer_config.json")
        write(words, pretty(read_json(words) | {"eos_token": None}))
        small, large = ({work: timed(words) for work, words in commands(times)} for times in (1, 10))
        rows = [
            [work, *(f"{sizes[work][0]:.1f} s, {sizes[work][1]:.2f} GiB" for sizes in (small, large))]
            for work in filter(None, small)
        ]
        print(table(["Command", "At a tenth of that", "At that size"], rows))
        print(f"--help takes {timed('--help')[0]:.2f} s.")


if __name__ == "__main__":
    main()
