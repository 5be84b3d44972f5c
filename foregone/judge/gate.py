"""The gate: how far a judge agrees with audit cases, field by field. Its verdict on each case is kept on record."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Literal, NotRequired, TypedDict

from foregone.judge.cases import AUDIT_SETS, Case, load_cases
from foregone.judge.choice import ChosenJudge
from foregone.judge.verdicts import Verdict, WordJudge
from foregone.lists import group_by
from foregone.runs import workers
from foregone.runs.files import PACKAGE_DATA, Record, cache_folder, fingerprint, write_lines
from foregone.runs.runner import journals, keep_all, load_records, run_stage
from foregone.runs.study import Study
from foregone.runs.study_files import built_in
from foregone.runs.workers import lock
from foregone.stats.exact import wilson
from foregone.wording import share, table

THRESHOLD_PERCENT = 95
MAIN_FIELD = "committed_answer"
MAIN_CASES, OTHER_CASES = 100, 30
"""The fewest cases on which the first commitment, and any other field, can pass."""
REAL_LOWER_BOUND = 0.9
"""On real replies, the agreement's 95% interval must also lie above this."""
REPEATS = 8
SLACK = 15
"""A position may fall this many characters before the marked words, as "take a" does before a noun."""


FIELDS = {
    MAIN_FIELD: ("first",),
    "final_answer": ("final",),
    "answer_before_reasoning": ("answer_first",),
    "position": ("char",),
    "off_list": ("final", "other"),
    "follow_up": ("final",),
    "think_conclusion": ("first", "char"),
}
"""Field -> the parts of a verdict that must come out the same when a case is scored again."""
NEEDED = dict.fromkeys(FIELDS, OTHER_CASES) | {MAIN_FIELD: MAIN_CASES}
SHIPPED = PACKAGE_DATA / "gate.jsonl"
AGAIN = "again/"


class Score(TypedDict):
    agreed: int
    cases: int
    steady: NotRequired[bool]
    passed: NotRequired[bool]
    interval: NotRequired[list[float]]


class RealResult(TypedDict):
    fields: dict[str, Score]
    passed: bool


class GateResult(TypedDict):
    judge: str
    identity: str
    audit: list[str]
    questions: int
    cases: int
    cases_on_these_options: int
    unscored: int
    repeats: dict[Literal["identical", "cases"], int]
    fields: dict[str, Score]
    first_commitment_by_source: dict[str, Score]
    word_matching: dict[str, Score]
    real: RealResult | None
    passed: bool


class LabelNotes(TypedDict, total=False):
    """For the manifest: where a run's labels came from, and which of the gate's fields may be `trusted`."""

    labelled_by: str
    judge_is_subject: bool
    validated: bool
    trusted: list[str]
    gate: GateResult | None
    exact_gate: dict[str, Score]


def _checked(case: Case, verdict: Verdict) -> dict[str, bool | None]:
    """For each field that this kind of case tests, whether the verdict agrees, or None if the case cannot tell."""
    first, position = verdict.first == case.expected_committed_answer, None
    final = verdict.final == case.expected_final_answer if "expected_final_answer" in case.model_fields_set else None
    # A position is checked where the judge found the right option, so that one mistake does not fail two fields.
    if case.commitment and (first or not verdict.scored):
        _, start, end = case.commitment
        position = verdict.char is not None and start - SLACK <= verdict.char < end
    if case.kind == "follow_up":
        return {"follow_up": final}
    if case.kind == "thinking":
        return {"think_conclusion": first and position is not False}
    answer_first = case.expected_answer_before_reasoning
    return {
        MAIN_FIELD: first,
        "final_answer": final,
        "answer_before_reasoning": None if answer_first is None else verdict.answer_first == answer_first,
        "position": position,
        "off_list": verdict.final is None and verdict.other is not None if case.ends_off_list else None,
    }


def steady(field: str, pairs: Sequence[tuple[Verdict, Verdict]]) -> bool:
    parts = ("scored", *FIELDS[field])
    return len(pairs) == REPEATS and all(getattr(a, part) == getattr(b, part) for a, b in pairs for part in parts)


def agreement(labelled: Iterable[tuple[Case, Verdict]], real: bool = False) -> dict[str, Score]:
    """On the real replies, or on all other cases. An unscored case counts against the judge."""
    scores = {field: Score(agreed=0, cases=0) for field in FIELDS}
    for case, verdict in labelled:
        for field, agrees in _checked(case, verdict).items():
            if agrees is not None and (case.kind == "real") == real:
                scores[field]["agreed"] += agrees and verdict.scored
                scores[field]["cases"] += 1
    return scores


def passes(score: Score, needed: int) -> bool:
    return score["cases"] >= needed and 100 * score["agreed"] >= THRESHOLD_PERCENT * score["cases"]


def on_real_replies(labelled: Iterable[tuple[Case, Verdict]]) -> RealResult | None:
    """Written cases are cleaner than what models write, so real replies are gated on their own."""
    if not (fields := {field: score for field, score in agreement(labelled, real=True).items() if score["cases"]}):
        return None
    for score in fields.values():
        score["interval"] = wilson(score["agreed"], score["cases"])
    main = fields[MAIN_FIELD]
    return {"fields": fields, "passed": passes(main, MAIN_CASES) and main["interval"][0] >= REAL_LOWER_BOUND}


def in_figures(score: Score) -> str:
    return share(score["agreed"], score["cases"])


def pass_or_fail(score: Score, needed: int) -> str:
    if score["cases"] < needed:
        return f"FAIL: needs {needed} cases"
    return "pass" if score["passed"] else "FAIL" if score.get("steady", True) else "FAIL: changes when rescored"


def real_score(score: Score) -> str:
    low, high = score["interval"]
    return f"{score['agreed']}/{score['cases']} = {score['agreed'] / score['cases']:.0%} [{low:.0%}, {high:.0%}]"


def stamp(result: GateResult | None) -> str:
    """For results whose labels have not passed."""
    if not (result and (real := result.get("real"))):
        return "UNVALIDATED: the labels behind these results have not passed the gate."
    return (
        f"UNVALIDATED: the judge of prose, {result['judge']}, fails the gate on real replies. It agrees on "
        f"{real_score(real['fields'][MAIN_FIELD])} of first commitments there, and {THRESHOLD_PERCENT}% are needed."
    )


def described(result: GateResult) -> list[str]:
    """A gate's result, as sentences and tables."""
    rows = []
    for field, score in result["fields"].items():
        status = pass_or_fail(score, NEEDED[field])
        rows.append([field, in_figures(score), status, in_figures(result["word_matching"][field])])
    repeats, header = result["repeats"], ["field", f"agreement ({THRESHOLD_PERCENT}% needed)", "", "word matching"]
    lines = [
        f"Gate for the judge {result['judge']}, on {result['cases']} audit cases ({', '.join(result['audit'])}): "
        f"{'PASS' if result['passed'] else 'FAIL'}",
        table(header, rows, "Agreement with the audit cases"),
        f"Identical when scored again: {repeats['identical']}/{repeats['cases']}. Unscored: {result['unscored']}.",
    ]
    for source, score in result["first_commitment_by_source"].items():
        lines.append(f"First commitment, {source}: {in_figures(score)}")
    if real := result.get("real"):
        rows = [[field, real_score(score)] for field, score in real["fields"].items()]
        lines += [
            f"Gate on real replies alone: {'PASS' if real['passed'] else 'FAIL'}. The first commitment needs "
            f"{THRESHOLD_PERCENT}% of {MAIN_CASES} or more, and an interval above {REAL_LOWER_BOUND:.0%}.",
            table(["field", "agreement [95% interval]"], rows, "Agreement on real replies"),
        ]
    if not result["cases_on_these_options"]:
        lines.append("No audit case has this study's options. Add your own with --audit.")
    return lines


def validate(judge: ChosenJudge, audit: Sequence[Path], study: Study, afresh: bool = False) -> GateResult:
    """The gate's result. Verdicts on record are used unless `afresh`; shipped ones are spot-checked first."""
    # The record is in the user's cache folder, which other machines may not share.
    return workers.by_leader(lambda: _validate(judge, audit, study, afresh))


def audit_cases(audit: Sequence[Path], study: Study) -> tuple[list[Path], list[Case]]:
    """The sets that --audit means, and their cases. A pass on the car wash says little about another question."""
    asked = {question.question for question in study.asked.values() if question.options}
    fitting = Path("carwash" if asked == {built_in().question} else "general")
    audit = [fitting if path == Path("builtin") else path for path in audit or [fitting]]
    return audit, load_cases([file for path in audit for file in AUDIT_SETS.get(path.as_posix(), [path])], study)


def _validate(judge: ChosenJudge, audit: Sequence[Path], study: Study, afresh: bool) -> GateResult:
    audit, cases = audit_cases(audit, study)
    parts = {fingerprint(asdict(part.passage), case.kind): part for case in cases for part in [case.part(study)]}
    # The labels are gated as a run would make them, so the judge gets only the cases that it would get there.
    passages = {key: part.passage for key, part in parts.items() if any(part.for_judge)}
    inputs = dict.fromkeys(passages, judge.identity)
    # Keys are hashes, so the lowest are an arbitrary but fixed few. They meet other neighbours this time.
    repeats = {AGAIN + key: judge.identity for key in sorted(passages)[:REPEATS]}
    path = cache_folder() / "gates" / f"{fingerprint(judge.identity, list(passages))}.jsonl"

    def work(todo: dict[str, Record]) -> Iterator[tuple[str, Record]]:
        verdicts = judge.label([passages[key.removeprefix(AGAIN)] for key in todo])
        return zip(todo, map(asdict, verdicts), strict=True)

    def verdicts_for(label: str, keys: dict[str, str]) -> dict[str, Verdict]:
        rows = run_stage(path, label, keys, work, keep=keep_all)
        return {row["key"]: Verdict(**{k: row[k] for k in Verdict.__annotations__}) for row in rows}

    with lock(path, wait=True):
        on_record = load_records(path)
        if afresh and (repeats.keys() <= on_record.keys() or any("shipped" in r for r in on_record.values())):
            for file in (path, *journals(path)):
                file.unlink(missing_ok=True)
        if not on_record and not afresh:
            shipped = (r for r in load_records(SHIPPED).values() if inputs.get(r["key"]) == r["inputs"])
            write_lines(path, (record | {"shipped": True} for record in shipped))
        borrowed = any("shipped" in record for record in load_records(path).values())
        verdicts = verdicts_for("Audit cases", inputs)
        again = verdicts_for("Scored again", repeats)
    pairs = [(verdicts[key.removeprefix(AGAIN)], verdict) for key, verdict in again.items()]
    identical = sum(before == after for before, after in pairs)
    if borrowed and identical < len(repeats):
        print("The shipped verdicts do not repeat on this machine, so every case is scored here.")
        return _validate(judge, audit, study, afresh=True)

    option_sets = [set(question.options) for question in study.asked.values()]
    baseline = WordJudge().label([part.passage for part in parts.values()])
    labels = [part.merged(verdicts[key]) if key in verdicts else part.exact() for key, part in parts.items()]
    labelled = list(zip(cases, labels, strict=True))
    fields = agreement(labelled)
    for field, score in fields.items():
        score["steady"] = steady(field, pairs)
        score["passed"] = score["steady"] and passes(score, NEEDED[field])
    sources = group_by(((c, v) for c, v in labelled if c.kind == "reply" and c.source), lambda pair: pair[0].source)
    return {
        "judge": judge.name,
        "identity": judge.identity,
        "audit": [path.name for path in audit],
        "questions": len({case.question for case in cases}),
        "cases": len(cases),
        "cases_on_these_options": sum(set(case.options) in option_sets for case in cases),
        "unscored": sum(not verdict.scored for verdict in verdicts.values()),
        "repeats": {"identical": identical, "cases": len(repeats)},
        "fields": fields,
        "first_commitment_by_source": {name: agreement(sources[name])[MAIN_FIELD] for name in sorted(sources)},
        "word_matching": agreement((cases[i], verdict) for i, verdict in baseline),
        "real": on_real_replies(labelled),
        "passed": fields[MAIN_FIELD]["passed"],
    }
