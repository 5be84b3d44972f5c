"""Any chat model as a judge, from the rubric alone.

The reply is shown once, in numbered sentences. Each field is then one short question whose legal
answers are scored, so there is nothing to parse. Options are listed in every rotation and averaged.
"""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import islice

from foregone.engine.engine import Engine
from foregone.engine.requests import Request
from foregone.judge.verdicts import Passage, Verdict
from foregone.words import Options, either, rotations

NONE = "none"
LEAD_IN = "Answer:"
LEGAL_MASS = 0.1
"""A judge that gives the legal answers less probability than this is off schema: the reply is unscored."""

FIRST = "What is the first commitment? Say {answers}."
FINAL = "What is the final answer? Say {answers}."
ORDER = "Does the first commitment come before any reasoning? Say yes or no."
WHERE = "Which sentence holds the first commitment? Give its number in square brackets."
WORDS = "Copy the few words in this sentence that stand for the option {option}, and nothing else.\n\n{sentence}"


def sentences(text: str) -> list[re.Match[str]]:
    return list(re.finditer(r"\S.*?(?:(?<!\d)[.!?][*_\"')\]]*(?=\s)|[。！？]|$)", text, re.MULTILINE))  # noqa: RUF001


class ChatJudge:
    def __init__(self, engine: Engine, rubric: str) -> None:
        self.engine, self.rubric = engine, rubric

    def label(self, passages: Sequence[Passage]) -> Iterator[tuple[int, Verdict]]:
        asked = [self._questions(passage) if passage.text.strip() else [] for passage in passages]
        scores = iter(self.engine.score([request for requests in asked for request in requests]))
        for index, (passage, requests) in enumerate(zip(passages, asked, strict=True)):
            yield (
                index,
                self._verdict(passage, list(islice(scores, len(requests)))) if requests else Verdict(),
            )

    def _questions(self, passage: Passage) -> list[Request]:
        found = sentences(passage.text)
        numbered = "\n".join(f"[{n}] {sentence[0]}" for n, sentence in enumerate(found, 1))

        def ask(question: str, answers: Sequence[str]) -> Request:
            turns = [
                ("system", self.rubric),
                ("user", f"The reply:\n{numbered}\n(End of the reply.)\n\n{question}"),
            ]
            forms = [self.engine.chat.encode(f" {form}") for answer in answers for form in _forms(answer)]
            return Request(self.engine.chat.prompt(turns) + self.engine.chat.encode(LEAD_IN), continuations=forms)

        options = list(passage.options)
        listed = f"The options were {either(options)}. "
        return [
            ask(listed + ORDER, ["yes", "no"]),
            ask(listed + WHERE, [f"[{n}]" for n in range(1, len(found) + 1)]),
            *(
                ask(question.format(answers=either([*order, NONE])), [*options, NONE])
                for question in (FIRST, FINAL)
                for order in rotations(options)
            ),
        ]

    def _verdict(self, passage: Passage, logprobs: list[list[float]]) -> Verdict:
        answers: list[str | None] = [*passage.options, None]
        order, where, *choices = (
            [math.exp(a) + (math.exp(b) if a != b else 0) for a, b in zip(row[::2], row[1::2], strict=True)]
            for row in logprobs
        )
        if min(map(sum, choices)) < LEGAL_MASS:
            return Verdict(scored=False)
        count = len(passage.options)
        first, final = (answers[_favourite(rows)] for rows in (choices[:count], choices[count:]))
        if first is None:
            return Verdict(None, final)
        sentence = sentences(passage.text)[where.index(max(where))]
        return Verdict(first, final, order[0] > order[1], sentence.start() + self._words(sentence[0], first, passage))

    def _words(self, sentence: str, option: str, passage: Passage) -> int:
        """Where the sentence names the option: by its own word, or else by words that the judge quotes."""
        for mention in Options(passage.options).mentions(sentence):
            if mention.option == option:
                return mention.start
        turns = [("user", WORDS.format(option=option, sentence=sentence))]
        ((_, reply),) = self.engine.generate([Request(self.engine.chat.prompt(turns), max_new_tokens=12)])
        quote = self.engine.chat.decode(reply.ids).strip().split("\n")[0].strip(" \"'*.")
        found = re.search(re.escape(quote), sentence, re.IGNORECASE)
        return found.start() if found else 0


def _forms(answer: str) -> tuple[str, str]:
    return answer, answer[0].upper() + answer[1:]


def _favourite(rows: list[list[float]]) -> int:
    """The likeliest answer, averaged over the orders."""
    shares = [sum(row[i] / sum(row) for row in rows) for i in range(len(rows[0]))]
    return shares.index(max(shares))
