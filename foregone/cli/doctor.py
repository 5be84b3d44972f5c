"""`foregone doctor`: what this machine can run, and what that will download. It fetches no weights."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import psutil
from huggingface_hub import constants, get_hf_file_metadata, hf_hub_download, hf_hub_url, try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError

from activation_oracle import PUBLIC
from foregone.engine.hardware import choose_device, choose_dtype, describe, environment, free_bytes, gpus_of, room_on
from foregone.engine.loading import fetching
from foregone.errors import UserError
from foregone.runs.files import read_json
from foregone.runs.settings import (
    PAPER_BYTES,
    PAPER_PLAYERS,
    PAPER_SUBJECT,
    PRESETS,
    SMALL_BYTES,
    SMALL_SUBJECT,
    WEIGHT_BYTES,
    JudgeTraining,
    Settings,
)
from foregone.wording import table

GIB = 2**30


class Study(NamedTuple):
    name: str
    needs: int
    """Bytes, in bfloat16."""
    models: list[str]


def examine(settings: Settings) -> None:
    device = choose_device(settings.device)
    dtype, free, versions = choose_dtype(device), sum(map(free_bytes, gpus_of(device))), environment(device, 0)
    cache = Path(constants.HF_HUB_CACHE)
    disk = shutil.disk_usage(next(folder for folder in (cache, *cache.resolve().parents) if folder.exists())).free
    print(f"Device: {', '.join(map(describe, gpus_of(device)))}")
    print(f"Number format: {dtype}")
    print(f"Memory: {free / GIB:.1f} GiB free on the device; the machine has {psutil.virtual_memory().total / GIB:.1f}")
    print(f"Downloads go to {cache}, where {disk / GIB:.0f} GiB is free")
    print(f"Versions: {', '.join(f'{n} {versions[n]}' for n in ('foregone', 'python', 'torch', 'transformers'))}\n")

    studies, rows = list(_studies()), []
    for study in studies:
        needs = study.needs * WEIGHT_BYTES[dtype] / WEIGHT_BYTES["bfloat16"]
        slow = ", but is slow without a GPU" * (device.type == "cpu" and study.needs > SMALL_BYTES)
        rows.append([study.name, f"{needs / GIB:.0f} GiB", f"yes{slow}" if study.needs <= room_on(device) else "no"])
    print(table(["preset", "needs", "fits"], rows), end="\n\n")

    rows, problems = [], []
    for name in dict.fromkeys(name for study in studies for name in study.models):
        try:
            download = _download(name)
        except UserError as error:
            download = "cannot be had: see below"
            problems.append(str(error))
        rows.append([name, "; ".join(study.name for study in studies if name in study.models), download])
    print(table(["model", "for", "download"], rows), *problems, sep="\n\n")


def _studies() -> Iterator[Study]:
    small, paper = (PRESETS[preset]["timeline"]["reader"] for preset in ("small", "paper"))
    yield Study("small", SMALL_BYTES, [SMALL_SUBJECT, JudgeTraining.model_fields["base"].default, small])
    yield Study("paper", PAPER_BYTES, [PAPER_SUBJECT, PUBLIC[PAPER_SUBJECT], paper])
    for name, needs in PAPER_PLAYERS.items():
        yield Study(f"paper's game on {name.partition('/')[2]}", needs, [name])


def _download(name: str) -> str:
    with fetching(name):
        files = ["adapter_model.safetensors"] if name in PUBLIC.values() else _weights(name)
        missing = [file for file in files if not isinstance(try_to_load_from_cache(name, file), str)]
        size = sum(get_hf_file_metadata(hf_hub_url(name, file)).size or 0 for file in missing)
    return f"{size / GIB:.1f} GiB" if missing else "already here"


def _weights(name: str) -> list[str]:
    hf_hub_download(name, "config.json")
    try:
        index = read_json(Path(hf_hub_download(name, "model.safetensors.index.json")))
    except EntryNotFoundError:
        return ["model.safetensors"]
    return sorted(set(index["weight_map"].values()))
