"""One forward pass of a `transformers` model. All hooks are set here, and none outlives its pass."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from foregone.engine.caches import Cache
from foregone.engine.families import blocks_of, context_of, linear_shapes
from foregone.engine.requests import RESIDUAL, Edit, LowRank, Tap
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
                self.run_to(len(self.blocks) - 1, tokens, positions, cache, edits)
                return torch.empty(0, 0, device=self.device)
            hooks.enter_context(editing(self.blocks, edits))
            return self._finite(self._forward(tokens, positions, cache, at).logits[0].float())

    def run_to(self, layer: int, tokens: Ints, positions: Ints, cache: Cache, edits: Sequence[Edit]) -> None:
        """A pass in which no deeper block runs."""

        def stop(*_: Any) -> None:
            raise _Deepest

        with editing(self.blocks, edits), self.blocks[layer].register_forward_hook(stop), suppress(_Deepest):
            self._forward(tokens, positions, cache, ())

    @contextmanager
    def watching(self, at: Sequence[int], layers: Sequence[int], tap: Tap = RESIDUAL) -> Iterator[dict[int, Tensor]]:
        """Gives layer -> float32 resid_PD at these tokens of the pass made inside, after any edit there."""
        found = dict.fromkeys(layers, torch.empty(0))

        def read(layer: int, _module: nn.Module, inputs: Any, output: Any) -> None:
            found[layer] = self._finite(_resid(inputs if tap.side == "input" else output)[list(at)].float().cpu())

        with ExitStack() as hooks:
            for layer in layers:
                try:
                    module = self.blocks[layer].get_submodule(tap.module)
                except AttributeError as error:
                    raise UserError(f"The blocks of {self.name} have no part called {tap.module}.") from error
                hooks.enter_context(module.register_forward_hook(partial(read, layer)))
            yield found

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
    """Apply edits to a pass, counting positions through its rows in turn. Gradients flow, so training uses this too."""

    def apply(edits: list[Edit], _block: nn.Module, _inputs: Any, output: Any) -> Any:
        resid_TD = _resid(output).clone()
        for edit in edits:
            at = list(edit.positions)
            vectors_PD = edit.vectors_PD.to(resid_TD.device)
            resid_TD[at] = edit.combine(resid_TD[at].float(), vectors_PD).to(resid_TD.dtype)
        return (resid_TD.view_as(output[0]), *output[1:]) if isinstance(output, tuple) else resid_TD.view_as(output)

    with ExitStack() as hooks:
        for layer in {edit.layer for edit in edits}:
            hook = partial(apply, [edit for edit in edits if edit.layer == layer])
            hooks.enter_context(blocks[layer].register_forward_hook(hook, prepend=True))
        yield


def _resid(output: Any) -> Tensor:
    return (output[0] if isinstance(output, tuple) else output).flatten(0, 1)


def _add_low_rank(down: Tensor, up: Tensor, _module: nn.Module, inputs: Any, output: Tensor) -> Tensor:
    return output + inputs[0] @ down.T @ up.T
