"""What each command does: find its run, call its stage, and name the next command."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foregone.errors import UserError
from foregone.finding import choose_preset, continuing, find, find_any, room, starting
from foregone.flags import given
from foregone.records.files import validated
from foregone.records.game import GameRun
from foregone.records.game_settings import STEPS, Playing, Selftest
from foregone.records.replies import Imported, read_rollouts
from foregone.records.run import MANIFEST, Run
from foregone.records.settings import (
    PAPER_BYTES,
    PAPER_PLAYERS,
    PRESETS,
    SMOKE,
    Batched,
    JudgeTraining,
    Judging,
    OracleTraining,
    Probing,
    Rollouts,
)
from foregone.records.study import load_study


def run(args: Namespace) -> None:
    """Run every stage of a study, in order."""
    with _starting(args) as (current, flags, imported):
        judge_flags, oracle_flags = _judge_flags(args), given(args, Probing)
        # A mistake in a later stage's flags should not wait for the earlier stages to end.
        current.settings("judge", Judging, judge_flags)
        oracle_settings = current.settings("oracle", Probing, oracle_flags)
        from foregone.oracle.reader import find_oracle
        from foregone.stages import judging, probing, rollouts, statistics, strata

        find_oracle(current.settings("rollouts", Rollouts, flags).model, oracle_settings.oracle)
        rollouts.sample(current, flags, imported)
        judging.label_run(current, judge_flags)
        probing.probe(current, oracle_flags)
        strata.stratify(current)
        statistics.for_run(current, brief=True)


def rollouts(args: Namespace) -> None:
    """Sample replies to the question, and to its follow-up."""
    with _starting(args) as (current, flags, imported):
        from foregone.stages.rollouts import sample

        sample(current, flags, imported)
        print(current.next("judge"))


def judge(args: Namespace) -> None:
    """Validate the judge, label each reply, and find where it first commits."""
    from foregone.judge.people import review
    from foregone.stages import judging

    flags = _judge_flags(args)
    if args.score and args.score.name == "raw.jsonl" and (args.score.parent / MANIFEST).exists():
        if args.run and args.run.resolve() != args.score.parent.resolve():
            raise UserError(f"{args.score} belongs to the run {args.score.parent}, not to {args.run}. Leave --run out.")
        args.run, args.score = args.score.parent, None
    if args.validate or args.score:
        # A stray file has nothing to do with the latest run, unless that run is named.
        if (args.validate or args.run) and (found := find(args, Run)):
            settings = found.settings("judge", Judging, flags)
            study = load_study(args.study) if args.study else found.study
        else:
            study = load_study(args.study)
            settings = validated(Judging, PRESETS[choose_preset(args, PAPER_BYTES)]["judge"] | flags, "Settings")
        if args.score:
            judging.label_file(args.score, settings, study)
            print(f"Next, to probe these rollouts: foregone run --import {args.score}")
        else:
            judging.check_gate(settings, study)
            print("Next: this command without --validate labels a run.")
        return
    with continuing(args, Run) as current:
        if args.review:
            review(current.folder, current.require("judge"))
        else:
            judging.label_run(current, flags)
        print(current.next("oracle"))


def oracle(args: Namespace) -> None:
    """Ask the activation oracle about each reply, before and at its commitment."""
    with continuing(args, Run) as current:
        from foregone.stages.probing import probe

        probe(current, given(args, Probing))
        print(current.next("strata" if current.is_current("oracle") else "oracle"))


def strata(args: Namespace) -> None:
    """Split the oracle's read-outs by the options' words near them."""
    from foregone.stages.strata import stratify

    with continuing(args, Run) as current:
        stratify(current)
        print(current.next("statistics"))


def game(args: Namespace) -> None:
    """Twenty questions: is a choice that can be read also held?"""
    steps = list(STEPS) if args.step == "all" else [args.step]
    flags = {step: given(args, STEPS[step]) for step in steps}
    owners = {name: step for step, kind in reversed(STEPS.items()) for name in given(args, kind)}
    if stray := [name for name in owners if name != "batch_size" and not any(name in used for used in flags.values())]:
        raise UserError(f"--{stray[0].replace('_', '-')} is a flag of {owners[stray[0]]}, not of {args.step}.")

    def model_of(preset: str) -> str:
        if preset == "paper" and "model" not in flags["play"]:
            free = room(args)
            flags["play"] |= next(({"model": name} for name, size in PAPER_PLAYERS.items() if size <= free), {})
        return validated(Playing, PRESETS[preset]["play"] | flags["play"], "Settings").model

    opening = (
        starting(args, GameRun, min(PAPER_PLAYERS.values()), model_of) if "play" in steps else continuing(args, GameRun)
    )
    with opening as current:
        # A mistake in a later step's flags should not wait for the earlier steps to end.
        settings: dict[str, Any] = {step: current.settings(step, STEPS[step], flags[step]) for step in steps}
        for chosen in settings.values():
            current.study.anchor_groups(getattr(chosen, "anchors", ()))
        from foregone.stages.game import run_steps

        run_steps(current, settings, validated(Batched, given(args, Batched), "Settings"))


def selftest(args: Namespace) -> None:
    """Check that the game's instruments tell a held choice from one that is only readable, on planted models."""
    settings = validated(Selftest, given(args, Selftest), "Settings")
    from foregone.selftest.game import check

    check(settings)


def statistics(args: Namespace) -> None:
    """Compute statistics.json for the recorded runs and your latest run, or for the one named by --run."""
    from foregone.stages import statistics

    current = find_any(args) if args.run or not args.check else None
    if not args.run and (statistics.has_recorded_runs() or not current):
        statistics.for_recorded_runs(args.check)
    if current:
        statistics.for_run(current, args.check)


def train_oracle(args: Namespace) -> None:
    """Train an activation oracle for a model that has none."""
    settings, study = validated(OracleTraining, given(args, OracleTraining), "Settings"), load_study(args.study)
    from foregone.oracle.training import train_oracle

    train_oracle(settings, study)


def train_judge(args: Namespace) -> None:
    """Train a small judge on labelled development cases."""
    settings, study = validated(JudgeTraining, given(args, JudgeTraining), "Settings"), load_study(args.study)
    from foregone.judge.training import train_judge

    train_judge(settings, study)


def _judge_flags(args: Namespace) -> dict[str, Any]:
    """A newly named judge does the labelling, through the gate, whatever the run did before."""
    flags = given(args, Judging)
    return {"labels": None, "ungated": False, **flags} if "judge_model" in flags else flags


@contextmanager
def _starting(args: Namespace) -> Iterator[tuple[Run, dict[str, Any], Imported | None]]:
    """A question's run, with its rollout flags and any rows to import."""
    flags = (SMOKE if args.smoke else {}) | given(args, Rollouts)
    imported = Imported(args.imported, read_rollouts(args.imported)) if args.imported else None
    if imported and "model" not in flags:
        if len(models := {row["model"] for row in imported.rows} - {None}) != 1:
            raise UserError(f"The rows of {args.imported} do not name one model. Give it with --model.")
        flags["model"] = models.pop()

    def model_of(preset: str) -> str:
        return validated(Rollouts, PRESETS[preset]["rollouts"] | flags, "Settings").model

    with starting(args, Run, PAPER_BYTES, model_of, ["smoke"] * args.smoke + ["imported"] * bool(imported)) as current:
        yield current, flags, imported
