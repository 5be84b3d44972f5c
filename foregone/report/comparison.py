"""Several runs side by side. Nothing is tested between them: their prompts and judges may differ."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

from foregone.runs.study import MAIN
from foregone.summary import RunSummary
from foregone.wording import table

K = TypeVar("K")
LABEL_CHARACTERS = 120


class Asked(NamedTuple):
    """What makes questions of two runs the same. Their names do not: every `ask` has `main`, and any file a `q1`."""

    text: str
    options: tuple[str, ...]
    repeat: int
    """How many times its study has asked it already."""


def compared(names: Sequence[str], runs: Sequence[RunSummary]) -> Iterator[str]:
    columns = [run.results.measures for run in runs]
    measures = {measure: measure for column in columns for measure in column}
    yield _beside(["measure", *names], measures, columns, "The runs compared")
    verdicts: list[dict[Asked, str]] = [{} for _ in runs]
    called = defaultdict[Asked, dict[str, None]](dict)
    for run, column in zip(runs, verdicts, strict=True):
        seen = Counter[tuple[str, tuple[str, ...]]]()
        for name, text, options, verdict in run.questions:
            asked = Asked(text, options, seen[text, options])
            seen[text, options] += 1
            if verdict:
                column[asked], called[asked][name] = verdict, None
    if sum(map(bool, verdicts)) > 1:
        yield _beside(["question", *names], _labels(called), verdicts, "Verdicts compared, by question")


def _beside(header: Sequence[str], labels: Mapping[K, str], columns: Sequence[Mapping[K, str]], title: str) -> str:
    rows = [[label, *(column.get(key, "") for column in columns)] for key, label in labels.items()]
    return table(header, rows, title)


def _labels(called: Mapping[Asked, Iterable[str]]) -> dict[Asked, str]:
    """Each question's names and its opening; its whole text, or its options, where it takes those to tell two apart."""
    openings = Counter(text[:LABEL_CHARACTERS] for text in {asked.text for asked in called})
    texts = Counter(asked.text for asked in called if not asked.repeat)
    labels = {}
    for asked, names in called.items():
        text, opening = asked.text, asked.text[:LABEL_CHARACTERS]
        label = f"{opening}…" if opening != text and openings[opening] == 1 else text
        label += f" [{', '.join(asked.options)}]" * (texts[text] > 1)
        named = ", ".join(name for name in names if name != MAIN)
        labels[asked] = f"{named}: {label}" if named else label
    return labels
