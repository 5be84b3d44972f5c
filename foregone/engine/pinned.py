"""A run's model, at the revision that the run began with. Each part, and torch, is loaded when first used."""

from functools import cached_property
from typing import TYPE_CHECKING

from foregone.engine.chat import Chat
from foregone.errors import UserError
from foregone.runs.settings import BatchSettings

if TYPE_CHECKING:
    from foregone.engine.engine import Engine


class PinnedModel:
    def __init__(self, name: str, recorded: str | None, dtype: str | None, limits: BatchSettings) -> None:
        """With no `dtype`, it takes the device's usual one."""
        from foregone.engine import hardware, loading

        self.name, self.device = name, hardware.choose_device(limits.device)
        self.dtype = dtype or hardware.choose_dtype(self.device)
        self._recorded, self._limits, self._loading = recorded, limits, loading

    @cached_property
    def revision(self) -> str:
        return self._loading.pinned_revision(self.name, self._recorded)

    @cached_property
    def chat(self) -> Chat:
        return self._loading.load_chat(self.name, self.revision)

    @cached_property
    def engine(self) -> "Engine":
        return self._loading.load_engine(self.name, self.device, self.dtype, self._limits, self.revision)

    @cached_property
    def shape(self) -> tuple[int, int]:
        """Its blocks and its context."""
        return self._loading.shape_of(self.name, self.revision)


def checked_layer(layer: int, depth: int, what: str) -> int:
    if layer >= depth:
        raise UserError(f"{what}: there is no layer {layer}; this model has layers 0 to {depth - 1}.")
    return layer
