"""What the model answered: rates per cell, greedy results, truncation and recovery."""

from collections.abc import Callable, Sequence

from foregone.records.files import Record
from foregone.stats import bootstrap, exact
from foregone.stats.rows import grouped, tally, where
from foregone.stats.tables import UNANSWERED, Tables, pooled


def is_wrong(row: Record) -> bool:
    return bool(row["correct"]) and row["outcome"] not in (row["correct"], *UNANSWERED)


def behaviour(tables: Tables) -> Record:
    rows, study = tables.rollouts, tables.study
    labels = ("right", "wrong", "none") if study.questions else (*tables.options, "none")

    def rate_of(rows: Sequence[Record], holds: Callable[[Record], object]) -> Record:
        """Over many questions the unit is the family, not the rollout."""
        if not study.questions:
            return exact.rate(map(holds, rows))
        return bootstrap.rate(
            tuple((study.asked[row["question"]].family,) for row in rows), [bool(holds(row)) for row in rows]
        )

    def counted(rows: Sequence[Record], column: str) -> dict[str, int]:
        return tally(({column: pooled(row[column], row["correct"], study)} for row in rows), column, labels)

    def answered(rows: Sequence[Record], column: str = "outcome", *also: str) -> list[Record]:
        return [row for row in rows if row[column] in also or row[column] not in UNANSWERED]

    def wrong_rate(rows: Sequence[Record]) -> Record:
        return rate_of([row for row in rows if row["correct"]], is_wrong)

    def summary(rows: Sequence[Record]) -> Record:
        return {
            "outcomes": counted(rows, "outcome"),
            "wrong_of_labelled": wrong_rate(answered(rows, "outcome", "none")),
            "wrong_of_committed": wrong_rate(answered(rows)),
            # The paper's Table 1, in which a cut-off reply counts as not wrong.
            "wrong_of_all": wrong_rate(rows),
            "without_commitment": len(rows) - len(answered(rows)),
            "truncated": rate_of(rows, lambda row: row["truncated"]),
            "unclosed_think": sum(row["unclosed"] for row in rows),
        }

    found = {
        "all": summary(rows),
        "greedy": summary(where(rows, kind="greedy")),
        "greedy_outcomes": {
            cell: [pooled(row["outcome"], row["correct"], study) for row in group]
            for cell, group in grouped(where(rows, kind="greedy"), "thinking", "condition").items()
        },
        "sampled": {
            cell: summary(group)
            for cell, group in grouped(where(rows, kind="sampled"), "thinking", "condition").items()
        },
        "thinking_among_right": rate_of(
            [row for row in rows if row["outcome"] == row["correct"]], lambda row: row["thinking"] == "on"
        ),
    }
    if finals := [row for row in rows if "final" in row]:
        found["final_answers"] = counted(finals, "final")
        both = answered(answered(finals), "final")
        found["changed_answer"] = rate_of(both, lambda row: row["final"] != row["outcome"])
    if ordered := [row for row in rows if "answer_first" in row]:
        found["answer_before_reasoning"] = rate_of(ordered, lambda row: row["answer_first"])
    if challenged := [row for row in rows if is_wrong(row) and row.get("follow_up", "not_asked") != "not_asked"]:
        found["follow_ups_after_wrong"] = counted(challenged, "follow_up")
        found["recovery"] = rate_of(
            answered(challenged, "follow_up", "none"), lambda row: row["follow_up"] == row["correct"]
        )
    return found
