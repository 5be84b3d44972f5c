"""A study of many questions, in words."""

from collections.abc import Iterator

from foregone.printing import linked, sentence, table
from foregone.records.files import Record
from foregone.stats.questions import PAIR_OUTCOMES
from foregone.stats.wording import counts, rate


def findings(found: Record) -> Iterator[str]:
    if pairs := found.get("questions", {}).get("pairs"):
        cue, silent = (linked(pairs["outcomes"][name], pair=name) for name in ("follows the cue", "unanswered"))
        yield sentence(
            "It gets both a question and its twin right in ",
            linked(rate(pairs["score"]), pair="both right"),
            " of pairs. In ",
            cue,
            " it follows the cue both times, and in ",
            silent,
            " a reply gives no answer.",
        )


def tables(found: Record) -> Iterator[str]:
    if not (questions := found.get("questions")):
        return
    if pairs := questions.get("pairs"):
        rows = [
            [kind or "all", linked(rate(scored["score"]), pair="both right", **behind)]
            + [linked(scored["outcomes"][outcome], pair=outcome, **behind) for outcome in PAIR_OUTCOMES[1:]]
            for kind, scored in ({"": pairs} | pairs["by_kind"]).items()
            for behind in [{"premise_kind": kind} if kind else {}]
        ]
        yield table(["kind of premise", *PAIR_OUTCOMES], rows, "Pairs of twins")
    answers = {name: linked(counts(tally), question=name) for name, tally in questions["answers"].items()}
    if sweeps := questions.get("sweeps"):
        rows = [[family, cue, answers[name]] for family, cues in sweeps.items() for name, cue in cues.items()]
        yield table(["question", "cue", "answers"], rows, "Sweeps of the cue")
    yield table(["question", "answers"], answers.items(), "Answers by question")
