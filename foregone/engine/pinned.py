"""A run's model, at the revision that the run began with. Each part is loaded when it is first used."""

from functools import cached_property

from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.hardware import choose_device
from foregone.engine.loading import load_chat, load_engine, pinned_revision, shape_of
from foregone.errors import UserError
from foregone.records.settings import Batched


class Pinned:
    def __init__(self, name: str, recorded: str | None, dtype: str | None, limits: Batched) -> None:
        self.name, self.dtype, self.device = name, str(dtype), choose_device(limits.device)
        self._recorded, self._limits = recorded, limits

    @cached_property
    def revision(self) -> str:
        return pinned_revision(self.name, self._recorded)

    @cached_property
    def chat(self) -> Chat:
        return load_chat(self.name, self.revision)

    @cached_property
    def engine(self) -> Engine:
        return load_engine(self.name, self.device, self.dtype, self._limits, self.revision)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Its blocks and its context."""
        return shape_of(self.name, self.revision)


def checked_layer(layer: int, depth: int, what: str) -> int:
    if layer >= depth:
        raise UserError(f"{what}: there is no layer {layer}; this model has layers 0 to {depth - 1}.")
    return layer
