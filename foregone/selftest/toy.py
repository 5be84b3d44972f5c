"""A tiny Llama whose every word is one token."""

from collections.abc import Iterable
from typing import Any

import torch
from tokenizers import Tokenizer, models, pre_tokenizers
from transformers import LlamaConfig, LlamaForCausalLM, PreTrainedTokenizerFast

BLOCKS, WIDTH = 3, 48
BATCH, LEARNING_RATE = 32, 3e-3
END = "<end>"
TEMPLATE = "{% for m in messages %}<{{ m.role }}> {{ m.content }} " + END + " {% endfor %}<assistant>"


def toy_tokenizer(words: Iterable[str]) -> Any:
    known = dict.fromkeys([END, "<user>", "<assistant>", "<unknown>", *words])
    core = Tokenizer(models.WordLevel({word: n for n, word in enumerate(known)}, "<unknown>"))
    core.pre_tokenizer = pre_tokenizers.WhitespaceSplit()
    return PreTrainedTokenizerFast(tokenizer_object=core, eos_token=END, chat_template=TEMPLATE)


def toy_model(tokenizer: Any, seed: int) -> Any:
    torch.manual_seed(seed)
    sizes = {
        "hidden_size": WIDTH,
        "intermediate_size": 2 * WIDTH,
        "num_hidden_layers": BLOCKS,
        "num_attention_heads": 4,
    }
    return LlamaForCausalLM(
        LlamaConfig(**sizes, vocab_size=len(tokenizer), bos_token_id=None, eos_token_id=tokenizer.eos_token_id)
    )
