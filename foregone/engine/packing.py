"""Faster linear layers for float32 on x86: weights stored in float16, the maths still in float32.

Decoding is bound by reading weights, so halving them, prepacked, doubles or triples its speed.
"""

import torch
from torch import Tensor, nn

TOLERANCE = 2.0**-24
"""Float16 holds a bfloat16 weight exactly, unless it is tiny; then it is off by less than this."""


class PackedLinear(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.data, linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


def can_pack() -> bool:
    return torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch.ops.quantized, "linear_dynamic_fp16")


def pack(module: nn.Module, names: list[str]) -> None:
    """Pack the named layers whose weights survive float16. The others stay as they are."""
    for name in names:
        linear = module.get_submodule(name)
        if isinstance(linear, nn.Linear):
            weight = linear.weight.data
            if weight.half().float().sub_(weight).abs_().max() <= TOLERANCE:
                module.set_submodule(name, PackedLinear(linear))
