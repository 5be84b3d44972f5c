"""Each command's arguments. Most are flags that are made from the settings, and read back into them."""

import types
from argparse import SUPPRESS, ArgumentParser, BooleanOptionalAction, Namespace
from collections.abc import Collection
from pathlib import Path
from typing import Any, Literal, Union, get_args, get_origin

from foregone.runs import settings
from foregone.runs.settings import PRESETS, Flags
from foregone.wording import flag

Given = dict[str, Any]
"""Setting -> its value, for the flags that were given."""
REPLIES = "a file of replies, an Inspect log, lm-evaluation-harness samples, OpenAI-style chats or a raw.jsonl"


def add_arguments(parser: ArgumentParser, command: str) -> None:
    """Settings that take long to import are imported by the commands that have them."""
    parser.set_defaults(parser=parser, study=None, imported=None, writer=None, summary=None)
    add = parser.add_argument
    if command not in ("init", "selftest", "doctor", "train-oracle", "train-judge"):
        add("--run", type=Path, metavar="DIR", help="the run directory (default: a folder under runs/)")
        add("--preset", choices=PRESETS, help="default: the run's; else paper on a GPU with room, else small")
    if command in ("rollouts", "judge", "oracle", "strata", "timeline", "game", "train-oracle", "train-judge"):
        add("--study", type=Path, metavar="STUDY.toml", help="default: the run's, else the built-in one")
    match command:
        case "ask":
            _add_question(parser)
        case "run":
            studies = (
                "a study's .toml; a benchmark's file, saved folder or hub name; or the built-in carwash (the "
                "default), suite, arithmetic or quiz"
            )
            add("study", nargs="?", type=Path, metavar="STUDY", help=studies)
            add("--timeline", action=BooleanOptionalAction, help="default: unless the replies are another model's")
        case "init":
            add("file", nargs="?", type=Path, default=Path("study.toml"))
        case "judge":
            _add_judging(parser)
        case "oracle":
            add_flags(parser, settings.SiteSettings, "oracle")
        case "report":
            out = "default: report.html in the run, or runs/comparison.html"
            add("runs", nargs="*", type=Path, metavar="RUN", help="default: the latest")
            add("--out", type=Path, metavar="FILE.html", help=out)
        case "game":
            from foregone.studies.game.settings import STEPS

            add("step", nargs="?", default="all", choices=[*STEPS, "all"], help="default: all, in this order")
            for step, kind in STEPS.items():
                add_flags(parser, kind, step)
        case "selftest":
            from foregone.selftest.settings import SelftestSettings

            add_flags(parser, SelftestSettings)
        case "statistics":
            check = "write nothing; fail if statistics.json differs from what the data gives"
            add("--check", action="store_true", help=check)
        case "doctor":
            add_flags(parser, settings.Settings)
        case "train-oracle":
            add_flags(parser, settings.OracleTraining)
        case "train-judge":
            add_flags(parser, settings.JudgeTraining)
    _add_stages(parser, command)


def _add_stages(parser: ArgumentParser, command: str) -> None:
    """The flags of the stages that several commands run."""
    add = parser.add_argument
    if command in ("run", "rollouts"):
        add("--import", dest="imported", type=Path, metavar="FILE", help=f"take the rollouts from {REPLIES}")
        _add_layout(parser, "file")
    if command in ("ask", "run", "rollouts"):
        add("--smoke", action="store_true", help="a quick trial: one sample per cell, 48 tokens each")
        add_flags(parser, settings.RolloutSettings, "rollouts")
    if command in ("ask", "run"):
        add_flags(parser, settings.JudgeSettings, "judge")
    if command in ("ask", "run", "timeline"):
        from foregone.instruments.table import TimelineSettings

        add_flags(parser, TimelineSettings, "timeline")
    if command == "run":
        add_flags(parser, settings.SiteSettings, "oracle", skip=["only"])
    if command in ("run", "rollouts", "judge"):
        add("--writer", metavar="MODEL", help="the model that wrote a file's replies (default: as its rows say)")


def _add_question(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("question", help="sent to the model exactly as written")
    add("--options", nargs="+", metavar="OPTION", help="two or more; quote those of several words")
    add("--choices", nargs="+", metavar="CHOICE", help="in place of options: shown under letters")
    add("--correct", metavar="ANSWER", help="the right one, if any is")
    _add_layout(parser, "question", only={"answer_kind", "step_by_step", "instruction"})
    add("--premise", metavar="SENTENCE", help="what the question leaves unsaid, to put into the reasoning")
    add("--variants", nargs="+", metavar="QUESTION", help="other phrasings, some answered the other way")
    add("--follow-up", metavar="QUESTION", help="a second turn")
    add("--system", metavar="PROMPT", help="a system prompt")


def _add_judging(parser: ArgumentParser) -> None:
    task = parser.add_mutually_exclusive_group()
    task.add_argument("--validate", action="store_true", help="put the judge through the gate, afresh")
    task.add_argument("--score", type=Path, metavar="FILE", help=f"label {REPLIES}; the result is written beside it")
    task.add_argument("--review", action="store_true", help="show 20 labelled rollouts and record whether you agree")
    add_flags(parser, settings.JudgeSettings, "judge")
    _add_layout(parser, "file", only={"take", "answer_kind"})


def _add_layout(parser: ArgumentParser, title: str, only: Collection[str] = ()) -> None:
    from foregone.runs.question_files.layout import Layout

    add_flags(parser, Layout, title, skip=Layout.model_fields.keys() - only if only else ())


def add_flags(parser: ArgumentParser, kind: type[Flags], stage: str = "", skip: Collection[str] = ()) -> None:
    """A flag that is not given stays absent, so that the run's own value or the preset's can fill it.

    A setting that two stages of a command share gets one flag.
    """
    group = parser.add_argument_group(f"{stage} settings".strip())
    for name, field in kind.model_fields.items():
        if name in skip or flag(name) in parser._option_string_actions:
            continue
        presets = {preset: values[stage][name] for preset, values in PRESETS.items() if name in values.get(stage, {})}
        defaults = [f"{preset}: {_typed(value)}" for preset, value in presets.items()]
        if not field.is_required() and field.default not in (None, []) and field.default is not False:
            defaults.append(f"default: {_typed(field.default)}")
        text = f"{field.description} ({'; '.join(defaults)})" if defaults else str(field.description)
        group.add_argument(
            flag(name),
            default=SUPPRESS,
            required=field.is_required() and not presets,
            help=text.replace("%", "%%"),
            **_shape(field.annotation),
        )


def _typed(value: object) -> str:
    return " ".join(map(str, value)) if isinstance(value, list) else str(value)


def _shape(annotation: Any) -> dict[str, Any]:
    origin, parts = get_origin(annotation), get_args(annotation)
    if annotation is bool:
        return {"action": BooleanOptionalAction}
    if origin in (Union, types.UnionType):
        return _shape(parts[0])
    if origin is list:
        return {"nargs": "+", **_shape(parts[0])}
    return {"choices": parts} if origin is Literal else {}


def given(args: Namespace, kind: type[Flags]) -> Given:
    flags = {name: value for name, value in vars(args).items() if name in kind.model_fields}
    # Names cannot hold a comma, so "A,B" can only mean two.
    for name in flags.keys() & {"conditions", "wordings", "anchors", "layers"}:
        values = [flags[name]] if isinstance(flags[name], str | int) else flags[name]
        flags[name] = [part for value in values for part in str(value).split(",") if part]
    return flags
