"""From a hub name or a folder to a model. No pickle is loaded and no remote code is run."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import torch
import transformers
from huggingface_hub import hf_hub_download
from transformers import AttentionInterface, AutoConfig, AutoModelForCausalLM, AutoTokenizer

from foregone.engine import packing
from foregone.engine.caches import attention
from foregone.engine.chat import Chat
from foregone.engine.engine import Engine
from foregone.engine.families import context_of
from foregone.engine.hardware import release
from foregone.engine.model import Model
from foregone.errors import UserError
from foregone.records.files import digest, fingerprint

_SAMPLE_BYTES = 2**16


@contextmanager
def fetching(name: str) -> Iterator[None]:
    """Quiet loading, with one clear error for a model that cannot be had."""
    transformers.logging.set_verbosity_error()
    transformers.logging.disable_progress_bar()
    try:
        yield
    except torch.OutOfMemoryError as error:
        raise UserError(
            f"{name} does not fit this device's memory. Use a smaller model or another --device."
        ) from error
    except (OSError, ValueError) as error:
        raise UserError(
            f"Cannot load {name}: {str(error).strip().splitlines()[0]}\n"
            "Give a hub name or a folder with safetensors weights. A gated model needs `hf auth login`."
        ) from error


def revision_of(name: str) -> str:
    """A hub model's commit, or a fingerprint of a folder's files. No weights are downloaded."""
    with fetching(name):
        if not Path(name).is_dir():
            return Path(hf_hub_download(name, "config.json")).parent.name
    parts = []
    for path in sorted(Path(name).iterdir()):
        if path.suffix in (".json", ".jinja", ".safetensors"):
            # Hashing whole weights would take minutes, and training changes them throughout.
            size = path.stat().st_size
            with path.open("rb") as file:
                for offset in range(0, size, max(_SAMPLE_BYTES, size // 256)):
                    file.seek(offset)
                    parts.append((path.name, size, digest(file.read(_SAMPLE_BYTES))))
    return fingerprint(parts)


def pinned_revision(name: str, recorded: str | None) -> str:
    """The revision that a run goes on with. The hub keeps old ones; a folder must be as it was."""
    if recorded and not Path(name).is_dir():
        return recorded
    revision = revision_of(name)
    if recorded not in (None, revision):
        raise UserError(f"The files in {name} have changed since this run began. Give a new --run.")
    return revision


def load_chat(name: str, revision: str | None = None) -> Chat:
    with fetching(name):
        return Chat(AutoTokenizer.from_pretrained(name, revision=revision, trust_remote_code=False))


def shape_of(name: str, revision: str | None = None) -> tuple[int, int]:
    """A model's blocks and its context, with no weights loaded."""
    with fetching(name):
        config = AutoConfig.from_pretrained(name, revision=revision, trust_remote_code=False)
    return config.get_text_config().num_hidden_layers, context_of(config)


def load_engine(
    name: str,
    device: torch.device,
    dtype: str,
    batch_size: int = 64,
    revision: str | None = None,
    trainable: bool = False,
) -> Engine:
    """A trainable engine keeps the plain linear layers, since packed ones pass no gradient."""
    AttentionInterface.register("foregone", attention)
    release(device)
    chat = load_chat(name, revision)
    with fetching(name):
        module = AutoModelForCausalLM.from_pretrained(
            name,
            revision=revision,
            dtype=getattr(torch, dtype),
            device_map=device,
            attn_implementation="foregone",
            use_safetensors=True,
            trust_remote_code=False,
        ).eval()
    # Gemma ends its turn with a token that only the generation config lists.
    listed = module.generation_config.eos_token_id
    stop_ids = {chat.tokenizer.eos_token_id, *(listed if isinstance(listed, list) else [listed])} - {None}
    model = Model(module, name, frozenset(stop_ids))
    if device.type == "cpu" and not trainable and packing.can_pack(dtype):
        packing.pack(module, [*model.linears, "lm_head"])
    return Engine(model, chat, batch_size)
