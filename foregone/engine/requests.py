"""What the engine is asked, and what it gives back. All of it is plain data, and none of it imports torch."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Literal, NamedTuple

from foregone.errors import UserError

if TYPE_CHECKING:
    from torch import Tensor

Combine = Callable[["Tensor", "Tensor"], "Tensor"]
"""How an edit's vectors meet the residual stream: (resid_PD, vectors_PD) -> resid_PD, each position on its own."""

LowRank = Mapping[str, tuple["Tensor", "Tensor"]]
"""A LoRA adapter: module name -> (down, up), so that the module's output gains x @ down.T @ up.T."""

WORD_END = -1
"""As the last of a continuation's tokens: any token that does not go on with the word."""


@dataclass(frozen=True, eq=False)
class Edit:
    """Changes one layer's output at some positions of a request's own ids."""

    layer: int
    positions: Sequence[int]
    vectors_PD: Tensor
    combine: Combine
    onward: bool = False
    """Whether it goes on from its one position to every later token, generated ones and later turns too."""

    def places(self, start: int, stop: int) -> list[tuple[int, int]]:
        """(position, row of the vectors) for each edited position from `start` up to `stop`."""
        if self.onward:
            return [(position, 0) for position in range(max(start, self.positions[0]), stop)]
        return [(position, row) for row, position in enumerate(self.positions) if start <= position < stop]

    def at(self, places: Sequence[tuple[int, int]]) -> Edit:
        """The same change at these (position, row of the vectors) alone."""
        positions, rows = zip(*places, strict=True)
        all_rows = rows == tuple(range(len(self.vectors_PD)))
        return Edit(self.layer, positions, self.vectors_PD if all_rows else self.vectors_PD[list(rows)], self.combine)


def overwrite(_resid_PD: Tensor, vectors_PD: Tensor) -> Tensor:
    return vectors_PD


class Tap(NamedTuple):
    """Where in a block to capture. The default is the block's own output: the residual stream."""

    module: str = ""
    side: Literal["input", "output"] = "output"


RESIDUAL = Tap()


@dataclass(frozen=True)
class Sampling:
    """The whole sampling rule; a checkpoint's own defaults are never read. Temperature 0 is greedy."""

    temperature: float = 0.0
    top_p: float = 1.0
    top_k: int = 0


@dataclass(frozen=True, eq=False)
class Request:
    ids: Sequence[int]
    edits: Sequence[Edit] = ()
    max_new_tokens: int = 0
    sampling: Sampling = Sampling()
    seed: int = 0
    drawn: int = 0
    """How many of `ids` this seed has drawn already, when a reply that was cut off goes on."""
    continuations: Sequence[Sequence[int]] = ()
    """Token sequences to score after `ids`."""
    positions: Sequence[int] = ()
    """Where in `ids` to capture residuals."""
    choices: Sequence[Sequence[int]] = ()
    """If given, the reply is one of these whatever the budget: each token is chosen among those still possible."""
    then: Sequence[Request] = ()
    """Later turns, on the same cache. Each one's ids follow the reply before. No turn then scores continuations."""

    def __post_init__(self) -> None:
        if self.then and any(turn.continuations for turn in (self, *self.then)):
            raise ValueError("A request of several turns cannot score continuations.")
        for position in (*self.positions, *(p for edit in self.edits for p in edit.positions)):
            if not 0 <= position < len(self.ids):
                raise ValueError(f"Position {position} lies outside the request's {len(self.ids)} tokens.")

    @property
    def budget(self) -> int:
        return max(map(len, self.choices), default=self.max_new_tokens)


def check_lengths(requests: Sequence[Request], model: str, context: int) -> None:
    """Only a free reply in the last turn may be cut short by the context. No prompt is ever trimmed."""
    for request in requests:
        *earlier, last = request, *request.then
        length = sum(len(turn.ids) + turn.budget for turn in earlier) + len(last.ids)
        length += max(map(len, [*request.continuations, *last.choices]), default=0)
        if length > context:
            raise UserError(
                f"A prompt of {length} tokens does not fit {model}, whose context is {context} tokens. "
                "Shorten it or use a model with a longer context."
            )


@dataclass(frozen=True)
class Reply:
    ids: list[int]
    """The new tokens, without the stop token."""
    stopped: bool
    """Whether the model ended its turn, as against running out of budget or context."""
    logprobs: list[float]
    """The log-probability of each of the request's continuations."""
    then: list[Reply] = field(default_factory=list)
    """The replies to the later turns."""
    resid_PLD: Tensor | None = None
    """Float32 residuals at every turn's positions, in order, if layers were asked for."""
    from_text: bool = False
    """Whether a server gave only text, so that the ids may not be those that it sampled."""


class Refused(UserError):
    """The server's answer, which asking again would not change."""

    def __init__(self, message: str, status: int) -> None:
        super().__init__(message)
        self.status = status
