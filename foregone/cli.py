"""The `foregone` command. Stages are imported only when they run, so help and statistics start at once."""

import sys
from argparse import ArgumentParser, Namespace
from collections.abc import Callable, Sequence
from io import TextIOWrapper
from pathlib import Path

from foregone import commands
from foregone.errors import UserError
from foregone.flags import add_flags
from foregone.records.game_settings import STEPS, Selftest
from foregone.records.settings import PRESETS, EngineSettings, JudgeTraining, Judging, OracleTraining, Probing, Rollouts


def main(argv: Sequence[str] | None = None) -> None:
    if isinstance(sys.stdout, TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    args = _parser().parse_args(argv)
    try:
        args.command(args)
    except UserError as error:
        sys.exit(f"Error: {error}")
    except OSError as error:
        sys.exit(f"Error: {error}. What is done is kept.")
    except KeyboardInterrupt:
        print("\nStopped. What is done is kept: give the same command again to go on.", file=sys.stderr)
        sys.exit(130)


def script(command: str) -> None:
    main([command, *sys.argv[1:]])


def _parser() -> ArgumentParser:
    parser = ArgumentParser("foregone", description="Had a language model settled on its answer before it reasoned?")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")

    def add(function: Callable[[Namespace], None], reads_run: bool = True) -> ArgumentParser:
        name = function.__name__.replace("_", "-")
        sub = subparsers.add_parser(name, help=function.__doc__, description=function.__doc__)
        sub.set_defaults(command=function, study=None)
        if reads_run:
            sub.add_argument(
                "--run", type=Path, metavar="DIR", help="the run directory (default: a folder under runs/)"
            )
            sub.add_argument(
                "--preset", choices=PRESETS, help="default: the run's; else paper on a GPU with room, else small"
            )
        if name == "run":
            sub.add_argument("study", nargs="?", type=Path, metavar="STUDY.toml", help="default: the car wash")
        elif name not in ("statistics", "selftest"):
            sub.add_argument(
                "--study", type=Path, metavar="STUDY.toml", help="default: the run's, else the built-in one"
            )
        return sub

    everything, rollouts = add(commands.run), add(commands.rollouts)
    for sub in (everything, rollouts):
        sub.add_argument("--smoke", action="store_true", help="a quick trial: one sample per cell, 48 tokens each")
        sub.add_argument(
            "--import", dest="imported", type=Path, metavar="FILE", help="take the rollouts from a raw.jsonl"
        )
        add_flags(sub, Rollouts, "rollouts")
    add_flags(everything, Judging, "judge", skip=EngineSettings.model_fields)
    add_flags(everything, Probing, "oracle", skip=[*EngineSettings.model_fields, "only"])

    judge = add(commands.judge)
    task = judge.add_mutually_exclusive_group()
    task.add_argument("--validate", action="store_true", help="put the judge through the gate, afresh")
    task.add_argument("--score", type=Path, metavar="FILE", help="label a raw.jsonl; the result is written beside it")
    task.add_argument("--review", action="store_true", help="show 20 labelled rollouts and record whether you agree")
    add_flags(judge, Judging, "judge")

    add_flags(add(commands.oracle), Probing, "oracle")
    add(commands.strata)
    game = add(commands.game)
    game.add_argument("step", nargs="?", default="all", choices=[*STEPS, "all"], help="default: all, in this order")
    taken: set[str] = set()
    for step, kind in STEPS.items():
        add_flags(game, kind, step, skip=taken)
        taken |= kind.model_fields.keys()
    add_flags(add(commands.selftest, reads_run=False), Selftest)
    add(commands.statistics).add_argument(
        "--check", action="store_true", help="write nothing; fail if statistics.json differs from what the data gives"
    )
    add_flags(add(commands.train_oracle, reads_run=False), OracleTraining)
    add_flags(add(commands.train_judge, reads_run=False), JudgeTraining)
    return parser
