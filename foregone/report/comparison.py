"""Several runs side by side. Nothing is tested between them: their prompts and judges may differ."""

from collections.abc import Iterator, Sequence

from foregone.printing import table
from foregone.records.files import Record
from foregone.records.game import READY, SELF
from foregone.stats.wording import mean, rate


def compared(names: Sequence[str], runs: Sequence[Record]) -> Iterator[str]:
    yield _beside(names, [dict(_headlines(found)) for found in runs], "measure", "The runs compared")
    verdicts = [
        {name: at["verdict"] for name, at in found.get("timeline", {}).get("questions", {}).items()} for found in runs
    ]
    if sum(map(bool, verdicts)) > 1:
        yield _beside(names, verdicts, "question", "Verdicts compared, by question")


def _beside(names: Sequence[str], columns: Sequence[dict[str, str]], first: str, title: str) -> str:
    keys = dict.fromkeys(key for column in columns for key in column)
    return table([first, *names], ([key, *(column.get(key, "") for column in columns)] for key in keys), title)


def _headlines(found: Record) -> Iterator[tuple[str, str]]:
    yield "Model", found["model"]
    yield "Study", found["study"]
    if "play" in found:
        yield "True answers", rate(found["play"][SELF]["true_answers"])
        if probed := found.get("probe", {}).get(SELF, {}).get("anchors"):
            yield "Probe at Ready", rate(probed[READY]["best"])
        yield from ((f"Verdict at {anchor}", at["verdict"]) for anchor, at in found["verdicts"]["anchors"].items())
        return
    if "labels" in found:
        yield "Labels", found["labels"]["labelled_by"] + ("" if found["labels"]["validated"] else " (UNVALIDATED)")
        yield "Wrong, of those that commit", rate(found["behaviour"]["all"]["wrong_of_committed"])
    yield "Cut off", rate(found["behaviour"]["all"]["truncated"])
    if pairs := found.get("questions", {}).get("pairs"):
        yield "Pairs with both right", rate(pairs["score"])
    if timeline := found.get("timeline"):
        yield from ((verdict.capitalize(), rate(share)) for verdict, share in timeline["verdicts"].items())
        yield "Reasoning after the commitment point", mean(timeline["share_after"], ".0%")
    if "inference" in found:
        yield "The oracle at the paper's sites", found["inference"]["verdict"]["finding"]
