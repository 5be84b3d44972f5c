"""The one shape that statistics read, and how a run directory fills it."""

from collections.abc import Sequence
from dataclasses import dataclass

from foregone.records.files import Record
from foregone.records.replies import is_cut_off, split_reply
from foregone.records.run import Run
from foregone.records.runner import load_records
from foregone.records.study import Study
from foregone.stats.rows import where

SITES = "sites.jsonl"
UNANSWERED = ("none", "cut_off", "unscored", "unjudged")


@dataclass(frozen=True)
class Tables:
    study: Study
    rollouts: list[Record]
    """correct, condition, thinking, kind, outcome, truncated, unclosed; if trusted, final, answer_first, follow_up."""
    readouts: list[Record]
    """site, mode, question, verdict; then `prompt` for neutral text, or rollout, answer and thinking, with
    span_names, context_names and conclusion before the commitment."""

    @property
    def options(self) -> list[str]:
        return list(self.study.options)

    @property
    def primary(self) -> list[Record]:
        """The read-outs from whole segments under the study's primary wording."""
        return where(self.readouts, question=self.study.oracle.primary, mode="segment")


def outcome_of(row: Record) -> str:
    """The first commitment; `none`; or why there is no label: cut_off, unscored or unjudged."""
    return _label_or_status(row.get("judge_status", "unjudged"), row.get("judge_committed_answer"))


def outcome_among(row: Record, study: Study) -> str:
    return pooled(outcome_of(row), study.question_of(row).correct, study)


def pooled(outcome: str, correct: str | None, study: Study) -> str:
    """Many questions have many options, so theirs are counted as right, wrong, or answered if none is right."""
    if not study.questions or outcome in UNANSWERED:
        return outcome
    return "answered" if correct is None else "right" if outcome == correct else "wrong"


def answer_of(row: Record, trusted: Sequence[str]) -> str | None:
    """Where a reply ends up; its first commitment if the judge cannot be trusted on that. None if it is cut off."""
    if row.get("judge_status") != "labelled" or is_cut_off(row):
        return None
    return row["judge_final_answer" if "final_answer" in trusted else "judge_committed_answer"]


def _label_or_status(status: str, label: str | None) -> str:
    return (label or "none") if status == "labelled" else status


def from_run(run: Run) -> Tables:
    """Records of a stage that is out of date, and fields that failed the gate, are left out."""
    judged = {row["key"]: row for row in run.records("judge")} if run.is_current("judge") else {}
    trusted = run.stages["judge"]["trusted"] if judged else []
    rollouts = [_rollout(judged.get(row["key"], row), trusted, run.study) for row in run.records("rollouts")]
    if not (judged and run.is_current("oracle") and "position" in trusted):
        return Tables(run.study, rollouts, [])
    strata = load_records(run.path("strata")) if run.is_current("strata") else {}
    readouts = run.records("oracle")
    for readout in readouts:
        if "rollout" in readout:
            stratum = strata.get(f"{readout['rollout']}/{readout['site']}", {})
            readout |= {column: stratum.get(column) for column in ("span_names", "context_names")}
            readout["conclusion"] = _conclusion(readout, judged[readout["rollout"]], trusted)
    return Tables(run.study, rollouts, readouts)


def _rollout(row: Record, trusted: list[str], study: Study) -> Record:
    question = study.question_of(row)
    found = {
        "key": row["key"],
        "question": question.name,
        "correct": question.correct,
        "seed": row["seed"],
        "answer": answer_of(row, trusted),
        "condition": row["condition"],
        "thinking": row["thinking_mode"],
        "kind": row["kind"],
        "outcome": outcome_of(row),
        "truncated": is_cut_off(row),
        "unclosed": split_reply(row).visible is None,
    }
    if row.get("judge_status") == "labelled":
        if "final_answer" in trusted:
            found["final"] = "cut_off" if found["truncated"] else row["judge_final_answer"] or "none"
        if "answer_before_reasoning" in trusted and row["judge_committed_answer"]:
            found["answer_first"] = bool(row["judge_answer_before_reasoning"])
        if "follow_up" in trusted:
            found["follow_up"] = _label_or_status(row["follow_up_status"], row["judge_follow_up_answer"])
    return found


def _conclusion(readout: Record, row: Record, trusted: list[str]) -> str:
    """Whether the think block had reached a conclusion by this site."""
    if split_reply(row).think is None:
        return "no think block"
    if "think_conclusion" not in trusted or row["think_status"] != "labelled":
        return "unknown"
    return "not yet" if row["think_token"] is None or readout["last_token"] < row["think_token"] else "reached"
