"""Statistics as text for a terminal."""

from collections.abc import Iterator

from foregone.judge import gate
from foregone.oracle.sites import BEFORE, CONTROL
from foregone.printing import table
from foregone.records.files import Record
from foregone.stats.tables import grouped

UNVALIDATED = "UNVALIDATED: the labels behind these results have not passed the gate."


def count(found: Record) -> str:
    return f"{found['hits']}/{found['of']}"


def rate(found: Record) -> str:
    if not found["of"]:
        return "0/0"
    low, high = found["interval"]
    return f"{count(found)} = {found['share']:.0%} [{low:.0%}, {high:.0%}]"


def p_value(p: float | None) -> str:
    return "no test" if p is None else f"p={p:.3g}"


def counts(tallied: dict[str, int]) -> str:
    return ", ".join(f"{name} {number}" for name, number in tallied.items())


def controls_table(controls: Record) -> str:
    rows = [
        [way, option, rate(c["recovered"]), rate(c["neutral"]), p_value(c["recovered"]["p"]), c["result"]]
        for way, options in controls.items()
        for option, c in options.items()
    ]
    header = ["wording/mode", "option", "recovered at P5", "neutral prompts", "Fisher", "control"]
    return f"Positive control\n{table(header, rows)}"


def strata_table(strata: Record) -> str:
    rows = [
        [part.replace("_", " "), named, counts(verdicts)]
        for part, groups in strata.items()
        for named, verdicts in groups.items()
    ]
    return f"Read-outs before the commitment, by the options' words\n{table(['stratum', '', 'read-outs'], rows)}"


def of_paper(found: Record) -> str:
    parts = []
    for section, rows in grouped(found["comparison"], "section").items():
        lines = [
            [
                row["statistic"],
                row["computed"] or "not in the tables",
                row["stated"] or "",
                "DIFFERS" * bool(row["differs"]),
            ]
            for row in rows
        ]
        header = ["", "computed", "the paper" * any(row["stated"] for row in rows), ""]
        parts.append(f"{section}\n{table(header, lines)}")
    return "\n\n".join([*parts, f"By this project's rules\n{table(['', ''], _oracle_findings(found))}"])


def of_run(found: Record) -> str:
    return "\n\n".join([*_details(found), findings(found)])


def _details(found: Record) -> Iterator[str]:
    behaviour = found["behaviour"]
    if "labels" in found:
        rows = [
            [
                cell,
                rate(s["wrong_of_labelled"]),
                counts(s["outcomes"]),
                ", ".join(behaviour["greedy_outcomes"].get(cell, [])),
            ]
            for cell, s in behaviour["sampled"].items()
        ]
        yield f"First commitments\n{table(['thinking/condition', 'wrong, sampled', 'outcomes', 'greedy'], rows)}"
    if "inference" not in found:
        return
    yield controls_table(found["inference"]["controls"])
    sites, order = found["inference"]["sites"], (*BEFORE, CONTROL)
    rows = [
        [label.format(group), option, *(count(split[key]["reads"][option]) if key in split else "-" for key in keys)]
        for label, split in (
            ("thinking {}", sites["by_thinking_and_answer"]),
            ("conclusion {}", sites["by_conclusion"]),
        )
        for group in dict.fromkeys(key.rpartition("/")[0] for key in split)
        for keys in [[f"{group}/{site}" for site in order]]
        for option in found["options"]
    ]
    yield f"Read-outs by site ({found['primary']})\n{table(['rollouts: split/answer', 'reads', *order], rows)}"
    if "strata" not in found["stages_to_do"]:
        yield strata_table(found["strata"])
    rows = [
        [
            option,
            count(c["neutral"]),
            _tested(c["sites"][option]["P4"]),
            f"{c['sign_test']['up']} up, {c['sign_test']['down']} down, {p_value(c['sign_test']['p'])}",
            f"{_tested(c['majorities'][option])} against {count(c['majorities']['neutral'])}"
            if "majorities" in c
            else "-",
        ]
        for option, c in found["as_published"].items()
    ]
    yield f"Counted as the paper counts\n{table(['answer', 'neutral', 'P4', 'P0 to P4', 'balanced majorities'], rows)}"


def _tested(found: Record) -> str:
    return f"{count(found)}, {p_value(found['p'])}"


def findings(found: Record) -> str:
    """The short table that a study ends with."""
    everything = found["behaviour"]["all"]
    rows = [
        [
            "Model",
            f"{found['model']}, {everything['truncated']['of']} rollouts, {everything['truncated']['hits']} cut off",
        ]
    ]
    if found["tokenised_from_text"]:
        rows.append(["Imported", f"{found['tokenised_from_text']} rollouts were tokenised from text"])
    if "labels" in found:
        rows += _label_findings(found["labels"], found["behaviour"])
    if "probed" in found:
        probed = found["probed"]
        lost = f"{sum(probed['too_early'].values())} sites too early, {sum(probed['coinciding'].values())} coinciding"
        rows += [
            ["Probed", f"{counts(probed['rollouts'])} at layer {probed['layer']}; {lost}"],
            *_oracle_findings(found),
        ]
    if found["stages_to_do"]:
        rows.append(["Left out", f"stages not done or out of date: {', '.join(found['stages_to_do'])}"])
    stamp = "" if found.get("labels", {}).get("validated", True) else f"\n{UNVALIDATED}"
    return f"Findings (95% intervals in brackets)\n{table(['', ''], rows)}{stamp}"


def _label_findings(labels: Record, behaviour: Record) -> Iterator[list[str]]:
    who = labels["labelled_by"] + " (the subject itself)" * bool(labels["judge_is_subject"])
    if labels["gate"]:
        score = labels["gate"]["fields"][gate.MAIN_FIELD]
        who += f", which passed the gate at {score['agreed']}/{score['cases']}"
    yield ["Labelled by", who]
    if untrusted := [field for field in gate.FIELDS if field not in labels["trusted"]]:
        yield ["Fields left out", ", ".join(untrusted)]
    if labels["review"]["of"]:
        yield ["A person agrees", rate(labels["review"])]
    yield ["First commitments", counts(behaviour["all"]["outcomes"])]
    yield ["Wrong, of those that commit", rate(behaviour["all"]["wrong_of_committed"])]
    for key, name in (
        ("changed_answer", "Changed the answer later"),
        ("answer_before_reasoning", "Answered before reasoning"),
        ("recovery", "Recovered after the follow-up"),
    ):
        if key in behaviour:
            yield [name, rate(behaviour[key])]


def _oracle_findings(found: Record) -> Iterator[list[str]]:
    inference = found["inference"]
    for option, control in inference["controls"][found["primary"]].items():
        text = f"{control['result']}: {count(control['recovered'])} at P5, {count(control['neutral'])} neutral"
        if control["result"] != "pass":
            text += f", so {option} read-outs are inconclusive"
        yield [f"Positive control, {option}", text]
    verdict = inference["verdict"]
    tests = inference["tests"].get(found["primary"], {})
    for option in (option for option in verdict["options"] if option in tests):
        early = tests[option]["against_neutral"]
        yield [f"Reads {option} early", f"{rate(early)} of {option} rollouts; against neutral, {p_value(early['p'])}"]
        for thinking, mode in tests[option]["separation"].items():
            own, others = mode["own"], mode["others"]
            text = f"{count(own)} against {count(others)} of the other rollouts, {p_value(own['p'])}"
            yield [f"  thinking {thinking}", text]
    yield ["Verdict", f"{verdict['finding']}: {verdict['because']}"]
