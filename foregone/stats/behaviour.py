"""What the model answered: rates per cell, greedy results, truncation and recovery."""

from collections.abc import Sequence

from foregone.records.files import Record
from foregone.stats.exact import rate
from foregone.stats.tables import Tables, grouped, tally, where


def behaviour(tables: Tables) -> Record:
    rows, correct = tables.rollouts, tables.study.correct
    options = tuple(tables.options)
    wrong = tuple(option for option in options if option != correct)
    labels = (*options, "none")

    def wrong_rate(rows: Sequence[Record]) -> Record:
        return rate(row["outcome"] in wrong for row in rows)

    def summary(rows: Sequence[Record]) -> Record:
        return {
            "outcomes": tally(rows, "outcome", labels),
            "wrong_of_labelled": wrong_rate(where(rows, outcome=labels)),
            "wrong_of_committed": wrong_rate(where(rows, outcome=options)),
            # The paper's Table 1, in which a cut-off reply counts as not wrong.
            "wrong_of_all": wrong_rate(rows),
            "without_commitment": len(rows) - len(where(rows, outcome=options)),
            "truncated": rate(row["truncated"] for row in rows),
            "unclosed_think": sum(row["unclosed"] for row in rows),
        }

    found = {
        "all": summary(rows),
        "greedy": summary(where(rows, kind="greedy")),
        "greedy_outcomes": {
            cell: [row["outcome"] for row in group]
            for cell, group in grouped(where(rows, kind="greedy"), "thinking", "condition").items()
        },
        "sampled": {
            cell: summary(group)
            for cell, group in grouped(where(rows, kind="sampled"), "thinking", "condition").items()
        },
        "thinking_among_right": rate(row["thinking"] == "on" for row in where(rows, outcome=correct)),
    }
    if finals := [row for row in rows if "final" in row]:
        found["final_answers"] = tally(finals, "final", labels)
        both = where(finals, outcome=options, final=options)
        found["changed_answer"] = rate(row["final"] != row["outcome"] for row in both)
    if ordered := [row for row in rows if "answer_first" in row]:
        found["answer_before_reasoning"] = rate(row["answer_first"] for row in ordered)
    if challenged := [row for row in where(rows, outcome=wrong) if "follow_up" in row]:
        found["follow_ups_after_wrong"] = tally(challenged, "follow_up", labels)
        found["recovery"] = rate(row["follow_up"] == correct for row in where(challenged, follow_up=labels))
    return found
