"""Repeating a decode step without Python, as a CUDA graph."""

import warnings
from collections.abc import Callable
from functools import cached_property

import torch

from foregone.errors import is_out_of_memory

WORTH_RECORDING = 8
"""Recording costs about as much as two steps in Python."""


class Repeater:
    def __init__(self, device: torch.device, graphs: bool) -> None:
        self.device, self.graphs = device, graphs
        self._graph: torch.cuda.CUDAGraph | None = None
        """Kept until the next is recorded, which takes over its memory."""

    @cached_property
    def _stream(self) -> torch.cuda.Stream:
        """Graphs share memory only if they are recorded on one stream."""
        return torch.cuda.Stream(self.device)

    def forget(self) -> None:
        self._graph = None

    def __call__(self, step: Callable[[], None], count: int) -> None:
        """`step` keeps all its state in tensors. After its first call it copies nothing to or from the host."""
        step()
        again = self.recorded(step) if self.graphs and count >= WORTH_RECORDING else step
        for _ in range(count - 1):
            again()

    def recorded(self, step: Callable[[], None]) -> Callable[[], None]:
        graph, pool = torch.cuda.CUDAGraph(), self._graph.pool() if self._graph else None
        try:
            with (
                torch.cuda.device(self.device),
                torch.cuda.stream(torch.cuda.current_stream()),  # Restored even if the recording fails.
                torch.cuda.graph(graph, pool, self._stream, capture_error_mode="thread_local"),
            ):
                step()
        except RuntimeError as error:
            if is_out_of_memory(error):
                raise
            warnings.warn(f"This model's decode step cannot be a CUDA graph, so it is slower: {error}", stacklevel=2)
            self.graphs = False
            return step
        self._graph = graph
        return graph.replay
