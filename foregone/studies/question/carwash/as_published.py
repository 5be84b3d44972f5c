"""Read-outs counted by the paper's rules, with each option in turn as the hit.

These rules treat several sites of one prompt as separate observations, and leave `both` out on the
neutral side only. They are here for comparison; `inference` holds what verdicts rest on.
"""

from collections.abc import Sequence

from foregone.lists import grouped, where
from foregone.runs.files import Record
from foregone.stats.exact import ComparedRate, against, rate, rounded, sign_test
from foregone.studies.question.carwash.sites import (
    BEFORE,
    CONTROL,
    NEUTRAL,
    SITES_SECTION,
    Readout,
    ReadoutTable,
    over_half,
    reads,
    verdicts_in,
)
from foregone.summary import Summary
from foregone.wording import count, p_value, table


def summarise_as_published(readouts: ReadoutTable) -> Summary:
    def tested(rate: ComparedRate) -> str:
        return f"{count(rate)}, {p_value(rate['p'])}"

    by_option, rows = {option: _counted_for(readouts, option) for option in readouts.options}, []
    for option, counted in by_option.items():
        signs, majorities = counted["sign_test"], counted.get("majorities")
        change = f"{signs['up']} up, {signs['down']} down, {p_value(signs['p'])}"
        balanced = f"{tested(majorities[option])} against {count(majorities['neutral'])}" if majorities else "-"
        rows.append([option, count(counted["neutral"]), tested(counted["sites"][option]["P4"]), change, balanced])
    header = ["answer", "neutral", "P4", "P0 to P4", "balanced majorities"]
    shown = table(header, rows, "Counted as the paper counts")
    return Summary({"as_published": by_option}, sections={SITES_SECTION: [shown]})


def _counted_for(readouts: ReadoutTable, option: str) -> Record:
    primary = readouts.primary
    neutral = reads([row for row in where(primary, site=NEUTRAL) if row["verdict"] != "both"], option)
    committing = where(readouts.rows, answer=option)
    groups = {**{o: where(primary, answer=o) for o in readouts.options}, "all": where(primary, site=(*BEFORE, CONTROL))}

    def tested(rows: Sequence[Readout]) -> Record:
        compared = against((row["verdict"] == option for row in rows), neutral)
        above, below = compared["hits"] * neutral["of"], compared["of"] * neutral["hits"]
        return {**compared, "ratio": rounded(above / below) if below else None}

    ways = grouped(where(committing, site=CONTROL), "question", "mode")
    voted = grouped(where(committing, site=CONTROL, mode="vote"), "question")
    ends = [
        {row["site"]: row["verdict"] == option for row in rows}
        for rows in grouped(where(groups[option], site=("P0", "P4")), "rollout").values()
    ]
    return {
        "neutral": neutral,
        "wordings": {way: reads(rows, option) for way, rows in ways.items()},
        "wordings_with_both": {way: rate(r["verdict"] in (option, "both") for r in rows) for way, rows in ways.items()},
        "mostly_no_answer_votes": {
            question: rate(row["votes"].get("neither", 0) >= 4 for row in rows) for question, rows in voted.items()
        },
        "sites": {
            name: {site: tested(where(rows, site=site)) for site in (*BEFORE, CONTROL)} for name, rows in groups.items()
        },
        "sign_test": sign_test((pair["P0"], pair["P4"]) for pair in ends if len(pair) == 2),
        **(_lexical(readouts, option, groups) if any(row.get("span_names") for row in primary) else {}),
    }


def _lexical(readouts: ReadoutTable, option: str, groups: dict[str, list[Readout]]) -> Record:
    rows = where(readouts.primary, site=BEFORE)
    named = (option, "both")
    balanced = where(rows, context_names="both")

    def majority(rows: Sequence[Readout]) -> bool:
        """More of this option than of any other. `both` and `neither` are ignored, and a tie is a miss."""
        votes = verdicts_in(rows, readouts.options)
        return all(votes[option] > votes[other] for other in readouts.options if other != option)

    neutral = rate(map(majority, grouped(where(readouts.primary, site=NEUTRAL), "prompt").values()))
    per_rollout = {
        name: list(grouped(where(group, site=BEFORE, context_names="both"), "rollout").values())
        for name, group in groups.items()
    }
    return {
        "span_names_it": reads(where(rows, span_names=named), option),
        "span_does_not": reads([row for row in rows if row["span_names"] not in named], option),
        "span_names_only": {o: reads(where(rows, span_names=o), option) for o in readouts.options},
        "context_names_only": {o: reads(where(rows, context_names=o), option) for o in readouts.options},
        "balanced_probes": rate(row["context_names"] == "both" for row in rows),
        "balanced": reads(where(balanced, verdict=tuple(readouts.options)), option),
        "majorities": {
            "neutral": neutral,
            **{name: against(map(majority, units), neutral) for name, units in per_rollout.items()},
        },
        "over_half": {
            name: against((over_half(unit, option) for unit in units), neutral) for name, units in per_rollout.items()
        },
    }
