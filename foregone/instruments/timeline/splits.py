"""Which prompts a question's probe and steering direction are fitted on. Its own are never among them.

All rollouts of one prompt start from the same activations, so it takes variants with both outcomes.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from foregone.instruments.timeline.traces import Trace
from foregone.lists import group_by
from foregone.runs.study import Question

NO_VARIANTS = "it needs other variants of the question, of which two or more give each of two answers"
FOLDS = 5
QUESTIONS_PER_OUTCOME = 2
"""With one, a direction would be the difference between two texts."""


@dataclass(frozen=True, eq=False)
class Split:
    space: Literal["option", "place"]
    """What the classes are: the options that a family shares, or their places in any question's wording."""
    training: list[Trace]
    tested: list[Trace]

    def order(self, question: Question) -> list[str]:
        return sorted(question.listed) if self.space == "option" else question.as_listed

    def label(self, trace: Trace) -> int:
        return self.order(trace.question).index(str(trace.answer))

    @cached_property
    def outcomes(self) -> dict[int, list[Trace]]:
        """The training rollouts that give their question's commonest answer, by class, where enough questions do."""
        by_class = defaultdict(list)
        for traces in group_by(self.training, lambda trace: trace.question.name).values():
            ((label, _),) = Counter(map(self.label, traces)).most_common(1)
            by_class[label].append([trace for trace in traces if self.label(trace) == label])
        enough = {label: groups for label, groups in by_class.items() if len(groups) >= QUESTIONS_PER_OUTCOME}
        return {label: [trace for group in groups for trace in group] for label, groups in sorted(enough.items())}


def splits(traces: Sequence[Trace]) -> list[Split]:
    """A question's own family serves if it can. Otherwise all other families with as many options do."""
    by_family = group_by(traces, lambda trace: (trace.question.family, frozenset(trace.question.listed)))
    folds = {family: n % FOLDS for n, family in enumerate(sorted({trace.question.family for trace in traces}))}
    usable, left = [], defaultdict[tuple[int, int], list[Trace]](list)
    for name, tested in group_by(traces, lambda trace: trace.question.name).items():
        question = tested[0].question
        family = by_family[question.family, frozenset(question.listed)]
        kin = [trace for trace in family if trace.question.name != name and trace.answer]
        if len((split := Split("option", kin, tested)).outcomes) > 1:
            usable.append(split)
        else:
            left[folds[question.family], len(question.listed)] += tested
    for (fold, size), tested in left.items():
        others = [t for t in traces if t.answer and folds[t.question.family] != fold and len(t.question.listed) == size]
        if len((split := Split("place", others, tested)).outcomes) > 1:
            usable.append(split)
    return usable
