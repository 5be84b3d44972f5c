"""One forward pass of a `transformers` model. All hooks are set here, and none outlives its passes.

The model always sees one row of packed tokens. Which tokens belong together is known only to the
cache, which `transformers` reaches through a registered attention function. No padding passes through the model.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import cache, cached_property, partial
from typing import Any, Protocol

import torch
from torch import Tensor, nn

from foregone.engine.families import LongRope, blocks_of, context_of, linear_shapes
from foregone.engine.graphs import Recorder
from foregone.engine.kernels import Kernels, kernels_for
from foregone.engine.requests import RESIDUAL, Combine, Edit, LowRank, Sampling, Tap
from foregone.engine.sampling import Chooser
from foregone.engine.tree import Nodes
from foregone.errors import UserError

Ints = Sequence[int] | Nodes | Tensor
BURST = 32
"""The decode steps that an accelerator takes between two looks at its tokens."""


class Cache(Protocol):
    long_T: Tensor | None
    """Which tokens of the pass are in sequences that LongRoPE takes as long, unless their positions tell."""

    def attend(
        self, layer: int, q_QHE: Tensor, k_QHE: Tensor, v_QHE: Tensor, scale: float, window: int | None
    ) -> Tensor:
        """Store the new keys and values, and return attention's output as out_QHE."""


def attention(
    module: nn.Module, query: Tensor, key: Tensor, value: Tensor, _mask: Any, **kwargs: Any
) -> tuple[Tensor, None]:
    """The function registered with `transformers`."""
    if kwargs.get("softcap") is not None or kwargs.get("s_aux") is not None:
        raise UserError("This model caps attention scores or has attention sinks; neither is supported.")
    store: Cache = kwargs["engine_cache"]
    layer: Any = module.layer_idx
    q_QHE, k_QHE, v_QHE = (part[0].transpose(0, 1) for part in (query, key, value))
    scale = kwargs.get("scaling") or query.shape[-1] ** -0.5
    return store.attend(layer, q_QHE, k_QHE, v_QHE, scale, kwargs.get("sliding_window"))[None], None


class _Deepest(Exception):
    """Ends a pass once the deepest layer wanted has been read."""


class Model:
    def __init__(self, module: Any, name: str, stop_ids: frozenset[int]) -> None:
        self.module, self.name, self.stop_ids = module, name, stop_ids
        self.blocks = blocks_of(module)
        self.context = context_of(module.config)
        self.rope = LongRope(module)
        self.linears = linear_shapes(module)
        self.device: torch.device = module.get_input_embeddings().weight.device
        self.dtype: torch.dtype = module.get_input_embeddings().weight.dtype
        self.block_devices = [next(block.parameters()).device for block in self.blocks]
        self.burst = 1 if self.device.type == "cpu" else BURST
        self.on_one_gpu = self.device.type == "cuda" and {part.device for part in module.parameters()} == {self.device}
        self.recorder = Recorder(self.device, graphs=self.on_one_gpu and not getattr(module, "is_quantized", False))
        self._part = cache(module.get_submodule)

    @cached_property
    def kernels(self) -> Kernels | None:
        return kernels_for(self.device) if self.on_one_gpu else None

    def chooser(self, rules: Sequence[Sampling]) -> Chooser:
        return Chooser(rules, self.device, self.burst == 1, self.kernels)

    def placed(self, adapter: LowRank) -> LowRank:
        """The adapter in the model's number format, each part beside its layer."""
        devices = {part: self.block_devices[n] for n, block in enumerate(self.blocks) for part in block.modules()}
        return {
            name: (down.to(device, self.dtype), up.to(device, self.dtype))
            for name, (down, up) in adapter.items()
            for device in [devices[self._part(name)]]
        }

    @contextmanager
    def changed(self, edits: Sequence[Edit], adapter: LowRank | None = None) -> Iterator[object]:
        with editing(self.blocks, edits) as tensors, ExitStack() as hooks:
            for name, (down, up) in (adapter or {}).items():
                hooks.enter_context(self._part(name).register_forward_hook(partial(_add_low_rank, down, up)))
            yield tensors

    def logits(self, tokens: Ints, positions: Ints, store: Cache, at: Ints) -> Tensor:
        """Float32 logits_PV at the given tokens of the pass; the output head sees no others. They may not be finite."""
        if not len(at):
            self.run_to(len(self.blocks) - 1, tokens, positions, store)
            return torch.empty(0, 0, device=self.device)
        return self._forward(tokens, positions, store, at).logits[0].to(self.device, torch.float32)

    def run_to(self, layer: int, tokens: Ints, positions: Ints, store: Cache) -> None:
        """A pass in which no deeper block runs."""

        def stop(*_: Any) -> None:
            raise _Deepest

        with self.blocks[layer].register_forward_hook(stop), suppress(_Deepest):
            self._forward(tokens, positions, store, [])

    @contextmanager
    def watching(self, at: Sequence[int], layers: Sequence[int], tap: Tap = RESIDUAL) -> Iterator[dict[int, Tensor]]:
        """Gives layer -> float32 resid_PD at these tokens of the pass made inside, after any edit there."""
        resid, at_P = dict.fromkeys(layers, torch.empty(0)), torch.tensor(at, dtype=torch.long)

        def read(layer: int, _module: nn.Module, inputs: Any, output: Any) -> None:
            resid_TD = _resid(inputs if tap.side == "input" else output)
            resid[layer] = self.finite(resid_TD[at_P.to(resid_TD.device)].float().cpu())

        with ExitStack() as hooks:
            for layer in layers:
                try:
                    module = self.blocks[layer].get_submodule(tap.module)
                except AttributeError as error:
                    raise UserError(f"The blocks of {self.name} have no part called {tap.module}.") from error
                hooks.enter_context(module.register_forward_hook(partial(read, layer)))
            yield resid

    def _forward(self, tokens: Ints, positions: Ints, store: Cache, at: Ints) -> Any:
        tensor = partial(torch.as_tensor, dtype=torch.long, device=self.device)
        ids_1T, positions_1T, at_P = tensor(tokens)[None], tensor(positions)[None], tensor(at)

        # Not `logits_to_keep`, which must be on the device of the first layer and of the last.
        def select(_head: nn.Module, inputs: Any) -> Tensor:
            return inputs[0].index_select(1, at_P.to(inputs[0].device))

        head = self.module.get_output_embeddings()
        with head.register_forward_pre_hook(select, prepend=True), self.rope.choosing(store.long_T):
            return self.module(input_ids=ids_1T, position_ids=positions_1T, use_cache=False, engine_cache=store)

    def finite(self, values: Tensor) -> Tensor:
        if not values.sum().isfinite():
            raise UserError(f"{self.name} gave NaN or infinity. Check its weights, or try --dtype float32.")
        return values


@contextmanager
def editing(blocks: nn.ModuleList, edits: Sequence[Edit]) -> Iterator[object]:
    """Apply edits to a pass, counting positions through its rows in turn. Gradients flow, so training uses this too.

    Gives the owner of the edits' tensors on the device, which a graph of the pass must keep.
    """

    # Edits that can be made as one are: those of a layer that combine alike, unless two meet at a position.
    groups: dict[int, dict[tuple[int, Combine], list[Edit]]] = defaultdict(lambda: defaultdict(list))
    turns = Counter[tuple[int, int]]()
    for edit in edits:
        turn = max(turns[edit.layer, position] for position in edit.positions)
        for position in edit.positions:
            turns[edit.layer, position] = turn + 1
        groups[edit.layer][turn, edit.combine].append(edit)

    @cache
    def joined(layer: int, device: torch.device) -> list[tuple[Combine, Tensor, Tensor]]:
        return [
            (
                combine,
                torch.tensor([position for edit in group for position in edit.positions], device=device),
                torch.cat([edit.vectors_PD for edit in group]).to(device),
            )
            for (_, combine), group in sorted(groups[layer].items(), key=lambda item: item[0][0])
        ]

    def apply(layer: int, _block: nn.Module, _inputs: Any, output: Any) -> Any:
        resid_TD = _resid(output).clone()
        for combine, at_P, vectors_PD in joined(layer, resid_TD.device):
            resid_TD[at_P] = combine(resid_TD[at_P].float(), vectors_PD).to(resid_TD.dtype)
        return (resid_TD.view_as(output[0]), *output[1:]) if isinstance(output, tuple) else resid_TD.view_as(output)

    with ExitStack() as hooks:
        for layer in list(groups):
            hooks.enter_context(blocks[layer].register_forward_hook(partial(apply, layer), prepend=True))
        yield joined


def _resid(output: Any) -> Tensor:
    return (output[0] if isinstance(output, tuple) else output).flatten(0, 1)


def _add_low_rank(down: Tensor, up: Tensor, _module: nn.Module, inputs: Any, output: Tensor) -> None:
    output.view(-1, len(up)).addmm_(inputs[0].flatten(0, -2) @ down.T, up.T)
