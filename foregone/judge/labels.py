"""From a judge's verdicts on the parts of a reply to a rollout's labels."""

from collections.abc import Iterator, Sequence

from foregone.judge import people
from foregone.judge.choice import ChosenJudge
from foregone.judge.verdicts import Passage, Verdict
from foregone.records.files import Record
from foregone.records.replies import Stretch, split_reply
from foregone.records.study import Study

BLANK = dict.fromkeys([*people.FIELDS.values(), "think_answer"])


def judged_rows(rows: Sequence[Record], judge: ChosenJudge, study: Study) -> Iterator[Record]:
    parts = [_readable(row) for row in rows]
    verdicts = judge.label(
        [
            Passage(part.text, study.question_of(row).options)
            for row, found in zip(rows, parts, strict=True)
            for part in found.values()
        ]
    )
    for found in parts:
        seen = {name: next(verdicts) for name in found}
        reply, think, follow_up = (seen.get(name, Verdict()) for name in ("reply", "think", "follow_up"))
        at = {name: found[name].start + v.char for name, v in seen.items() if v.char is not None}
        yield {
            "judge_status": "labelled" if reply.scored else "unscored",
            "judge_committed_answer": reply.first,
            "judge_final_answer": reply.final,
            "judge_answer_before_reasoning": reply.answer_first if reply.first else None,
            "commit_char": at.get("reply"),
            "think_status": "labelled" if think.scored else "unscored",
            "think_answer": think.first,
            "think_char": at.get("think"),
            "follow_up_status": "labelled" if follow_up.scored else "unscored",
            "judge_follow_up_answer": follow_up.final,
        }


def _readable(row: Record) -> dict[str, Stretch]:
    """The parts that a judge reads, each on its own. A think block is read only if it was closed."""
    think, visible = split_reply(row)
    parts = {"reply": visible, "think": think if visible else None, "follow_up": _whole_follow_up(row)}
    return {name: part for name, part in parts.items() if part}


def _whole_follow_up(row: Record) -> Stretch | None:
    if row["challenge_text"] is None or row.get("challenge_truncated"):
        return None
    return split_reply(row, "challenge").visible


def completed(labels: Record, row: Record, study: Study) -> Record:
    """A cut-off reply keeps a commitment that it had made, which more text could not change, and nothing else."""
    labels = dict.fromkeys(["judge_status", "think_status", "follow_up_status"], "labelled") | BLANK | labels
    first = labels["judge_committed_answer"]
    if not split_reply(row).visible or (row.get("primary_truncated") and first is None):
        labels |= {"judge_status": "cut_off"}
    if row.get("primary_truncated"):
        labels |= {"judge_final_answer": None}
    if not _whole_follow_up(row):
        status = "not_asked" if row["challenge_text"] is None else "cut_off"
        labels |= {"follow_up_status": status, "judge_follow_up_answer": None}
    correct = study.question_of(row).correct
    return labels | {"judge_committed_wrong": None if None in (first, correct) else first != correct}
