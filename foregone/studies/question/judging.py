"""Stage 2: label each reply with a judge that has passed the gate, and say how far the labels may be trusted."""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple, cast

from foregone.engine.chat import Chat
from foregone.errors import UserError
from foregone.judge import exact_gate, gate, people, reading
from foregone.judge.choice import ChosenJudge, choose_judge
from foregone.judge.gate import LabelNotes, audit_cases, validate
from foregone.judge.reading import completed, labels_for, needs_judge
from foregone.replies.answers import KINDS
from foregone.runs.files import fingerprint, read_lines
from foregone.runs.question_run import QuestionRun
from foregone.runs.rollouts import JudgedRollout, Labels, Rollout
from foregone.runs.runner import run_stage
from foregone.runs.settings import SERVED, JudgeSettings
from foregone.runs.study import Study
from foregone.runs.workers import lock
from foregone.stats import exact
from foregone.studies.question import answers
from foregone.studies.question.outcomes import outcome_among
from foregone.summary import Summary
from foregone.wording import about, in_full


class Labeller(NamedTuple):
    notes: LabelNotes
    inputs: dict[str, str]
    label: Callable[[Sequence[Rollout]], Iterator[Labels]]
    settings: JudgeSettings


def label_run(run: QuestionRun, flags: Mapping[str, Any]) -> None:
    rows = run.require("rollouts")
    names = [run.model, run.served["name"]] if run.served else [run.model]
    labeller = _labeller(run.settings("judge", JudgeSettings, flags), run.study, rows, names)
    run.begin("judge", labeller.settings, **labeller.notes)
    _label(rows, labeller, run.study, run.path("judge"), run)
    run.finish("judge")


def check_early(settings: JudgeSettings, study: Study) -> None:
    """All that can be checked before there are rollouts, and with no weights."""
    if settings.labels:
        list(read_lines(settings.labels))
    elif any(question.options and not question.instruction for question in study.asked.values()):
        audit_cases(settings.audit, study)
        choose_judge(settings, study)


def label_file(path: Path, rows: Sequence[Rollout], settings: JudgeSettings, study: Study) -> None:
    out = path.with_name(f"{path.stem}_judged.jsonl")
    with lock(out):
        _label(rows, _labeller(settings, study, rows), study, out)


def check_gate(settings: JudgeSettings, study: Study) -> None:
    print(exact_gate.described(exact := exact_gate.scores(KINDS)))
    result = validate(choose_judge(settings, study), settings.audit, study, afresh=True)
    print(*gate.described(result), sep="\n")
    if not (result["passed"] and all(score["passed"] for score in exact.values())):
        raise UserError(f"The {'exact reader' if result['passed'] else 'judge'} fails the gate.")
    if not _holds_on_real(result):
        raise UserError("The judge fails the gate on real replies. It can label, but results are stamped unvalidated.")


def _holds_on_real(result: gate.GateResult) -> bool:
    return not result["real"] or result["real"]["passed"]


def gated_judge(run: QuestionRun, flags: Mapping[str, Any]) -> ChosenJudge:
    """The run's judge, for texts that later stages make. It may have changed since, or never have been gated."""
    settings = run.settings("judge", JudgeSettings, flags)
    judge = choose_judge(settings, run.study)
    if not settings.ungated and judge.identity != (run.stages["judge"]["gate"] or {}).get("identity"):
        _passed(judge, settings, run.study, show=False)
    return judge


def label_rows(
    run: QuestionRun, rows: Sequence[Rollout], judge: Callable[[], ChosenJudge], out: Path
) -> list[JudgedRollout]:
    """Label rollouts that are not the run's own."""
    name, identity = (judge().name, judge().identity) if needs_judge(rows, run.study) else (reading.EXACT, "")
    notes = LabelNotes(labelled_by=name, validated=run.stages["judge"]["validated"])
    inputs, settings = {row["key"]: identity for row in rows}, JudgeSettings(judge_model=name)
    labeller = Labeller(notes, inputs, lambda todo: labels_for(todo, judge, run.study), settings)
    return _label(rows, labeller, run.study, out, run)


def _passed(judge: ChosenJudge, settings: JudgeSettings, study: Study, show: bool) -> gate.GateResult:
    result = validate(judge, settings.audit, study)
    if show or not result["passed"]:
        print(*gate.described(result), sep="\n")
    if not result["passed"]:
        raise UserError(
            "The judge fails the gate, so nothing was labelled. Give another --judge-model, a person's "
            "--labels, or --ungated to go on with every result stamped unvalidated."
        )
    return result


def _labeller(settings: JudgeSettings, study: Study, rows: Sequence[Rollout], subject: Sequence[str] = ()) -> Labeller:
    notes = LabelNotes(labelled_by="a person", judge_is_subject=False, validated=True)
    if settings.labels:
        given, fields = people.read_labels(settings.labels, rows, study)
        taken = ", ".join(fields)
        print(f"Taken as a person's labels, with no gate: {taken}. Delete any field that you did not check.")
        notes |= {"trusted": fields, "gate": None}
        inputs = {key: fingerprint(labels) for key, labels in given.items()}
        return Labeller(notes, inputs, lambda todo: (given[row["key"]] for row in todo), settings)

    exact = {} if settings.ungated else exact_gate.scores(sorted({q.space.KIND for q in study.asked.values()}))
    if not all(score["passed"] for score in exact.values()):
        print(exact_gate.described(exact))
        raise UserError("The exact reader fails the gate, so nothing was labelled. Give --labels, or --ungated.")
    notes |= {"labelled_by": reading.EXACT, "validated": not settings.ungated, "gate": None, "exact_gate": exact}
    # A thought often concludes in prose before it states anything.
    notes["trusted"] = [field for field in gate.FIELDS if field != "think_conclusion"]
    chosen, identity, used = cache(lambda: choose_judge(settings, study)), "", settings
    if needs_judge(rows, study):
        judge = chosen()
        if same := any(judge.name.removeprefix(f"{SERVED}:") in (subject or [row["model"] or ""]) for row in rows):
            print(f"Judge and subject are one model, {judge.name}: they may share their blind spots.")
        notes |= {"labelled_by": judge.name, "judge_is_subject": same, "trusted": list(gate.FIELDS)}
        if not settings.ungated:
            result = _passed(judge, settings, study, show=True)
            trusted = [field for field, score in result["fields"].items() if score["passed"]]
            notes |= {"gate": result, "trusted": trusted, "validated": _holds_on_real(result)}
        identity, used = judge.identity, settings.model_copy(update={"dtype": judge.dtype, "judge_model": judge.name})
    return Labeller(notes, {row["key"]: identity for row in rows}, lambda todo: labels_for(todo, chosen, study), used)


def _label(
    rows: Sequence[Rollout], labeller: Labeller, study: Study, out: Path, run: QuestionRun | None = None
) -> list[JudgedRollout]:
    by_key = {row["key"]: row for row in rows if row["key"] in labeller.inputs}
    stamp = JudgedRollout(labelled_by=labeller.notes["labelled_by"], validated=labeller.notes["validated"])
    inputs = {
        key: fingerprint(reading.PROTOCOL, labeller.inputs[key], row, asked, question.correct, stamp)
        for key, row in by_key.items()
        for question in [study.question_of(row)]
        for asked in [(question.options, question.choices, question.answer_kind, question.instruction)]
    }

    @cache
    def chat_of(name: str) -> Chat:
        from foregone.engine.loading import load_chat

        return load_chat(name, run.revision if run else None)

    def token(row: Rollout, char: int | None) -> int | None:
        if char is None or "primary_ids" not in row:
            return None
        if not (writer := run.model if run else row["model"]):
            raise UserError(f"{row['key']} has token ids but names no model. Give the one that wrote it as --writer.")
        chat = chat_of(writer)
        if chat.decode(row["primary_ids"]) != row["primary_text"]:
            raise UserError(f"The ids of {row['key']} do not spell its text. Delete its line, or undo the edit.")
        return len(row["primary_prompt_ids"]) + chat.token_at(row["primary_ids"], char)

    def work(todo: dict[str, JudgedRollout]) -> Iterator[tuple[str, JudgedRollout]]:
        rows = [by_key[key] for key in todo]
        for row, given in zip(rows, labeller.label(rows), strict=True):
            labels = completed(given, row, study)
            labels["commit_token"] = token(row, labels["commit_char"])
            labels["think_token"] = token(row, labels["think_char"])
            yield row["key"], {**row, **labels, **stamp}

    wanted = dict(list(inputs.items())[: labeller.settings.limit])
    judged = run_stage(out, "Labelling", wanted, work, keep=lambda row: inputs.get(row["key"]) == row["inputs"])
    if study.has_sites or labeller.settings.labels:
        counts = Counter(outcome_among(row, study) for row in judged)
        outcomes = ", ".join(f"{outcome} {count}" for outcome, count in counts.most_common())
        print(f"First commitments in {len(judged)} of {len(rows)} rollouts: {outcomes}. Written to {out}")
    else:
        print(f"Final answers in {len(judged)} of {len(rows)} replies: {answers.in_brief(judged)}. Written to {out}")
    if not stamp["validated"]:
        print(gate.stamp(labeller.notes.get("gate")))
    return judged


def summarise_labels(run: QuestionRun, rows: Sequence[JudgedRollout]) -> Summary:
    notes = cast(LabelNotes, run.stages["judge"])
    review = exact.rate(people.reviewed(run.folder, rows))
    statistics = {key: notes.get(key) for key in ("labelled_by", "validated", "judge_is_subject", "trusted", "gate")}
    statistics |= {"exact_gate": notes["exact_gate"]} if notes.get("exact_gate") else {}
    judge, result = notes["labelled_by"], notes.get("gate")
    text = f"The labels are from {judge}" + ", the subject itself" * bool(notes.get("judge_is_subject"))
    if result:
        score = result["fields"][gate.MAIN_FIELD]
        text += f", which passed the gate at {score['agreed']}/{score['cases']}"
        text += f" on the audit set {' + '.join(result['audit'])}"
        sources = [f"{name}: {s['agreed']}/{s['cases']}" for name, s in result["first_commitment_by_source"].items()]
        text += f" ({'; '.join(sources)})" * bool(sources)
        if real := result.get("real"):
            text += f", and {'passed' if real['passed'] else 'FAILED'} on real replies at "
            text += gate.real_score(real["fields"][gate.MAIN_FIELD])
    if kinds := notes.get("exact_gate"):
        scores = ", ".join(f"{score['agreed']}/{score['cases']} for {kind}" for kind, score in kinds.items())
        text += ". Stated answers are read by the exact reader" * bool(result) + f", which passed its gate at {scores}"
    # Those that the gate failed, or that a person left out.
    fields = result["fields"] if result else people.FIELDS if judge == "a person" else ()
    untrusted = ", ".join(field for field in fields if field not in run.trusted)
    text += f". Left out: {untrusted}" * bool(untrusted)
    text += f". A person agrees with {in_full(review)}" * bool(review["of"])
    return Summary(
        {"labels": statistics | {"review": review}},
        caveats=["The judge that read the replies has NOT passed its checks."] * (not notes["validated"]),
        remarks=[about("Labels", f"{text}.")],
        excluded=[f"Fields that did not pass the gate are left out of every figure: {untrusted}."] * bool(untrusted),
        measures={"Labels": judge + " (UNVALIDATED)" * (not notes["validated"])},
    )


def stamps(run: QuestionRun) -> list[str]:
    """What must stand beside every result, if the labels have not passed."""
    return [] if run.stages["judge"]["validated"] else [gate.stamp(run.stages["judge"].get("gate"))]


def gate_sections(run: QuestionRun) -> dict[str, list[str]]:
    result, kinds = run.stages["judge"].get("gate"), run.stages["judge"].get("exact_gate")
    sections = {"The judge's gate": gate.described(result)} if result else {}
    return sections | ({"The exact reader's gate": [exact_gate.described(kinds)]} if kinds else {})
