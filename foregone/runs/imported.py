"""A file of replies as rollouts, with the study of the questions that they answer."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from foregone.errors import UserError
from foregone.replies.answers.text import Text
from foregone.replies.reply import THINK, Markers, Reply
from foregone.runs.files import Record, uncollected, validated
from foregone.runs.question_files.layout import Layout
from foregone.runs.reply_files import read_replies
from foregone.runs.reply_files.recorded import Recorded
from foregone.runs.rollouts import Rollout, as_rollout, marker_fields, read_rollouts, rollout_key
from foregone.runs.study import Study
from foregone.runs.study_files import built_in, study_from, with_kinds

UNNAMED = "an unnamed model"
RESERVED_PREFIXES = ("primary_", "challenge_", "judge_", "think_", "commit_", "follow_up_", "elicited_")
"""With these a row's own keys would pass for a rollout's."""


class Imported(NamedTuple):
    path: Path
    rows: list[Rollout]
    study: Study | None
    """None for a run's own rollouts, whose study is given apart."""


@uncollected()
def read_imported(path: Path, study: Study | None, flags: Mapping[str, Any], writer: str | None = None) -> Imported:
    """A `study` gives a file of replies its rubric and markers, and what it knows of their questions."""
    layout, markers = validated(Layout, flags, "Settings"), study.markers if study else None
    if (file := read_replies(path)) is None:
        if flags:
            raise UserError(f"--{next(iter(flags)).replace('_', '-')} does not apply to the rollouts of a study.")
        rows = read_rollouts(path, (study or built_in()).asked)
        return Imported(path, [row | {"model": writer or row["model"]} | marker_fields(markers) for row in rows], None)
    if stray := sorted(flags.keys() - {"take", "answer_kind"}):
        raise UserError(f"--{stray[0].replace('_', '-')} is for a file of questions, and {path} holds replies.")
    known = {question.question: question for question in (study or built_in()).asked.values()}
    questions: dict[str, tuple[str, Record]] = {}
    replies, names = [reply for _, reply in file.replies], []
    for where, reply in file.replies:
        row = reply.model_dump(include={"question", "options", "choices", "answer_kind", "correct"}, exclude_none=True)
        if (key := json.dumps(row)) not in questions:
            same = known.get(reply.question)
            told = reply.choices or reply.answer_kind or layout.answer_kind
            if same and not told and set(reply.options or same.options) == set(same.options):
                given = {"options", "choices", "answer_kind", *["correct"] * bool(study)}
                row.pop("options", None)
                row = same.model_dump(include=given, exclude_defaults=True) | row
            elif layout.answer_kind and not (reply.options or reply.choices):
                row["answer_kind"] = layout.answer_kind
            questions[key] = where, {"name": f"q{len(questions) + 1}"} | row
        names.append(questions[key][1]["name"])
    counted = f"{len(questions):,} question{'s' * (len(questions) > 1)}"
    print(f"{path.name}: {len(replies):,} replies to {counted}, as {file.format}.", *file.notes)
    rows, asked = _rollouts(replies, names, markers, writer), [row for _, row in questions.values()]
    with_kinds(asked, _stated(replies, names, asked))
    values = study.model_dump(include={"judge", "timeline", "thought"}) if study else {}
    values["name"] = path.stem
    values["conditions"] = {row["condition"]: reply.system or "" for row, reply in zip(rows, replies, strict=True)}
    made = study_from(values, str(path), list(questions.values()), take=layout.take)
    return Imported(path, [row for row in rows if row["question_name"] in made.asked], made)


def _stated(replies: Sequence[Recorded], names: Sequence[str], questions: Sequence[Record]) -> list[str]:
    """What the replies state, where nothing else tells the kind of answer."""
    told = {q["name"] for q in questions if q.keys() & {"options", "choices", "answer_kind", "correct"}}
    readings = (Text().read(reply.reply).last for reply, name in zip(replies, names, strict=True) if name not in told)
    return [str(answer.value) for answer in readings if answer]


def _rollouts(
    replies: Sequence[Recorded], names: Sequence[str], markers: Markers | None, writer: str | None
) -> list[Rollout]:
    texts = [reply.with_thought() for reply in replies]
    split = [Reply.split(text, expected=markers or THINK) for text in texts]
    # Where a model's replies mostly hold a thought's end alone, one without even that was cut off inside it.
    written = Counter(reply.model for reply in replies)
    unopened = Counter(r.model for r, s in zip(replies, split, strict=True) if s.thought and not s.thought.start)
    conditions: dict[str | None, str] = {None: "bare"}
    seeds, rows = Counter[str](), []
    for reply, name, text, parts in zip(replies, names, texts, split, strict=True):
        opened = 2 * unopened[reply.model] > written[reply.model]
        row: Rollout = {
            "question_name": name,
            "condition": conditions.setdefault(reply.system, f"system{len(conditions)}"),
            "kind": "sampled",
            "seed": seeds[name],
            "temperature": None,
            "thinking_mode": "on" if parts.thought or opened else "off",
            "primary_text": text,
            "primary_truncated": reply.cut_off,
            "challenge_text": None,
            "prompt_opens_think": opened,
            **marker_fields(markers),
        }
        seeds[name] += 1
        row["key"] = rollout_key(row)
        kept = reply.model_dump(exclude_unset=True)
        if clashing := [key for key in kept if key in (*row, "inputs") or key.startswith(RESERVED_PREFIXES)]:
            kept["given"] = {key: kept.pop(key) for key in clashing}
        rows.append(as_rollout({**kept, "model": writer or reply.model or UNNAMED, **row}))
    return rows
