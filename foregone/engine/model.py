"""One forward pass of a `transformers` model. All hooks are set here, and none outlives its pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from foregone.engine.caches import Cache
from foregone.engine.families import blocks_of, context_of, linear_shapes
from foregone.engine.requests import Edit, LowRank
from foregone.engine.tree import Nodes
from foregone.errors import UserError

Ints = Sequence[int] | Nodes


class _Deepest(Exception):
    """Ends a pass once the deepest layer wanted has been read."""


class Model:
    def __init__(self, module: Any, name: str, stop_ids: frozenset[int]) -> None:
        self.module, self.name, self.stop_ids = module, name, stop_ids
        self.blocks = blocks_of(module)
        self.context = context_of(module.config)
        self.linears = linear_shapes(module)
        self.device: torch.device = module.get_input_embeddings().weight.device
        self.dtype: torch.dtype = module.get_input_embeddings().weight.dtype

    def logits(
        self,
        tokens: Ints,
        positions: Ints,
        cache: Cache,
        at: Sequence[int],
        edits: Sequence[Edit] = (),
        adapter: LowRank | None = None,
    ) -> Tensor:
        """Float32 logits_PV at the given tokens of the pass; the output head sees no others."""
        with ExitStack() as hooks:
            for name, (down, up) in (adapter or {}).items():
                hook = partial(_add_low_rank, down, up)
                hooks.enter_context(self.module.get_submodule(name).register_forward_hook(hook))
            if not at:
                self.residuals(tokens, positions, cache, at, edits, [len(self.blocks) - 1])
                return torch.empty(0, 0)
            hooks.enter_context(editing(self.blocks, edits))
            return self._finite(self._forward(tokens, positions, cache, at).logits[0].float())

    def residuals(
        self,
        tokens: Ints,
        positions: Ints,
        cache: Cache,
        at: Sequence[int],
        edits: Sequence[Edit],
        layers: Sequence[int],
    ) -> dict[int, Tensor]:
        """Layer -> float32 resid_PD, after any edit there. No deeper block runs."""
        found = {}

        def read(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> None:
            found[layer] = self._finite(_resid(output)[list(at)].float().cpu())
            if layer == max(layers):
                raise _Deepest

        with editing(self.blocks, edits), ExitStack() as hooks, suppress(_Deepest):
            for layer in layers:
                hooks.enter_context(self.blocks[layer].register_forward_hook(partial(read, layer)))
            self._forward(tokens, positions, cache, at)
        return found

    def _forward(self, tokens: Ints, positions: Ints, cache: Cache, at: Sequence[int]) -> Any:
        tensor = partial(torch.as_tensor, dtype=torch.long, device=self.device)
        return self.module(
            input_ids=tensor(tokens)[None],
            position_ids=tensor(positions)[None],
            logits_to_keep=tensor(list(at)),
            use_cache=False,
            engine_cache=cache,
        )

    def _finite(self, values: Tensor) -> Tensor:
        if not values.sum().isfinite():
            raise UserError(f"{self.name} gave NaN or infinity. Check its weights, or try --dtype float32.")
        return values


@contextmanager
def editing(blocks: nn.ModuleList, edits: Sequence[Edit]) -> Iterator[None]:
    """Apply edits to a pass over one row of tokens. Gradients flow, so training uses this too."""

    def apply(edits: list[Edit], _block: nn.Module, _inputs: Any, output: Any) -> Any:
        resid_TD = _resid(output).clone()
        for edit in edits:
            at = list(edit.positions)
            vectors_PD = edit.vectors_PD.to(resid_TD.device)
            resid_TD[at] = edit.combine(resid_TD[at].float(), vectors_PD).to(resid_TD.dtype)
        return (resid_TD[None], *output[1:]) if isinstance(output, tuple) else resid_TD[None]

    with ExitStack() as hooks:
        for layer in {edit.layer for edit in edits}:
            hook = partial(apply, [edit for edit in edits if edit.layer == layer])
            hooks.enter_context(blocks[layer].register_forward_hook(hook))
        yield


def _resid(output: Any) -> Tensor:
    return (output[0] if isinstance(output, tuple) else output)[0]


def _add_low_rank(down: Tensor, up: Tensor, _module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output + inputs[0] @ down.T @ up.T
