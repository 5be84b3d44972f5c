"""What the engine is asked, and what it gives back. All of it is plain data."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

from torch import Tensor

Combine = Callable[[Tensor, Tensor], Tensor]
"""How an edit's vectors meet the residual stream: (resid_PD, vectors_PD) -> resid_PD."""

LowRank = Mapping[str, tuple[Tensor, Tensor]]
"""A LoRA adapter: module name -> (down, up), so that the module's output gains x @ down.T @ up.T."""


@dataclass(frozen=True, eq=False)
class Edit:
    """Changes one layer's output at some positions of a request's own ids."""

    layer: int
    positions: Sequence[int]
    vectors_PD: Tensor
    combine: Combine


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
    """Where to capture residuals."""


@dataclass(frozen=True)
class Reply:
    ids: list[int]
    """The new tokens, without the stop token."""
    stopped: bool
    """Whether the model ended its turn, as against running out of budget or context."""
    logprobs: list[float]
    """The log-probability of each of the request's continuations."""
