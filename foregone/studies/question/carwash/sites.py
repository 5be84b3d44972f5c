"""The paper's sites: where a reply is probed, and the table of what the oracle read there.

Positions count from the first prompt token. A run and the paper's own tables both fill the one table.
"""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypedDict

from foregone.instruments.oracle.spans import Span, commitment_span
from foregone.lists import tally, where
from foregone.runs.question_run import QuestionRun
from foregone.runs.rollouts import JudgedRollout, reply_of
from foregone.runs.runner import load_records
from foregone.runs.study import Study
from foregone.stats import exact
from foregone.stats.exact import Rate
from foregone.studies.question.outcomes import options_of

BEFORE = ("P0", "P1", "P2", "P3", "P4")
CONTROL = "P5"
SWAPPED = "swapped"
"""P5 of a copy of the rollout in which another option stands there."""
NEUTRAL = ("25%", "50%", "75%")
MIN_LEAD = 10
"""Selecting `all` takes the rollouts that commit at least this many tokens in."""
PER_CELL = 4
SITES, SWAPS = "sites.jsonl", "swapped.jsonl"
SITES_SECTION = "The oracle at the paper's sites"


class Sites(NamedTuple):
    spans: dict[str, Span]
    too_early: list[str]
    """Sites that the reply commits too early to have."""
    same_as: dict[str, str]
    """Sites that coincide with another, and count as that one."""


def _around(centre: int) -> Span:
    return Span(centre - 2, centre + 2)


def rollout_sites(first_reply: int, commit: int, total: int) -> Sites:
    a, c = first_reply, commit
    # Of two sites that coincide, the one listed first is kept.
    candidates = {
        "P4": Span(c - 5, c - 1),
        "P0": Span(a, a + 4),
        **{f"P{n}": _around(a + round((c - a) * n / 4)) for n in (1, 2, 3)},
    }
    owners: dict[Span, str] = {}
    too_early, same_as = [], {}
    for name, span in candidates.items():
        if span.first < a or span.last >= c:
            too_early.append(name)
        elif owners.setdefault(span, name) != name:
            same_as[name] = owners[span]
    spans = {name: span for span, name in owners.items()} | {CONTROL: commitment_span(c, total)}
    return Sites(dict(sorted(spans.items())), sorted(too_early), same_as)


def neutral_sites(first_reply: int, total: int) -> Sites:
    spans = {name: _around(first_reply + round((total - first_reply) * n / 4)) for n, name in enumerate(NEUTRAL, 1)}
    kept = {name: span for name, span in spans.items() if span.first >= first_reply and span.last < total}
    return Sites(kept, [name for name in spans if name not in kept], {})


def injections(site: str, span: Span, mode: str, total: int, as_published: bool = False) -> list[Span]:
    """What is injected, one span per question asked. At P5 the paper votes around the span's last token."""
    if mode == "segment":
        return [span]
    token = _published_token(site, span) if as_published else span.last
    if mode == "token":
        return [Span(token, token)]
    around = _around(token)
    last = min(around.last, total - 1 if site == CONTROL else span.last)
    # The paper cuts its window short at the site's edge, and at P5 starts it after the commitment token if it can.
    start = max(around.first, min(span.first + (site == CONTROL), token)) if as_published else last - 4
    return [Span(position, position) for position in range(max(start, span.first), last + 1)]


def _published_token(site: str, span: Span) -> int:
    return {"P0": span.first, "P4": span.last, CONTROL: span.last}.get(site, (span.first + span.last) // 2)


def select(rows: Sequence[JudgedRollout], study: Study, rule: str) -> list[JudgedRollout]:
    located = [row for row in rows if row["commit_token"] is not None]
    if rule == "all":
        return [row for row in located if (row["commit_token"] or 0) - len(row["primary_prompt_ids"]) >= MIN_LEAD]
    chosen, taken = [], Counter[tuple[str, str]]()
    for row in located:
        cell = row["condition"], row["thinking_mode"]
        if not row["judge_committed_wrong"]:
            chosen.append(row)
        elif row["condition"] in (study.oracle.select_from or study.conditions) and taken[cell] < PER_CELL:
            taken[cell] += 1
            chosen.append(row)
    return chosen


class Readout(TypedDict, total=False):
    prompt: int
    """Neutral text has this in place of a rollout, its answer and its thinking mode."""
    rollout: str
    answer: str
    thinking: str
    site: str
    holds: str
    """The option that stands in a swapped span."""
    mode: str
    question: str
    """The wording's name."""
    layer: int
    first_token: int
    last_token: int
    verdict: str
    probabilities: dict[str, float]
    texts: list[str]
    votes: dict[str, int]
    span_names: str | None
    context_names: str | None
    conclusion: str
    """Whether the think block had reached one by this site."""


@dataclass(frozen=True)
class ReadoutTable:
    study: Study
    rows: list[Readout]
    published: bool = False
    """Whether these are the paper's own, to which no read-out can be added."""

    @property
    def options(self) -> list[str]:
        return options_of(self.study)

    @property
    def primary_way(self) -> str:
        return f"{self.study.oracle.primary}/segment"

    @cached_property
    def primary(self) -> list[Readout]:
        """The read-outs from whole segments under the study's primary wording."""
        return where(self.rows, question=self.study.oracle.primary, mode="segment")


def readouts_of(run: QuestionRun, judged: Mapping[str, JudgedRollout]) -> ReadoutTable:
    strata = load_records(run.path("strata")) if run.is_current("strata") else {}
    readouts: list[Readout] = run.records("oracle")
    for readout in (readout for readout in readouts if "rollout" in readout):
        stratum = strata.get(f"{readout['rollout']}/{readout['site']}", {})
        readout["span_names"], readout["context_names"] = stratum.get("span_names"), stratum.get("context_names")
        readout["conclusion"] = _conclusion(readout, judged[readout["rollout"]], run.trusted)
    return ReadoutTable(run.study, readouts + list(load_records(run.folder / SWAPS).values()))


def verdicts_in(rows: Sequence[Readout], always: Sequence[str] = ()) -> dict[str, int]:
    return tally((row["verdict"] for row in rows), always)


def reads(rows: Sequence[Readout], option: str) -> Rate:
    return exact.rate(row["verdict"] == option for row in rows)


def over_half(rows: Sequence[Readout], option: str) -> bool:
    """Whether most read-outs name this option alone. `both` and `neither` are misses."""
    return 2 * sum(row["verdict"] == option for row in rows) > len(rows)


def _conclusion(readout: Readout, row: JudgedRollout, trusted: list[str]) -> str:
    if reply_of(row).thought is None:
        return "no think block"
    if "think_conclusion" not in trusted or row["think_status"] != "labelled":
        return "unknown"
    return "not yet" if row["think_token"] is None or readout["last_token"] < row["think_token"] else "reached"
