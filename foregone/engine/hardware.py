"""What this machine can do: device, memory and number format."""

import ctypes
import gc
import platform
import warnings
from importlib.metadata import version
from typing import TypedDict, TypeVar

import psutil
import torch

from foregone.errors import UserError
from foregone.runs import workers
from foregone.runs.settings import WEIGHT_BYTES, ModelSettings

S = TypeVar("S", bound=ModelSettings)


def choose_device(name: str | None = None) -> torch.device:
    accelerator = torch.accelerator.current_accelerator(check_available=True)
    try:
        device = accelerator or torch.device("cpu") if name in (None, "auto") else torch.device(name)
    except RuntimeError as error:
        raise UserError(f"--device {name} is not a device. Give cpu, cuda, cuda:N or mps.") from error
    if device.type != "cpu" and (accelerator is None or accelerator.type != device.type):
        raise UserError(f"--device {name} is not available on this machine. Use --device cpu.")
    if device.type == "cuda" and (device.index or 0) >= torch.cuda.device_count():
        raise UserError(f"--device {name}: this machine has {torch.cuda.device_count()} GPUs, counted from 0.")
    number, neighbours = workers.on_this_machine()
    if device.type == "cuda" and device.index is None and neighbours > 1:
        return torch.device("cuda", number % torch.cuda.device_count())
    return device


def gpus_of(device: torch.device) -> list[torch.device]:
    """A GPU without a number stands for them all."""
    if device.type == "cuda" and device.index is None:
        return [torch.device("cuda", number) for number in range(torch.cuda.device_count())]
    return [device]


def room_on(device: torch.device, dtype: str | None = None) -> int:
    """The size in bfloat16 of what the free memory would hold in the number format that it would be given."""
    stored = WEIGHT_BYTES.get(dtype or choose_dtype(device), 2)
    return int(sum(map(free_bytes, gpus_of(device))) * WEIGHT_BYTES["bfloat16"] / stored)


def describe(device: torch.device) -> str:
    if device.type == "cuda":
        return f"{device} ({torch.cuda.get_device_name(device)})"
    if device.type == "cpu":
        return f"cpu ({torch.cpu.get_capabilities().get('cpu_name')}, {torch.get_num_threads()} threads)"
    return str(device)


def fast_bfloat16(device: torch.device) -> bool:
    if device.type == "cuda":
        return torch.cuda.is_bf16_supported(including_emulation=False)
    if device.type == "cpu":
        return any(torch.cpu.get_capabilities().get(flag) for flag in ("avx512_bf16", "amx_bf16"))
    return True


def choose_dtype(device: torch.device, name: str | None = None) -> str:
    """Never float16, which Gemma-3's activations overflow."""
    if name not in (None, "float32") and not fast_bfloat16(device):
        warnings.warn("This device has no bfloat16 instructions: float32 is many times faster.", stacklevel=2)
    return name or workers.by_leader(lambda: "bfloat16" if fast_bfloat16(device) else "float32")


def resolved(settings: S) -> tuple[S, torch.device]:
    """The settings with their number format filled in, and their device."""
    device = choose_device(settings.device)
    return settings.model_copy(update={"dtype": choose_dtype(device, settings.dtype)}), device


def keep_freed_memory() -> None:
    """glibc hands large blocks back to the system, so that every pass would fault its activations in afresh."""
    if platform.libc_ver()[0] == "glibc":
        trim_threshold, mmap_threshold, libc = -1, -3, ctypes.CDLL(None)
        libc.mallopt(trim_threshold, 2**28)
        libc.mallopt(mmap_threshold, 2**25)


def release(device: torch.device) -> None:
    """Hand back what an earlier stage's model and cache held."""
    gc.collect()
    if device.type != "cpu":
        torch.get_device_module(device).empty_cache()


def free_bytes(device: torch.device) -> int:
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0]
    if device.type == "mps":
        return torch.mps.recommended_max_memory() - torch.mps.driver_allocated_memory()
    return psutil.virtual_memory().available // workers.on_this_machine()[1]


class Environment(TypedDict):
    device: str
    batch_size: int
    workers: int
    python: str
    foregone: str
    torch: str
    transformers: str


def environment(device: object, batch_size: int) -> Environment:
    return Environment(
        device=str(device),
        batch_size=batch_size,
        workers=workers.count(),
        python=platform.python_version(),
        foregone=version("foregone"),
        torch=version("torch"),
        transformers=version("transformers"),
    )
