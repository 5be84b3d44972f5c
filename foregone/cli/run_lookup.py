"""From --run and --preset to the run that a command works in, locked against a second process."""

from argparse import Namespace
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

from foregone.errors import UserError
from foregone.runs import workers
from foregone.runs.directory import MANIFEST, Directory, default_folder
from foregone.runs.workers import lock
from foregone.studies.opening import latest, open_run

R = TypeVar("R", bound=Directory)


def room(args: Namespace) -> int:
    """The room on the accelerator that the command would use; 0 on the CPU."""
    from foregone.engine.hardware import choose_device, room_on

    device = choose_device(getattr(args, "device", None))
    return workers.by_leader(lambda: 0 if device.type == "cpu" else room_on(device, getattr(args, "dtype", None)))


def choose_preset(args: Namespace, paper_bytes: int) -> str:
    if args.preset:
        print(f"Preset: {args.preset}")
        return args.preset
    if room(args) >= paper_bytes:
        print("Preset: paper, as the GPU has room for it")
        return "paper"
    print("Preset: small, as there is no GPU with room for paper")
    return "small"


def find_any(args: Namespace, kind: str | None = None) -> Directory | None:
    run = open_run(args.run) if args.run else latest(args.preset, kind)
    if run and args.preset not in (None, run.preset):
        raise UserError(f"{run.folder} was made with --preset {run.preset}. Give a new --run.")
    return run


def find(args: Namespace, kind: type[R]) -> R | None:
    run = find_any(args, kind.KIND)
    if run is None or isinstance(run, kind):
        return run
    raise UserError(f"{run.folder} is a run of another study, begun by `{run.first().typed()}`. Give another --run.")


@contextmanager
def continuing(args: Namespace, kind: type[R], study: Any = None) -> Iterator[R]:
    if not (run := find(args, kind)):
        start = kind.first().typed()
        raise UserError(f"There is no such run under runs/. Start one with `{start}`, or give --run DIR.")
    with lock(run.folder / MANIFEST):
        current = kind(run.folder, open_run(run.folder).manifest)  # As it stands now that it is locked.
        print(f"Run: {current.folder} (preset {current.preset})")
        current.pin_whole_model()
        if study or args.study:
            current.adopt(study or kind.load_study(args.study))
        elif current.is_edited(current.study):
            print("Its study is an edited copy of the built-in one.")
        yield current


@contextmanager
def starting(
    args: Namespace,
    kind: type[R],
    paper_bytes: int,
    model_of: Callable[[str], str],
    marks: Sequence[str] = (),
    given: Any = None,
) -> Iterator[R]:
    """The run that these flags describe, new or begun. `model_of` gives the subject under a preset.

    A study that is `given` stands in for a file.
    """
    study: Any = given or (kind.load_study(args.study) if args.study else kind.built_in())
    if not (args.run and (args.run / MANIFEST).exists()):
        preset = choose_preset(args, paper_bytes)
        model = model_of(preset).rstrip("/").rpartition("/")[2]
        args.run = args.run or default_folder(study.name, model, *["edited"] * kind.is_edited(study), *marks)
        if not (args.run / MANIFEST).exists():
            with lock(args.run / MANIFEST):
                if not (args.run / MANIFEST).exists():  # Another command may have begun it, and ended, meanwhile.
                    yield kind.new(args.run, study, preset)
                    return
    with continuing(args, kind, study if args.study else given) as current:
        yield current
