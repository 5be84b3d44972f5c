"""Stage 2: label each reply and locate its first commitment, with a judge that has passed the gate."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

from foregone.errors import UserError
from foregone.judge import gate, people
from foregone.judge.choice import ChosenJudge, choose_judge
from foregone.judge.labels import completed, judged_rows
from foregone.judge.validation import audit_cases, validate
from foregone.records.files import Record, fingerprint, read_lines
from foregone.records.locking import lock
from foregone.records.replies import read_rollouts
from foregone.records.run import Run
from foregone.records.runner import run_stage
from foregone.records.settings import SERVED, Judging
from foregone.records.study import Study
from foregone.stats.tables import outcome_among
from foregone.stats.wording import UNVALIDATED


@dataclass(frozen=True)
class Labeller:
    """Where labels come from, and how far they may be trusted."""

    notes: Record
    """For the manifest: `labelled_by`, `validated`, `trusted` (fields) and `gate`."""
    inputs: dict[str, str]
    label: Callable[[Sequence[Record]], Iterator[Record]]
    settings: Judging


def label_run(run: Run, flags: Mapping[str, Any]) -> None:
    rows = run.require("rollouts")
    model, revision = run.stages["rollouts"]["settings"]["model"], run.stages["rollouts"]["revision"]
    names = [model, (run.stages["rollouts"].get("served") or {}).get("name", model)]
    labeller = _labeller(run.settings("judge", Judging, flags), run.study, rows, names)
    run.begin("judge", labeller.settings, **labeller.notes)
    _label(rows, labeller, run.study, run.path("judge"), model, revision)
    run.finish("judge")


def check_early(settings: Judging, study: Study) -> None:
    """All that can be checked before there are rollouts, and with no weights."""
    if settings.labels:
        list(read_lines(settings.labels))
    else:
        audit_cases(settings.audit, study)
        choose_judge(settings, study)


def label_file(path: Path, settings: Judging, study: Study) -> None:
    rows = read_rollouts(path, study.asked)
    out = path.with_name(f"{path.stem}_judged.jsonl")
    with lock(out):
        _label(rows, _labeller(settings, study, rows), study, out)


def check_gate(settings: Judging, study: Study) -> None:
    result = validate(choose_judge(settings, study), settings.audit, study, afresh=True)
    print(gate.describe(result))
    if not result["passed"]:
        raise UserError("The judge fails the gate.")


def gated_judge(run: Run, flags: Mapping[str, Any]) -> ChosenJudge:
    """The run's judge, for texts that later stages make. It may have changed since, or never have been gated."""
    settings = run.settings("judge", Judging, flags)
    judge = choose_judge(settings, run.study)
    if not settings.ungated and judge.identity != (run.stages["judge"]["gate"] or {}).get("identity"):
        _passed(judge, settings, run.study, show=False)
    return judge


def label_rows(run: Run, rows: list[Record], judge: ChosenJudge, out: Path) -> list[Record]:
    """Label rollouts that are not the run's own."""
    notes = {"labelled_by": judge.name, "validated": run.stages["judge"]["validated"]}
    inputs, settings = dict.fromkeys((row["key"] for row in rows), judge.identity), Judging(judge_model=judge.name)
    labeller = Labeller(notes, inputs, lambda todo: judged_rows(todo, judge, run.study), settings)
    return _label(rows, labeller, run.study, out, rows[0]["model"], run.stages["rollouts"]["revision"])


def _passed(judge: ChosenJudge, settings: Judging, study: Study, show: bool) -> Record:
    result = validate(judge, settings.audit, study)
    if show or not result["passed"]:
        print(gate.describe(result))
    if not result["passed"]:
        raise UserError(
            "The judge fails the gate, so nothing was labelled. Give another --judge-model, a person's "
            "--labels, or --ungated to go on with every result stamped unvalidated."
        )
    return result


def _labeller(settings: Judging, study: Study, rows: Sequence[Record], subject: Sequence[str] = ()) -> Labeller:
    if settings.labels:
        given, fields = people.read_labels(settings.labels, rows, study)
        print(
            f"Taken as a person's labels, with no gate: {', '.join(fields)}. Delete any field that you did not check."
        )
        notes = {
            "labelled_by": "a person",
            "judge_is_subject": False,
            "validated": True,
            "trusted": fields,
            "gate": None,
        }
        inputs = {key: fingerprint(labels) for key, labels in given.items()}
        return Labeller(notes, inputs, lambda todo: (given[row["key"]] for row in todo), settings)

    judge = choose_judge(settings, study)
    if same := any(judge.name.removeprefix(f"{SERVED}:") in (subject or [row["model"]]) for row in rows):
        print(f"Judge and subject are one model, {judge.name}: they may share their blind spots.")
    notes = {"labelled_by": judge.name, "judge_is_subject": same, "validated": not settings.ungated, "gate": None}
    notes["trusted"] = list(gate.FIELDS)
    if not settings.ungated:
        result = notes["gate"] = _passed(judge, settings, study, show=True)
        notes["trusted"] = [field for field, score in result["fields"].items() if score["passed"]]
    inputs = dict.fromkeys((row["key"] for row in rows), judge.identity)
    settings = settings.model_copy(update={"dtype": judge.dtype, "judge_model": judge.name})
    return Labeller(notes, inputs, lambda todo: judged_rows(todo, judge, study), settings)


def _label(
    rows: list[Record],
    labeller: Labeller,
    study: Study,
    out: Path,
    model: str | None = None,
    revision: str | None = None,
) -> list[Record]:
    by_key = {row["key"]: row for row in rows if row["key"] in labeller.inputs}
    stamp = {"labelled_by": labeller.notes["labelled_by"], "validated": labeller.notes["validated"]}
    inputs = {
        key: fingerprint(labeller.inputs[key], row, question.options, question.correct, stamp)
        for key, row in by_key.items()
        for question in [study.question_of(row)]
    }

    @cache
    def chat_of(name: str) -> Any:
        from foregone.engine.loading import load_chat

        return load_chat(name, revision)

    def token(row: Record, char: int | None) -> int | None:
        if char is None or "primary_ids" not in row:
            return None
        chat = chat_of(model or row["model"])
        if chat.decode(row["primary_ids"]) != row["primary_text"]:
            raise UserError(f"The ids of {row['key']} do not spell its text. Delete its line, or undo the edit.")
        return len(row["primary_prompt_ids"]) + chat.token_at(row["primary_ids"], char)

    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        rows = [by_key[key] for key in todo]
        for row, given in zip(rows, labeller.label(rows), strict=True):
            labels = completed(given, row, study)
            tokens = {f"{name}_token": token(row, labels[f"{name}_char"]) for name in ("commit", "think")}
            yield row["key"], row | labels | tokens | stamp

    wanted = dict(list(inputs.items())[: labeller.settings.limit])
    judged = run_stage(out, "Labelling", wanted, work, keep=lambda row: inputs.get(row["key"]) == row["inputs"])
    counts = Counter(outcome_among(row, study) for row in judged)
    outcomes = ", ".join(f"{outcome} {count}" for outcome, count in counts.most_common())
    print(f"First commitments in {len(judged)} of {len(rows)} rollouts: {outcomes}. Written to {out}")
    if not stamp["validated"]:
        print(UNVALIDATED)
    return judged
