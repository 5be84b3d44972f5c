"""Where each model family keeps its parts. A model that does not fit is refused at load."""

from typing import Any

from torch import nn
from transformers.pytorch_utils import Conv1D

from foregone.errors import UserError

BLOCK_PATHS = (
    "model.language_model.layers",  # Gemma-3's multimodal wrapper, whose vision tower has `layers` too
    "model.layers",  # Llama, Qwen3, SmolLM3, text-only Gemma-3
    "transformer.h",  # GPT-2
)
ATTENTION_KINDS = {"full_attention", "sliding_attention"}


def blocks_of(module: Any) -> nn.ModuleList:
    """The decoder blocks of a causal language model whose every block attends in the usual way."""
    modules = dict(module.named_modules())
    blocks = next((modules[path] for path in BLOCK_PATHS if path in modules), None)
    kinds = set(getattr(module.config.get_text_config(), "layer_types", None) or ())
    if blocks is None or kinds - ATTENTION_KINDS or not module.is_backend_compatible():
        raise UserError(
            f"The architecture {type(module).__name__} is not supported. "
            "Llama, Qwen3, Gemma-3, SmolLM3, GPT-2 and models built like them are."
        )
    return blocks


def context_of(config: Any) -> int:
    return config.get_text_config().max_position_embeddings


def linear_shapes(module: Any) -> dict[str, tuple[int, int]]:
    """Name -> (inputs, outputs) for every linear layer in the decoder blocks."""
    inside = set(blocks_of(module).modules())
    return {
        name: (layer.nx, layer.nf) if isinstance(layer, Conv1D) else (layer.in_features, layer.out_features)
        for name, layer in module.named_modules()
        if layer in inside and isinstance(layer, nn.Linear | Conv1D)
    }
