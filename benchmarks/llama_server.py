"""llama.cpp's server on loopback, serving a Llama-shaped model from the hub or a folder. The tests use it too."""

import json
import os
import shutil
import socket
import subprocess
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import gguf
import httpx
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

PROGRAM = shutil.which("llama-server", path=f"{Path(__file__).parents[1] / '.llama/bin'}:{os.environ['PATH']}")
FORMATS = {
    "float32": gguf.GGMLQuantizationType.F32,
    "float16": gguf.GGMLQuantizationType.F16,
    "bfloat16": gguf.GGMLQuantizationType.BF16,
}


def write_gguf(name: str, path: Path, dtype: str) -> None:
    model = AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32)
    config, tokenizer, file = model.config, AutoTokenizer.from_pretrained(name), gguf.GGUFWriter(path, "llama")
    file.add_context_length(config.max_position_embeddings)
    file.add_embedding_length(config.hidden_size)
    file.add_block_count(config.num_hidden_layers)
    file.add_feed_forward_length(config.intermediate_size)
    file.add_head_count(config.num_attention_heads)
    file.add_head_count_kv(config.num_key_value_heads)
    file.add_layer_norm_rms_eps(config.rms_norm_eps)
    file.add_rope_freq_base(config.rope_parameters["rope_theta"])

    ids, special = range(config.vocab_size), {n for n, t in tokenizer.added_tokens_decoder.items() if t.special}
    file.add_tokenizer_model("gpt2")
    file.add_tokenizer_pre("smollm")
    file.add_token_list(tokenizer.convert_ids_to_tokens(list(ids)))
    file.add_token_types([gguf.TokenType.CONTROL if n in special else gguf.TokenType.NORMAL for n in ids])
    file.add_token_merges(list(map(" ".join, json.loads(tokenizer.backend_tokenizer.to_str())["model"]["merges"])))
    file.add_bos_token_id(tokenizer.bos_token_id)
    file.add_eos_token_id(tokenizer.eos_token_id)
    file.add_add_bos_token(False)
    file.add_chat_template(tokenizer.chat_template)

    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for key, parameter in model.named_parameters():
        weight, kind = parameter.data, FORMATS[dtype if parameter.ndim == 2 else "float32"]
        if key.endswith(("q_proj.weight", "k_proj.weight")):
            # llama.cpp rotates neighbouring features; `transformers` pairs the two halves of a head.
            weight = weight.view(-1, 2, config.head_dim // 2, weight.shape[1]).transpose(1, 2).reshape(weight.shape)
        file.add_tensor(str(names.get_name(key, [".weight"])), gguf.quantize(weight.numpy(), kind), raw_dtype=kind)
    file.write_header_to_file()
    file.write_kv_data_to_file()
    file.write_tensors_to_file()
    file.close()


def free_port() -> int:
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        return free.getsockname()[1]


@contextmanager
def serving(path: Path, *flags: object) -> Iterator[str]:
    """Gives the server's address once it is ready."""
    port = free_port()
    words = [PROGRAM, "--model", path, "--host", "127.0.0.1", "--port", port, *flags]
    url, log = f"http://127.0.0.1:{port}", path.with_suffix(".log")
    with log.open("w") as out, subprocess.Popen(list(map(str, words)), stdout=out, stderr=out) as server:
        try:
            while True:
                if server.poll() is not None:
                    raise RuntimeError(f"llama-server stopped:\n{log.read_text(errors='replace')[-2000:]}")
                with suppress(httpx.TransportError):
                    if httpx.get(f"{url}/health", trust_env=False).is_success:
                        break
                time.sleep(0.05)
            yield url
        finally:
            server.kill()
