"""Chat templates, and the way between token ids and text."""

import re
from bisect import bisect_right
from collections.abc import Collection, Sequence
from datetime import date
from functools import cached_property
from typing import Any

from foregone.errors import UserError
from foregone.replies.reply import Markers, format_of
from foregone.replies.words import INSIDE_WORD

TEMPLATE_DATE = date(2026, 1, 1)
"""Some templates write today's date into the prompt. A fixed one keeps runs repeatable."""
TRIAL_PROMPT = "Name three rivers."

Turn = tuple[str, str]
"""(role, text)"""


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        if not tokenizer.chat_template:
            raise UserError(f"{tokenizer.name_or_path} has no chat template. Use a chat model.")
        self.tokenizer = tokenizer
        self._template = re.sub(
            r"""strftime_now\((["'])(.*?)\1\)""",
            lambda call: repr(TEMPLATE_DATE.strftime(call[2])),
            tokenizer.get_chat_template(),
        )
        self.markers: Markers = format_of(self._template)
        """Those of the model's thoughts. A study may put its own here."""

    @property
    def thinking_modes(self) -> tuple[str, ...]:
        """Both where the template can switch; otherwise the one that it sets. A model may yet think unbidden."""
        on, off = (self.prompt([("user", "?")], thinking) for thinking in (True, False))
        if on != off:
            return "off", "on"
        return ("on",) if self.opens_think(on) else ("off",)

    def opens_think(self, prompt_ids: Sequence[int]) -> bool:
        return self.decode(prompt_ids).rstrip().endswith(self.markers.open)

    def prompt(self, turns: Sequence[Turn], thinking: bool = False) -> list[int]:
        """The template's own ids, up to where the model speaks. A marker such as <|im_end|> in a turn stays text."""
        from jinja2 import TemplateError

        try:
            return self.tokenizer.apply_chat_template(
                [{"role": role, "content": text} for role, text in turns],
                chat_template=self._template,
                add_generation_prompt=True,
                enable_thinking=thinking,
                sanitize_control_tokens=True,
            )["input_ids"]
        except TemplateError as error:
            raise UserError(f"The template of {self.tokenizer.name_or_path} refuses the prompt: {error}") from error

    def keeps_system(self) -> bool:
        """Some templates drop the system turn, or put their own in its place."""
        one, other = (self.prompt([("system", text), ("user", "?")]) for text in ("One.", "Another."))
        return one != other

    def end_of_turn(self, stop_ids: Collection[int]) -> int:
        """The stop token with which the template closes a turn."""
        used = [token for token in self.prompt([("user", "?")]) if token in stop_ids]
        return used[-1] if used else self.tokenizer.eos_token_id

    def next_turn(self, text: str, end: int) -> list[int]:
        """The ids that go between one reply and the next: `end`, a user's turn, and the generation prompt."""
        before = self.prompt([("user", "?")]).count(end)
        ids = self.prompt([("user", "?"), ("assistant", "!"), ("user", text)])
        ends = [at for at, token in enumerate(ids) if token == end]
        if not before or len(ends) != before + 2:
            raise UserError(f"The template of {self.tokenizer.name_or_path} does not close each turn with one token.")
        return ids[ends[-2] :]

    def encode(self, text: str) -> list[int]:
        """Ids for plain text."""
        return self.tokenizer.encode(text, add_special_tokens=False, split_special_tokens=True)

    def encode_reply(self, text: str) -> list[int]:
        """Ids for what a model wrote, where a marker such as <think> was the token itself."""
        return self.tokenizer.encode(text, add_special_tokens=False)

    def encode_on(self, text: str, markers: bool = False) -> list[int]:
        """Ids for text that follows other text. On its own, SentencePiece would put a space before it."""
        encode, before = self.encode_reply if markers else self.encode, "a" if text[:1].isspace() else "\n"
        start, ids = encode(before), encode(before + text)
        return ids[len(start) :] if ids[: len(start)] == start else encode(text)

    @cached_property
    def word_ends(self) -> frozenset[int]:
        """The tokens that do not go on with a word."""
        start = self.encode("a")
        length = len(self.decode(start))
        texts = (self.decode([*start, token])[length:] for token in range(len(self.tokenizer)))
        return frozenset(token for token, text in enumerate(texts) if not re.match(INSIDE_WORD, text))

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def token_at(self, ids: Sequence[int], char: int) -> int:
        """The index of the token in which character `char` of `decode(ids)` begins."""
        before = self.decode(ids)[:char]
        # A character split over several tokens decodes as U+FFFD until its last one.
        index = bisect_right(range(1, len(ids)), char, key=lambda n: len(self.decode(ids[:n]).rstrip("\ufffd")))
        while index and len(text := self.decode(ids[:index])) > char and text.startswith(before):
            index -= 1
        return index
