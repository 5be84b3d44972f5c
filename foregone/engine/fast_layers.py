"""Faster stand-ins for a model's layers: packed linear layers on x86, and fused norms on a GPU.

Packed weights are laid out once for the processor. In float32 they are also stored in float16, the maths staying
in float32. Decoding is bound by reading weights, so halving them doubles or triples its speed.

A fused RMS norm is one kernel. As `transformers` writes them they take eight, each too short to occupy a GPU.
"""

from collections.abc import Callable, Iterable
from inspect import signature

import torch
from torch import Tensor, nn
from torch.nn.functional import rms_norm

TOLERANCE = 2.0**-24
"""Float16 holds a bfloat16 weight exactly, unless it is tiny; then it is off by less than this."""
USUAL_ROWS = 64


class Halved(nn.Module):
    def __init__(self, linear: nn.Linear) -> None:
        super().__init__()
        self.packed = torch.ops.quantized.linear_prepack_fp16(linear.weight.data, linear.bias)

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.quantized.linear_dynamic_fp16(x, self.packed)


class Reordered(nn.Module):
    def __init__(self, weight: Tensor, bias: Tensor | None = None) -> None:
        super().__init__()
        self.packed, self.bias = torch.ops.mkldnn._reorder_linear_weight(weight, USUAL_ROWS), bias

    def forward(self, x: Tensor) -> Tensor:
        return torch.ops.mkldnn._linear_pointwise(x, self.packed, self.bias, "none", [], "")


def can_pack(dtype: str = "float32") -> bool:
    if dtype == "bfloat16":
        return _has_onednn() and torch.ops.mkldnn._is_mkldnn_bf16_supported()
    return torch.backends.quantized.engine in ("x86", "fbgemm") and hasattr(torch.ops.quantized, "linear_dynamic_fp16")


def multiplier(weights_OI: Tensor) -> Callable[[Tensor], Tensor]:
    """x -> x @ weights_OI.T in float32, through oneDNN where it can be. On AMD that is twice as fast as MKL."""
    if not (_has_onednn() and weights_OI.numel()):
        return lambda x: x @ weights_OI.T
    return Reordered(weights_OI)


def _has_onednn() -> bool:
    return torch.backends.mkldnn.is_available() and hasattr(torch.ops.mkldnn, "_linear_pointwise")


def pack(module: nn.Module, names: Iterable[str]) -> None:
    """Pack the named layers. One in float32 is halved only if its weights survive float16."""
    for name in names:
        if isinstance(linear := module.get_submodule(name), nn.Linear):
            weight, is_narrow = linear.weight.data, linear.weight.dtype == torch.bfloat16
            if not is_narrow and weight.half().float().sub_(weight).abs_().max() <= TOLERANCE:
                module.set_submodule(name, Halved(linear))
            elif is_narrow or _has_onednn():
                module.set_submodule(name, Reordered(weight, linear.bias))


class Fused(nn.Module):
    def __init__(self, gain_D: Tensor, epsilon: float) -> None:
        super().__init__()
        self.gain_D, self.epsilon = gain_D, epsilon

    def forward(self, x: Tensor) -> Tensor:
        return rms_norm(x.to(self.gain_D.dtype), self.gain_D.shape, self.gain_D, self.epsilon).to(x.dtype)


@torch.no_grad()
def fuse(module: nn.Module) -> None:
    """Replace each norm that is seen to compute the same. Its gain is its weight; or in Gemma, one more in float32."""
    for name, part in list(module.named_modules()):
        weight, epsilon = getattr(part, "weight", None), getattr(part, "variance_epsilon", getattr(part, "eps", None))
        plain = type(part).__name__.endswith("RMSNorm") and len(signature(part.forward).parameters) == 1
        if not (plain and epsilon and isinstance(weight, Tensor) and weight.dim() == 1):
            continue
        x = torch.linspace(-1, 3, len(weight), device=weight.device)[None] * epsilon**0.5  # So that epsilon counts.
        for gain_D in (weight.data, 1 + weight.float()):
            if torch.allclose(Fused(gain_D.float(), epsilon)(x), part(x).float(), rtol=1e-4, atol=1e-6):
                module.set_submodule(name, Fused(gain_D, epsilon))
                break
