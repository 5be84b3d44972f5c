"""The paper presets' models with random weights, so that nothing is downloaded."""

import random
from typing import Any

import torch
from tokenizers import Tokenizer, models
from transformers import AutoModelForCausalLM, Gemma3TextConfig, PreTrainedTokenizerFast, Qwen3Config

from foregone.engine.chat import Chat

SHAPES: dict[str, tuple[Any, dict[str, int]]] = {
    "qwen3-8b": (
        Qwen3Config,
        {"num_hidden_layers": 36, "hidden_size": 4096, "intermediate_size": 12288, "num_key_value_heads": 8}
        | {"vocab_size": 151_936},
    ),
    "gemma-3-27b": (
        Gemma3TextConfig,
        {"num_hidden_layers": 62, "hidden_size": 5376, "intermediate_size": 21504, "num_key_value_heads": 16}
        | {"vocab_size": 262_208, "sliding_window": 1024, "query_pre_attn_scalar": 168},
    ),
}
PROMPT_TOKENS = (54, 67, 116, 101, 150)
"""Those of the car wash's conditions."""


def random_model(shape: str, blocks: int | None, device: torch.device, dtype: str) -> tuple[Any, Chat, list[list[int]]]:
    """The model, a tokenizer that knows only the stop token, and prompts. Its replies run to their budget."""
    kind, sizes = SHAPES[shape]
    sizes = sizes | ({"num_hidden_layers": blocks} if blocks else {})
    config = kind(**sizes, num_attention_heads=32, head_dim=128, eos_token_id=0)
    torch.manual_seed(0)
    with device:
        model = AutoModelForCausalLM.from_config(config, dtype=getattr(torch, dtype))
    words = Tokenizer(models.WordLevel({"<end>": 0}, "<end>"))
    chat = Chat(PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>", chat_template="<end>"))
    return model, chat, [random.Random(count).choices(range(9, 9999), k=count) for count in PROMPT_TOKENS]
