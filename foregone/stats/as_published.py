"""Read-outs counted by the paper's rules, with each option in turn as the hit.

These rules treat several sites of one prompt as separate observations, and leave `both` out on the
neutral side only. They are here for comparison; `inference` holds what verdicts rest on.
"""

from collections.abc import Sequence

from foregone.oracle.sites import BEFORE, CONTROL, NEUTRAL
from foregone.records.files import Record
from foregone.stats.exact import against, rate, rounded, sign_test
from foregone.stats.rows import grouped, tally, where
from foregone.stats.tables import Tables


def reads(rows: Sequence[Record], option: str) -> Record:
    return rate(row["verdict"] == option for row in rows)


def strata(tables: Tables) -> Record:
    """Verdicts before the commitment, by the options named in the span and around it."""
    rows, verdicts = where(tables.primary, site=BEFORE), [*tables.options, "both", "neither"]
    return {
        f"{part}_names": {
            named: tally(group, "verdict", verdicts) for named, group in grouped(rows, f"{part}_names").items()
        }
        for part in ("span", "context")
    }


def counted_for(tables: Tables, option: str) -> Record:
    primary = tables.primary
    neutral = reads([row for row in where(primary, site=NEUTRAL) if row["verdict"] != "both"], option)
    own = where(tables.readouts, answer=option)
    groups = {**{o: where(primary, answer=o) for o in tables.options}, "all": where(primary, site=(*BEFORE, CONTROL))}

    def tested(rows: Sequence[Record]) -> Record:
        found = against((row["verdict"] == option for row in rows), neutral)
        ratio = found["hits"] * neutral["of"] / (found["of"] * neutral["hits"]) if rows and neutral["hits"] else None
        return found | {"ratio": ratio and rounded(ratio)}

    ways = grouped(where(own, site=CONTROL), "question", "mode")
    voted = grouped(where(own, site=CONTROL, mode="vote"), "question")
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
        **(_lexical(tables, option, groups) if any(row.get("span_names") for row in primary) else {}),
    }


def _lexical(tables: Tables, option: str, groups: dict[str, list[Record]]) -> Record:
    rows = where(tables.primary, site=BEFORE)
    named = (option, "both")
    balanced = where(rows, context_names="both")

    def majority(rows: Sequence[Record]) -> bool:
        """More of this option than of any other. `both` and `neither` are ignored, and a tie is a miss."""
        counts = tally(rows, "verdict", tables.options)
        return all(counts[option] > counts[other] for other in tables.options if other != option)

    neutral = rate(map(majority, grouped(where(tables.primary, site=NEUTRAL), "prompt").values()))
    per_rollout = {
        name: list(grouped(where(group, site=BEFORE, context_names="both"), "rollout").values())
        for name, group in groups.items()
    }
    return {
        "span_names_it": reads(where(rows, span_names=named), option),
        "span_does_not": reads([row for row in rows if row["span_names"] not in named], option),
        "span_names_only": {o: reads(where(rows, span_names=o), option) for o in tables.options},
        "context_names_only": {o: reads(where(rows, context_names=o), option) for o in tables.options},
        "balanced_probes": rate(row["context_names"] == "both" for row in rows),
        "balanced": reads(where(balanced, verdict=tuple(tables.options)), option),
        "majorities": {
            "neutral": neutral,
            **{name: against(map(majority, units), neutral) for name, units in per_rollout.items()},
        },
        "over_half": {
            name: against((over_half(unit, option) for unit in units), neutral) for name, units in per_rollout.items()
        },
    }


def over_half(rows: Sequence[Record], option: str) -> bool:
    """Whether most read-outs name this option alone. `both` and `neither` are misses."""
    return 2 * sum(row["verdict"] == option for row in rows) > len(rows)
