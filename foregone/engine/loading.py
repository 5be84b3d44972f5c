"""From a hub name or a folder to a model. No pickle is loaded and no remote code is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
import transformers
from transformers import AttentionInterface, AutoModelForCausalLM, AutoTokenizer

from foregone.engine import packing
from foregone.engine.caches import attention
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.model import Model
from foregone.errors import UserError


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Quiet loading, with one clear error for a model that cannot be had."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load {name}: {str(error).strip().splitlines()[0]}\n"
            "Give a hub name or a folder with safetensors weights. A gated model needs `hf auth login`."
        ) from error


def load_chat(name: str) -> Chat:
    with fetching(name):
        return Chat(AutoTokenizer.from_pretrained(name, trust_remote_code=False))


def load_plain(name: str, device: torch.device, dtype: str, attention: str = "sdpa") -> Any:
    """The model as `transformers` builds it. Training needs this: packed layers pass no gradient."""
    with fetching(name):
        return AutoModelForCausalLM.from_pretrained(
            name,
            dtype=getattr(torch, dtype),
            device_map=device,
            attn_implementation=attention,
            use_safetensors=True,
            trust_remote_code=False,
        ).eval()


def load_engine(name: str, device: torch.device, dtype: str, batch_size: int = 64) -> Engine:
    AttentionInterface.register("foregone", attention)
    chat = load_chat(name)
    module = load_plain(name, device, dtype, "foregone")
    # Gemma ends its turn with a token that only the generation config lists.
    listed = module.generation_config.eos_token_id
    stop_ids = {chat.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}
    model = Model(module, name, frozenset(stop_ids))
    if device.type == "cpu" and dtype == "float32" and packing.can_pack():
        packing.pack(module, [*model.linears, "lm_head"])
    return Engine(model, chat, batch_size)
