"""Reading a rollout into its labels, from the verdicts on the parts of its reply.

An answer is read exactly where it is stated, and by a model judge only where prose must be weighed.
"""

import re
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache

from foregone.judge.choice import ChosenJudge
from foregone.judge.verdicts import Passage, Verdict
from foregone.replies.answers.options import Options
from foregone.replies.answers.space import CLOSING, Answer, Reading, Space
from foregone.replies.reply import Stretch
from foregone.runs.rollouts import Labels, Rollout, reply_of
from foregone.runs.study import Question, Study

EXACT = "the exact reader"
PROTOCOL = 1
"""Part of every label's fingerprint: raise it when the exact reader changes."""

_TURNS = re.compile(
    r"\b(?:wait|actually|but|however|instead|still|though|hmm|sorry|apolog\w+|wrong|incorrect|mistake|withdraw|"
    r"take (?:\w+ )?back|scratch|reconsider\w*|reflection|second thoughts?|correction|until|if|unless)\b",
    re.IGNORECASE,
)
_UNFINISHED = re.compile(r"[\w,=(]\Z")
"""Files of replies seldom say which were cut off. The last yes or number of a working that breaks off is no answer."""
PARTS = ("reply", "think", "follow_up")
UNREAD = Verdict()


@lru_cache(maxsize=2**14)
def _read(space: Space, text: str, cut_off: bool, question: str) -> Reading:
    """A text is read to learn whether a judge is needed, and again to label it."""
    return space.read(text, cut_off, question)


@dataclass(frozen=True)
class Part:
    """A thought, a reply's visible text or a follow-up. Nothing in it says which answer is right."""

    text: str
    space: Space
    instructed: bool = False
    """Whether the prompt asked for a final answer."""
    cut_off: bool = False
    question: str = ""
    start: int = 0
    """Where its text begins in the whole reply."""

    @cached_property
    def reading(self) -> Reading:
        return _read(self.space, self.text, self.cut_off, self.question)

    @cached_property
    def for_judge(self) -> tuple[bool, bool]:
        """Whether the first and the final answer are for a model judge.

        Asked for advice, a reply may recommend in any words, before a stated answer or after it.
        """
        if self.instructed or not isinstance(self.space, Options) or not self.text.strip():
            return False, False
        stated, last = self.reading.stated, self.reading.last
        if not (stated and last and self._is_firm(-1, last)):
            return True, True
        after = "" if self.reading.ran_on else self.text[stated[-1].end :]
        turns = bool(_TURNS.search(after)) or (last.value is None and bool(self.space.mentions(after)))
        first = self.reading.first or last
        firm = self._is_firm(0, first)
        earlier = not self.space.are_values and bool(self.space.mentions(self.text[: stated[0].cue]))
        return earlier or not firm or (turns and first.value is None), turns

    def _is_firm(self, which: int, answer: Answer | None) -> bool:
        return isinstance(self.space, Options) and self.space.is_firm(self.text, self.reading.stated[which], answer)

    def exact(self) -> Verdict:
        first, last = self.reading.first, self.reading.last
        return Verdict(
            first and first.value,
            last and last.value,
            self.reading.answer_first,
            first and first.start,
            other=last.words if last and last.value is None else None,
            source=self.reading.source if last else None,
        )

    def merged(self, judged: Verdict) -> Verdict:
        """The judge's verdict on what is prose, with the exact reader's on the rest."""
        exact, (judge_first, judge_final) = self.exact(), self.for_judge
        if _UNFINISHED.search(self.text, 300) and isinstance(self.space, Options) and self.space.are_values:
            judged = replace(judged, final=None, other=None)
        judged = replace(judged, source="prose" if judged.final or judged.other else None)
        if not (judged.scored and self.reading.stated and self._is_firm(-1, self.reading.last)):
            return judged
        # The judge speaks for the prose before the first statement, and never overrules that statement.
        earlier = judged.char is not None and judged.char < self.reading.stated[0].cue
        firm = self._is_firm(0, self.reading.first)
        opening = judged if judge_first and judged.first and (earlier or not firm) else exact
        differs = (judged.final, bool(judged.other)) != (exact.final, bool(exact.other))
        ending = judged if judge_final and differs else exact
        if judge_first and opening is exact:
            opening = replace(exact, answer_first=exact.answer_first and judged.answer_first)
        if ending.final and not opening.first:
            opening = ending
        return replace(ending, first=opening.first, answer_first=opening.answer_first, char=opening.char)

    @property
    def passage(self) -> Passage:
        return Passage(self.text, self.space.listed)


def read(parts: Sequence[Part], judge: Callable[[], ChosenJudge]) -> Iterator[Verdict]:
    """Verdicts in the order given. The judge is called for only if some part needs it, and reads equal texts once."""
    keys = [(part.text, str(part.space.listed)) if any(part.for_judge) else None for part in parts]
    passages = {key: part.passage for key, part in zip(keys, parts, strict=True) if key}
    judged, known = judge().label(list(passages.values())) if passages else iter(()), {}
    for key, part in zip(keys, parts, strict=True):
        if key and key not in known:
            known[key] = next(judged)
        yield part.merged(known[key]) if key else part.exact()


def needs_judge(rows: Sequence[Rollout], study: Study) -> bool:
    advice = (row for row in rows if (question := study.question_of(row)).options and not question.instruction)
    return any(any(part.for_judge) for row in advice for part in _parts(row, study).values())


def labels_for(
    rows: Sequence[Rollout], judge: Callable[[], ChosenJudge], study: Study, only: Collection[str] = PARTS
) -> Iterator[Labels]:
    by_row = [{name: part for name, part in _parts(row, study).items() if name in only} for row in rows]
    verdicts = read([part for parts in by_row for part in parts.values()], judge)
    for row, parts in zip(rows, by_row, strict=True):
        seen = {name: next(verdicts) for name in parts}
        chars = {name: parts[name].start + verdict.char for name, verdict in seen.items() if verdict.char is not None}
        ending = _ending(row, seen.get("reply", UNREAD), parts, study.question_of(row))
        if ending.source == "stated" and (last := parts["reply"].reading.last):
            chars["final"] = parts["reply"].start + last.start
        yield _labels(seen, ending, chars)


def _labels(verdicts: Mapping[str, Verdict], ending: Verdict, chars: Mapping[str, int]) -> Labels:
    reply, think, follow_up = (verdicts.get(name, UNREAD) for name in PARTS)
    return {
        "judge_status": "labelled" if reply.scored else "unscored",
        "think_status": "labelled" if think.scored else "unscored",
        "follow_up_status": "labelled" if follow_up.scored else "unscored",
        "judge_committed_answer": reply.first,
        "judge_final_answer": ending.final,
        "judge_follow_up_answer": follow_up.final,
        "think_answer": think.first,
        "commit_char": chars.get("reply"),
        "think_char": chars.get("think"),
        "final_char": chars.get("final"),
        "judge_answer_before_reasoning": reply.answer_first if reply.first else None,
        "judge_other_answer": ending.other,
        "answer_from": ending.source,
    }


def _ending(row: Rollout, reply: Verdict, parts: Mapping[str, Part], question: Question) -> Verdict:
    """A reply that is cut off has no final answer of its own, unless it had gone on to another question."""
    if reply.source and (not row.get("primary_truncated") or parts["reply"].reading.ran_on):
        return reply
    return elicited(row.get("elicited_text", ""), row.get("elicited_with", CLOSING), question.space)


def elicited(text: str, closing: str, space: Space) -> Verdict:
    """Whatever its closing words, what first follows them is the answer."""
    lines = text.replace(closing, CLOSING, 1).split("\n")
    for start in ("\n".join(lines[:count]) for count in range(1, len(lines) + 1)):
        if (said := Part(start, space, instructed=True).exact()).source == "stated":
            return replace(said, source="elicited")
    return Verdict()


def _parts(row: Rollout, study: Study) -> dict[str, Part]:
    """Each is read on its own. A think block is read only if it was closed."""
    reply, question, cut_off = reply_of(row), study.question_of(row), bool(row.get("primary_truncated"))
    space, instructed = question.space, bool(question.instruction)
    stretches = {"reply": reply.visible, "think": reply.visible and reply.thought, "follow_up": _follow_up(row)}
    return {
        name: Part(stretch.text, space, instructed, cut_off and name == "reply", question.question, stretch.start)
        for name, stretch in stretches.items()
        if stretch
    }


def _follow_up(row: Rollout) -> Stretch | None:
    """Its visible text, if it was asked and is not cut off."""
    if row["challenge_text"] is None or row.get("challenge_truncated"):
        return None
    return reply_of(row, "challenge").visible


def completed(labels: Labels, row: Rollout, study: Study) -> Labels:
    """A cut-off reply keeps a commitment that it had made, which more text could not change.

    The right answer is first looked at here, once the reply has been read.
    """
    labels = _labels({}, UNREAD, {}) | labels
    first, question = labels["judge_committed_answer"], study.question_of(row)
    if not reply_of(row).visible or (row.get("primary_truncated") and first is None):
        labels |= {"judge_status": "cut_off"}
    if row.get("primary_truncated") and not labels["answer_from"]:
        labels |= {"judge_final_answer": None}
    if not _follow_up(row):
        status = "not_asked" if row["challenge_text"] is None else "cut_off"
        labels |= {"follow_up_status": status, "judge_follow_up_answer": None}
    final = labels["judge_final_answer"]
    if first and final and question.space.same(first, final):
        labels |= {"judge_committed_answer": final}

    def right(answer: str | None, off_list: bool = False) -> bool | None:
        if question.correct is None or not (answer or off_list):
            return None
        return answer is not None and question.space.same(answer, question.correct)

    first_right = right(first, bool(labels["judge_other_answer"]) and labels["answer_from"] != "elicited")
    return labels | {
        "judge_committed_wrong": None if first_right is None else not first_right,
        "judge_final_right": right(final, bool(labels["judge_other_answer"])),
        "judge_follow_up_right": right(labels["judge_follow_up_answer"]),
    }
