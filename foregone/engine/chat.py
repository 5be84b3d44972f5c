"""Chat templates, and the way between token ids and text."""

import re
from bisect import bisect_left
from collections.abc import Collection, Sequence
from datetime import date
from typing import Any

from foregone.errors import UserError

TEMPLATE_DATE = date(2026, 1, 1)
"""Some templates write today's date into the prompt. A fixed one keeps runs repeatable."""

_CUT = "\U0010fffd"
"""A private-use character, marking where a rendered prompt is encoded in separate pieces."""

Turn = tuple[str, str]
"""(role, text)"""


class Chat:
    def __init__(self, tokenizer: Any) -> None:
        self.tokenizer = tokenizer
        markers = [t for t in tokenizer.get_added_vocab() if re.fullmatch(r"[<\[].+[>\]]", t)]
        self._marker = re.compile("|".join(map(re.escape, markers)) or "(?!)")

    @property
    def thinking_modes(self) -> tuple[str, ...]:
        """Both where the template can switch; otherwise the one that the model always uses."""
        on, off = (self.render([("user", "?")], thinking) for thinking in (True, False))
        if on != off:
            return "off", "on"
        return ("on",) if on.rstrip().endswith("<think>") else ("off",)

    def render(self, turns: Sequence[Turn], thinking: bool) -> str:
        if not self.tokenizer.chat_template:
            raise UserError(f"{self.tokenizer.name_or_path} has no chat template. Use a chat model.")
        return self.tokenizer.apply_chat_template(
            [{"role": role, "content": self._defuse(text)} for role, text in turns],
            tokenize=False,
            add_generation_prompt=True,
            enable_thinking=thinking,
            strftime_now=TEMPLATE_DATE.strftime,
        )

    def prompt(self, turns: Sequence[Turn], thinking: bool = False, lead_in: str = "") -> list[int]:
        """The template's own ids, up to where the model speaks, then any words put in its mouth."""
        return self._pieces(self.render(turns, thinking) + self._defuse(lead_in))

    def end_of_turn(self, stop_ids: Collection[int]) -> int:
        """The stop token with which the template closes a turn."""
        used = [token for token in self.prompt([("user", "?")]) if token in stop_ids]
        return used[-1] if used else self.tokenizer.eos_token_id

    def encode(self, text: str) -> list[int]:
        """Ids for plain text: a marker such as <|im_end|> in it stays text."""
        return self._pieces(self._defuse(text))

    def encode_reply(self, text: str) -> list[int]:
        """Ids for what a model wrote, where a marker such as <think> was the token itself."""
        return self.tokenizer.encode(text, add_special_tokens=False)

    def decode(self, ids: Sequence[int]) -> str:
        return self.tokenizer.decode(list(ids), skip_special_tokens=False, clean_up_tokenization_spaces=False)

    def token_at(self, ids: Sequence[int], char: int) -> int:
        """The index of the token in which character `char` of `decode(ids)` begins."""
        before = self.decode(ids)[:char]
        # A character split over several tokens decodes as U+FFFD until its last one.
        index = bisect_left(
            range(len(ids) - 1), True, key=lambda i: len(self.decode(ids[: i + 1]).rstrip("\ufffd")) > char
        )
        while index and len(text := self.decode(ids[:index])) > char and text.startswith(before):
            index -= 1
        return index

    def _defuse(self, text: str) -> str:
        return self._marker.sub(lambda found: found[0][0] + _CUT + found[0][1:], text)

    def _pieces(self, text: str) -> list[int]:
        pieces = re.split(rf"(?<=[<\[]){_CUT}", text)
        return [token for piece in pieces for token in self.encode_reply(piece)]
