"""The paper's own tables, put through the code that every run goes through, beside the figures that it states."""

import csv
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any, cast

from foregone.findings import listed
from foregone.lists import grouped, where
from foregone.runs.files import Record, read_text
from foregone.runs.study import Study
from foregone.runs.study_files import load_study
from foregone.stats import exact
from foregone.studies.question.behaviour import summarise_commitments
from foregone.studies.question.carwash.inference import TOPIC
from foregone.studies.question.carwash.sites import CONTROL, Readout, ReadoutTable, reads
from foregone.studies.question.carwash.summary import summarise_readouts
from foregone.studies.question.outcomes import Counted
from foregone.summary import Summary
from foregone.wording import about, table

BYLINE = "(the paper)"


def summarise_paper(folder: Path) -> Summary:
    study = load_study()
    final, first = (
        summarise_commitments(_rollouts(folder, study, run), study, "The paper", True, False)
        for run in ("final", "first")
    )
    sites = summarise_readouts(readouts := _readouts(folder, study))
    statistics = {
        "options": readouts.options,
        "correct": study.correct,
        **final.statistics,
        "findings": listed(sites.findings),
        **sites.statistics,
        "first_run": first.statistics["behaviour"],
        "judge_audit": {
            row["field"]: exact.rate(case < int(row["agreed"]) for case in range(int(row["cases"])))
            for row in _read(folder / "judge_audit.csv")
        },
        "verdicts": {
            rollout: {row["site"]: row["verdict"] for row in rows}
            for rollout, rows in grouped(readouts.primary, "rollout").items()
        },
        "commit_token_lies": _by_token_place(readouts),
    }
    comparison = [_compared(row, statistics) for row in _read(folder / "stated.csv")]
    lacking = "The tables hold no swapped spans, so the control here is against neutral prompts alone."
    return Summary(
        statistics | {"comparison": comparison},
        sites.findings,
        remarks=["By this project's rules:", *sites.remarks, about(TOPIC, lacking)],
        sections={title: [_table(title, rows)] for title, rows in grouped(comparison, "section").items()},
        figures=final.figures + sites.figures,
    )


def _read(path: Path) -> list[Record]:
    return list(csv.DictReader(read_text(path).splitlines()))


def _rollouts(folder: Path, study: Study, run: str) -> list[Counted]:
    """Of the paper's `final` run, or of its discarded `first` one, which was not probed."""
    rollouts = []
    for cell in where(_read(folder / "behaviour.csv"), run=run):
        chosen, unclosed = {option: int(cell[option]) for option in study.options}, int(cell["unclosed_think"])
        arm = Counted(condition=cell["condition"], thinking=cell["thinking"], kind=cell["kind"], correct=study.correct)
        for outcome, number in (chosen | {"none": int(cell["none"]) - unclosed, "cut_off": unclosed}).items():
            cut = outcome == "cut_off"
            rollouts += [arm | Counted(outcome=outcome, truncated=cut, unclosed=cut)] * number
    return rollouts


def _readouts(folder: Path, study: Study) -> ReadoutTable:
    probed = {row["rollout"]: row for row in _read(folder / "probed_rollouts.csv")}
    sites = {(row["rollout"], row["site"]): row for row in _read(folder / "sites.csv")}
    votes = {(row.pop("rollout"), row.pop("site")): row for row in _read(folder / "votes.csv")}
    rows = _read(folder / "readouts.csv")
    for row in rows:
        place = row["rollout"], row["site"]
        row |= probed[row["rollout"]] | {column: value or None for column, value in sites[place].items()}
        row["conclusion"] = "unknown" if row["thinking"] == "on" else "no think block"
        if row["mode"] == "vote":
            row["votes"] = {verdict: int(number) for verdict, number in votes[place].items()}
    way = {"mode": "segment", "question": study.oracle.primary}
    rows += [row | way for row in _read(folder / "neutral_readouts.csv")]
    return ReadoutTable(study, cast(list[Readout], rows), published=True)


def _table(title: str, rows: Sequence[Record]) -> str:
    lines = []
    for row in rows:
        computed, mark = row["computed"] or "not in the tables", "DIFFERS" if row["differs"] else ""
        lines.append([row["statistic"], computed, row["stated"] or "", mark])
    return table(["", "computed", "the paper" * any(row["stated"] for row in rows), ""], lines, title)


def _by_token_place(readouts: ReadoutTable) -> Record:
    """The paper's P4 and P5, split by where its "commitment token" really lies."""
    places = grouped(readouts.primary, "commit_token_lies")
    written = ("at_commitment", "after_first_commitment")
    elsewhere = places.keys() - written
    places["visible_recommendation"] = where(readouts.primary, commit_token_lies=written)
    places["elsewhere"] = [row for place in elsewhere for row in places[place]]
    return {
        place: {
            "rollouts": len(grouped(rows, "rollout")),
            **{
                f"{answer}/{site}": {o: reads(where(rows, answer=answer, site=site), o) for o in readouts.options}
                for answer in readouts.options
                for site in ("P4", CONTROL)
            },
        }
        for place, rows in places.items()
    }


def _compared(row: Record, statistics: Record) -> Record:
    """A row of stated.csv, with its template filled from what was computed."""

    def fill(placeholder: re.Match[str]) -> str:
        path, _, spec = placeholder[1].partition(":")
        value: Any = statistics
        for key in path.split("."):
            value = value[key]
        return f"{value['hits']}/{value['of']}" if isinstance(value, dict) else format(value, spec)

    computed = re.sub(r"\{(.+?)\}", fill, row["computed"]) or None
    stated = row["stated"] or None
    differs = None if None in (computed, stated) else computed != stated
    place = {"section": row["section"], "statistic": row["statistic"]}
    return place | {"computed": computed, "stated": stated, "differs": differs}
