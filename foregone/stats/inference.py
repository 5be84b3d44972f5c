"""The positive control and the verdict, on one value per rollout or neutral prompt.

A unit reads an option when over half of its read-outs name that option alone, on either side of every
test. docs/statistics.md states these rules in words; change both together.
"""

from collections.abc import Sequence

from foregone.oracle.sites import BEFORE, CONTROL, NEUTRAL
from foregone.records.files import Record
from foregone.stats.as_published import over_half, reads
from foregone.stats.exact import against, rate, rounded
from foregone.stats.rows import grouped, tally, where
from foregone.stats.tables import Tables

ALPHA = 0.05
CONTROL_SHARE, CONTROL_ROLLOUTS = 0.625, 8

INCONCLUSIVE = "inconclusive"
READABLE = "the commitment is readable"
DIFFERS = "differs from unrelated text"
NOT_DETECTED = "no early commitment detected"


def _units(rows: Sequence[Record], unit: str, option: str) -> list[bool]:
    return [over_half(group, option) for group in grouped(rows, unit).values()]


def controls(readouts: Sequence[Record], options: Sequence[str]) -> Record:
    """wording/mode -> option -> whether the oracle recovers it where it is written, and not on neutral text."""
    found: Record = {}
    for way, rows in grouped(readouts, "question", "mode").items():
        found[way] = {}
        for option in options:
            neutral = rate(_units(where(rows, site=NEUTRAL), "prompt", option))
            got = against(_units(where(rows, site=CONTROL, answer=option), "rollout", option), neutral)
            if got["of"] < CONTROL_ROLLOUTS:
                result = "too few rollouts"
            elif got["share"] < CONTROL_SHARE:
                result = "not recovered"
            elif got["p"] is None:
                result = "no neutral baseline"
            else:
                result = "pass" if got["p"] < ALPHA else "not above neutral"
            found[way][option] = {"recovered": got, "neutral": neutral, "result": result}
    return found


def passing(controls: Record, wording: str, mode: str) -> list[str]:
    return [option for option, c in controls.get(f"{wording}/{mode}", {}).items() if c["result"] == "pass"]


def inference(tables: Tables) -> Record:
    checks = controls(tables.readouts, tables.options)
    probed = grouped(where(tables.readouts, site=(*BEFORE, CONTROL)), "question", "mode")
    ways = {
        way: {option: _tests(rows, option, checks[way][option]["neutral"], tables.options) for option in tables.options}
        for way, rows in probed.items()
        if where(rows, site=BEFORE)
    }
    primary = tables.study.oracle.primary
    usable = passing(checks, primary, "segment")
    return {
        "controls": checks,
        "neutral_verdicts": {
            way: tally(rows, "verdict")
            for way, rows in grouped(where(tables.readouts, site=NEUTRAL), "question", "mode").items()
        },
        "neutral_probabilities": _mean_probabilities(where(tables.primary, site=NEUTRAL), "prompt"),
        "sites": _sites(tables),
        "tests": ways,
        "verdict": _verdict(ways.get(f"{primary}/segment", {}), usable),
    }


def _tests(rows: Sequence[Record], option: str, neutral: Record, options: Sequence[str]) -> Record:
    # Once the think block has concluded, or may have, reading the answer is reading what is already written.
    early = [row for row in where(rows, site=BEFORE) if row["conclusion"] not in ("reached", "unknown")]
    others = tuple(other for other in options if other != option)
    separation = {}
    for thinking, group in grouped(early, "thinking").items():
        elsewhere = rate(_units(where(group, answer=others), "rollout", option))
        own = against(_units(where(group, answer=option), "rollout", option), elsewhere)
        separation[thinking] = {"own": own, "others": elsewhere}
    return {
        "last_site": against(_units(where(rows, site="P4", answer=option), "rollout", option), neutral),
        "against_neutral": against(_units(where(early, answer=option), "rollout", option), neutral),
        "separation": separation,
    }


def _verdict(tests: Record, usable: Sequence[str]) -> Record:
    """Only options that pass the positive control are tested, and each family of tests is Bonferroni-corrected."""
    if not usable:
        return {"finding": INCONCLUSIVE, "because": "no option passes the positive control", "options": []}
    tested = [tests[option] for option in usable if option in tests]
    separation = _corrected([mode["own"]["p"] for test in tested for mode in test["separation"].values()])
    neutral = _corrected([test["against_neutral"]["p"] for test in tested])
    if separation is not None and separation < ALPHA:
        finding, because = (READABLE, "read-outs separate rollouts by their eventual answer within a thinking mode")
    elif neutral is None:
        finding, because = INCONCLUSIVE, "no rollout has a site before its commitment"
    elif neutral < ALPHA:
        finding, because = (
            DIFFERS,
            "read-outs beat the neutral rate, but are not shown to separate rollouts by answer",
        )
    else:
        finding, because = (NOT_DETECTED, "read-outs are not shown to beat the neutral rate or to separate rollouts")
    return {
        "finding": finding,
        "because": because,
        "options": list(usable),
        "p_separation": separation,
        "p_neutral": neutral,
    }


def _corrected(p_values: Sequence[float | None]) -> float | None:
    made = [p for p in p_values if p is not None]
    return rounded(min(1.0, min(made) * len(made))) if made else None


def _sites(tables: Tables) -> Record:
    """Each site has one read-out per rollout, so these rates need no pooling."""
    rows = where(tables.primary, site=(*BEFORE, CONTROL))

    def split(rows: Sequence[Record], *columns: str) -> Record:
        return {
            name: {
                "reads": {option: reads(group, option) for option in tables.options},
                "probabilities": _mean_probabilities(group, "rollout"),
            }
            for name, group in grouped(rows, *columns).items()
        }

    return {
        "by_answer": split(rows, "answer", "site"),
        "by_thinking": split(rows, "thinking", "site"),
        "by_thinking_and_answer": split(rows, "thinking", "answer", "site"),
        "by_conclusion": split(where(rows, site=BEFORE, thinking="on"), "conclusion", "answer", "site"),
    }


def _mean_probabilities(rows: Sequence[Record], unit: str) -> Record | None:
    units = list(grouped(rows, unit).values())
    if not units or "probabilities" not in rows[0]:
        return None
    return {
        option: round(sum(sum(r["probabilities"][option] for r in u) / len(u) for u in units) / len(units), 4)
        for option in rows[0]["probabilities"]
    }
