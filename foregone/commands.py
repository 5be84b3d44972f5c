"""What each command does: find its run, call its stage, and name the next command."""

from argparse import Namespace
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from foregone.errors import UserError
from foregone.flags import given
from foregone.records.files import validated
from foregone.records.replies import read_rollouts
from foregone.records.run import MANIFEST, Run, default_folder, lock
from foregone.records.settings import (
    PAPER_BYTES,
    PRESETS,
    SMOKE,
    JudgeTraining,
    Judging,
    OracleTraining,
    Probing,
    Rollouts,
)
from foregone.records.study import Study, load_study


def run(args: Namespace) -> None:
    """Run every stage of a study, in order."""
    with _starting(args) as (current, flags):
        judge_flags, oracle_flags = given(args, Judging), given(args, Probing)
        # A mistake in a later stage's flags should not wait for the earlier stages to end.
        current.settings("judge", Judging, judge_flags)
        current.settings("oracle", Probing, oracle_flags)
        from foregone.stages import judging, probing, rollouts, statistics, strata

        rollouts.sample(current, flags, args.imported)
        judging.label_run(current, judge_flags)
        probing.probe(current, oracle_flags)
        strata.stratify(current)
        statistics.for_run(current, brief=True)


def rollouts(args: Namespace) -> None:
    """Sample replies to the question, and to its follow-up."""
    with _starting(args) as (current, flags):
        from foregone.stages.rollouts import sample

        sample(current, flags, args.imported)
        print(current.next("judge"))


def judge(args: Namespace) -> None:
    """Validate the judge, label each reply, and find where it first commits."""
    from foregone.judge.people import review
    from foregone.stages import judging

    flags = given(args, Judging)
    if args.score and args.score.name == "raw.jsonl" and (args.score.parent / MANIFEST).exists():
        args.run, args.score = args.score.parent, None
    if args.validate or args.score:
        # A stray file has nothing to do with the latest run, unless that run is named.
        if (args.validate or args.run) and (found := _find(args)):
            settings = found.settings("judge", Judging, flags)
            study = load_study(args.study) if args.study else found.study
        else:
            study = _study(args)
            settings = validated(Judging, PRESETS[_preset(args)]["judge"] | flags, "Settings")
        if args.score:
            judging.label_file(args.score, settings, study)
            print(f"Next, to probe these rollouts: foregone run --import {args.score}")
        else:
            judging.check_gate(settings, study)
            print("Next: this command without --validate labels a run.")
        return
    with _continuing(args) as current:
        if args.review:
            review(current.folder, current.require("judge"))
        else:
            judging.label_run(current, flags)
        print(current.next("oracle"))


def oracle(args: Namespace) -> None:
    """Ask the activation oracle about each reply, before and at its commitment."""
    with _continuing(args) as current:
        current.require("judge")
        from foregone.stages.probing import probe

        probe(current, given(args, Probing))
        print(current.next("strata" if current.is_current("oracle") else "oracle"))


def strata(args: Namespace) -> None:
    """Split the oracle's read-outs by the options' words near them."""
    from foregone.stages.strata import stratify

    with _continuing(args) as current:
        stratify(current)
        print(current.next("statistics"))


def statistics(args: Namespace) -> None:
    """Compute statistics.json for the recorded runs and your latest run, or for the one named by --run."""
    from foregone.stages import statistics

    current = _find(args) if args.run or not args.check else None
    if not args.run and (statistics.has_recorded_runs() or not current):
        statistics.for_recorded_runs(args.check)
    if current:
        statistics.for_run(current, args.check)


def train_oracle(args: Namespace) -> None:
    """Train an activation oracle for a model that has none."""
    settings, study = validated(OracleTraining, given(args, OracleTraining), "Settings"), _study(args)
    from foregone.oracle.training import train_oracle

    train_oracle(settings, study)


def train_judge(args: Namespace) -> None:
    """Train a small judge on labelled development cases."""
    settings, study = validated(JudgeTraining, given(args, JudgeTraining), "Settings"), _study(args)
    from foregone.judge.training import train_judge

    train_judge(settings, study)


def _study(args: Namespace) -> Study:
    return load_study(args.study) if args.study else load_study()


def _preset(args: Namespace) -> str:
    if args.preset:
        print(f"Preset: {args.preset}")
        return args.preset
    from foregone.engine.hardware import choose_device, free_bytes

    device = choose_device(getattr(args, "device", None))
    if device.type != "cpu" and free_bytes(device) >= PAPER_BYTES:
        print(f"Preset: paper, as {device} has room for it")
        return "paper"
    print("Preset: small, as there is no GPU with room for paper")
    return "small"


def _find(args: Namespace) -> Run | None:
    found = Run.open(args.run) if args.run else Run.latest(args.preset)
    if found and args.preset not in (None, found.manifest["preset"]):
        raise UserError(f"{found.folder} was made with --preset {found.manifest['preset']}. Give a new --run.")
    return found


@contextmanager
def _continuing(args: Namespace) -> Iterator[Run]:
    if not (found := _find(args)):
        raise UserError("There is no run under runs/. Start one with stage1_qwen_carwash.py, or give --run DIR.")
    with lock(found.folder / MANIFEST):
        current = Run.open(found.folder)
        print(f"Run: {current.folder} (preset {current.manifest['preset']})")
        if args.study:
            current.adopt(load_study(args.study))
        yield current


@contextmanager
def _starting(args: Namespace) -> Iterator[tuple[Run, dict[str, Any]]]:
    """The run that these flags describe, new or begun, and its rollout flags."""
    study, flags = _study(args), (SMOKE if args.smoke else {}) | given(args, Rollouts)
    if args.imported:
        models = {row["model"] for row in read_rollouts(args.imported)} - {None}
        if "model" not in flags:
            if len(models) != 1:
                raise UserError(f"The rows of {args.imported} do not name one model. Give it with --model.")
            flags["model"] = models.pop()
    if not (args.run and (args.run / MANIFEST).exists()):
        preset = _preset(args)
        model = validated(Rollouts, PRESETS[preset]["rollouts"] | flags, "Settings").model
        kinds = ["smoke"] * args.smoke + ["imported"] * bool(args.imported)
        args.run = args.run or default_folder(study.name, model.rstrip("/").rpartition("/")[2], *kinds)
        if not (args.run / MANIFEST).exists():
            with lock(args.run / MANIFEST):
                yield Run.new(args.run, study, preset), flags
            return
    with _continuing(args) as current:
        yield current, flags
