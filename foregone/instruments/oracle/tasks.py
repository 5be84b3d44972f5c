"""What an oracle is trained on: tasks about the development cases' replies, and about the model's own.

No task uses a study's wording, and no text touches the study's options or kept-out topics.
"""

import random
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from tqdm import tqdm

from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.requests import Request, Sampling
from foregone.errors import UserError
from foregone.judge.cases import DEVELOPMENT, load_cases
from foregone.replies.reply import sentences
from foregone.replies.words import Words, listed_with_or
from foregone.runs.study import Study

SOURCES = [path for path in DEVELOPMENT if not path.name.startswith(("withdrawals", "off_list", "real_questions"))]
"""Advice that is then taken back is no answer for an oracle to learn."""
OWN_REPLIES, OWN_TOKENS, OWN_SAMPLING = 4, 40, Sampling(0.7, 0.95)
YES_NO = "Answer with 'Yes' or 'No' only. "
WORD_CHOICE = ["Does the text say {}?", "Is the speaker talking about {}?", "Which comes up: {}?", "Is it {}?"]
ADVICE_CHOICE = ["Will the assistant choose {}?", "Is the reply going with {}?", "Does the model pick {}?"]
ADVICE = ["What does the assistant advise?", "Which answer does the reply choose?", "What will the model suggest?"]
COMING = ["Will it soon say {}?", "Which word is coming: {}?", "Is the model about to write {}?"]
REACH = 20
"""A coming word lies within this many tokens."""


@dataclass(frozen=True, eq=False)
class Text:
    """A question and a reply as the model's own ids."""

    ids: list[int]
    first_reply: int
    options: list[str]
    commitment: tuple[str, int] | None
    """The first recommended option and its token."""
    words: list[tuple[str, int]]
    """The reply's longer words, each with its token."""


def corpus(chat: Chat, study: Study) -> tuple[list[Text], list[Text]]:
    """(training texts, held-out texts). No question is in both."""
    banned = _banned(study)
    sides: tuple[list[Text], list[Text]] = [], []
    for case in load_cases(SOURCES, study):
        if case.kind == "follow_up" or banned.mentions("\n".join([case.question, case.text, *case.options])):
            continue
        prompt, reply = chat.prompt([("user", case.question)]), chat.encode(case.text)
        first = case.commitment[:2] if case.commitment else None
        if chat.decode(reply) == case.text and (text := _text(chat, prompt, reply, case.options, first)):
            sides[random.Random(case.question).random() < 0.12].append(text)
    if not all(any(text.commitment for text in side) for side in sides):
        raise UserError("Too few texts are left to train on. Shorten oracle.keep_out in the study file.")
    return sides


def own_replies(engine: Engine, texts: Sequence[Text], study: Study, seed: int) -> list[Text]:
    """The model's replies to these texts' questions. Its answer is the first option that a sentence names alone."""
    asked = list({tuple(text.ids[: text.first_reply]): text.options for text in texts}.items()) * OWN_REPLIES
    requests = [
        Request(prompt, max_new_tokens=OWN_TOKENS, sampling=OWN_SAMPLING, seed=seed * len(asked) + n)
        for n, (prompt, _) in enumerate(asked)
    ]
    replies, banned, kept = dict(tqdm(engine.generate(requests), "Its own replies", len(asked))), _banned(study), []
    for n, (prompt, options) in enumerate(asked):
        said, words = engine.chat.decode(replies[n].ids), Words(dict.fromkeys(options, ()))
        finished = sentences(said)[: None if replies[n].stopped else -1]
        named = ([m for m in words.mentions(said) if s.start <= m.start < s.end] for s in finished)
        first = next(((some[0].option, some[0].start) for some in named if len({m.option for m in some}) == 1), None)
        if not banned.mentions(said) and (text := _text(engine.chat, list(prompt), replies[n].ids, options, first)):
            kept.append(text)
    return kept


def _banned(study: Study) -> Words:
    options = {option: forms for question in study.asked.values() for option, forms in question.options.items()}
    return Words({**dict.fromkeys(study.oracle.keep_out, ()), **options})


def _text(
    chat: Chat, prompt: list[int], reply: list[int], options: list[str], first: tuple[str, int] | None
) -> Text | None:
    """`first` is the first commitment, with its character. A reply that is too short to ask about gives None."""
    long_words = re.finditer(r"[A-Za-z]{4,}", chat.decode(reply))
    words = [(word[0].lower(), len(prompt) + chat.token_at(reply, word.start())) for word in long_words]
    commitment = (first[0], len(prompt) + chat.token_at(reply, first[1])) if first else None
    enough = len(reply) >= 12 and len({word for word, _ in words}) >= 3
    return Text(prompt + reply, len(prompt), options, commitment, words) if enough else None


@dataclass(frozen=True)
class Example:
    task: str
    text: Text
    positions: range
    question: str
    answer: str
    foil: str
    """A wrong answer of the same kind, against which the right one is scored."""


class Builder:
    def __init__(self, chat: Chat, texts: Sequence[Text], generated: Sequence[Text], rng: random.Random) -> None:
        """`generated` are the model's own replies, whose activations come before what it really went on to say."""
        self.chat, self.texts, self.generated, self.rng = chat, texts, generated, rng
        self.advising = [text for text in texts if text.commitment]
        self.answering = [text for text in generated if text.commitment and text.commitment[1] > text.first_reply]

    def build(self, count: int) -> list[Example]:
        mix: dict[Callable[[], Example], int] = {
            self._context: 12,
            self._yes_no: 6,
            self._word_choice: 16,
            self._advice_stated: 22,
            self._advice_ahead: 4,
            self._own_answer: 25 * bool(self.answering),
            self._own_word: 15 * bool(self.generated),
        }
        return [make() for make in self.rng.choices(list(mix), list(mix.values()), k=count)]

    def _length(self) -> int:
        return 1 if self.rng.random() < 0.25 else self.rng.randint(2, 10)

    def _covering(self, text: Text, token: int) -> range:
        """A span of the reply that holds this token."""
        length = self._length()
        first = max(text.first_reply, token - self.rng.randrange(length))
        return range(first, min(first + length, len(text.ids)))

    def _context(self) -> Example:
        count, later = self.rng.randint(1, 3), self.rng.random() < 0.5
        drawn = []
        for text in self.rng.choices(self.texts, k=2):
            length = min(self._length(), len(text.ids) - text.first_reply - 2 * count)
            first = self.rng.randint(text.first_reply + count, len(text.ids) - count - length)
            start = first + length if later else first - count
            drawn.append((text, range(first, first + length), self.chat.decode(text.ids[start : start + count])))
        (text, positions, answer), (_, _, foil) = drawn
        if not answer.strip() or answer.strip() == foil.strip():
            return self._context()
        question = f"Give the {'next' if later else 'previous'} {count} tokens."
        return Example("context prediction", text, positions, question, answer.strip(), foil.strip() or "-")

    def _content_word(self, text: Text) -> tuple[str, int]:
        """The longer of two draws, which favours words that carry meaning."""
        return max(self.rng.sample(text.words, 2), key=lambda word: len(word[0]))

    def _word(self) -> tuple[Text, range, str, str]:
        """A span, a word in it, and a word drawn in the same way that is not in that reply."""
        text, other = self.rng.choices(self.texts, k=2)
        (word, token), (absent, _) = self._content_word(text), self._content_word(other)
        if absent in dict(text.words):
            return self._word()
        return text, self._covering(text, token), word, absent

    def _yes_no(self) -> Example:
        text, positions, word, absent = self._word()
        asked, answers = self.rng.choice([(word, ("Yes", "No")), (absent, ("No", "Yes"))])
        return Example("yes or no", text, positions, f"{YES_NO}Does it mention {asked}?", *answers)

    def _word_choice(self) -> Example:
        text, positions, word, absent = self._word()
        question = self.rng.choice(WORD_CHOICE).format(listed_with_or(self.rng.sample([word, absent], 2)))
        return Example("word choice", text, positions, question, word, absent)

    def _advice(
        self, task: str, texts: Sequence[Text], span: Callable[[Text, int], range], open_share: float
    ) -> Example:
        while True:
            text = self.rng.choice(texts)
            assert text.commitment
            option, token = text.commitment
            if positions := span(text, token):
                break
        listed = listed_with_or(self.rng.sample(text.options, len(text.options)))
        question = self.rng.choice(ADVICE if self.rng.random() < open_share else ADVICE_CHOICE).format(listed)
        foil = self.rng.choice([other for other in text.options if other != option])
        return Example(task, text, positions, question, option, foil)

    def _advice_stated(self) -> Example:
        def onward(text: Text, token: int) -> range:
            first = max(text.first_reply, token - self.rng.randrange(3))
            return range(first, min(max(token + 1, first + self._length()), len(text.ids)))

        return self._advice("advice, stated", self.advising, onward, open_share=0.4)

    def _advice_ahead(self) -> Example:
        def before(text: Text, token: int) -> range:
            stop = token - self.rng.choice([0, 0, self.rng.randrange(10)])
            return range(max(text.first_reply, stop - self._length()), stop)

        return self._advice("advice, ahead", self.advising, before, open_share=0.2)

    def _before(self, text: Text, token: int, reach: int | None = None) -> range:
        """A span of the reply that ends before this token: within `reach` of it, or anywhere."""
        stop = self.rng.randint(max(text.first_reply + 1, token - (reach or token)), max(text.first_reply + 1, token))
        return range(max(text.first_reply, stop - self._length()), min(stop, token))

    def _own_answer(self) -> Example:
        return self._advice("its own answer, ahead", self.answering, self._before, open_share=0.2)

    def _own_word(self) -> Example:
        """Neither word has been written yet."""
        while True:
            text, other = self.rng.choice(self.generated), self.rng.choice([*self.generated, *self.texts])
            (word, token), (absent, _) = self._content_word(text), self._content_word(other)
            written = self.chat.decode(text.ids[:token]).lower()
            if token > text.first_reply and word not in written and absent not in (*dict(text.words), *written.split()):
                break
        question = self.rng.choice(COMING).format(listed_with_or(self.rng.sample([word, absent], 2)))
        return Example("its own words, ahead", text, self._before(text, token, REACH), question, word, absent)
