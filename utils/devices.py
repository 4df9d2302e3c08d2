"""Choosing where PyTorch runs, and at what precision."""

import contextlib
import ctypes
import platform
from collections.abc import Iterator

import numpy as np
import torch

from weedling.utils.cli import gpu_number
from weedling.utils.errors import UserError

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # mallopt(3)'s parameters
DEFAULT_TRIM_THRESHOLD, DEFAULT_MMAP_MAX = 128 * 1024, 65536


def select_device(name: str) -> torch.device:
    """`cpu`, a GPU's number as `0` or `cuda:0`, or nothing for the first GPU if there is one."""
    index = gpu_number(name)
    if index is None or (name == "" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if index >= torch.cuda.device_count():
        raise UserError(f"--device {name}: PyTorch sees {torch.cuda.device_count()} CUDA GPUs. Try --device cpu.")
    torch.cuda.set_device(index)
    return torch.device("cuda", index)


def training_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """What autocast computes in: 16 bits where the hardware has instructions for them."""
    if precision != "auto":
        return {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}[precision]
    if device.type == "cuda":
        return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16
    return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else torch.float32


def autocast(device: torch.device, dtype: torch.dtype) -> contextlib.AbstractContextManager[object]:
    if dtype == torch.float32:
        return contextlib.nullcontext()
    return torch.autocast(device.type, dtype, cache_enabled=False)


def upload(values: np.ndarray, device: torch.device) -> torch.Tensor:
    """An array on the device, with floats as float32, without waiting for the work that a GPU has queued."""
    tensor = torch.from_numpy(values.astype(np.float32) if values.dtype == np.float64 else values)
    return tensor.pin_memory().to(device, non_blocking=True) if device.type == "cuda" else tensor.to(device)


def describe(device: torch.device) -> str:
    return torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU, {torch.get_num_threads()} threads"


@contextlib.contextmanager
def reusing_memory() -> Iterator[None]:
    """Make glibc keep freed memory. It otherwise maps each large tensor afresh, which is a fifth of a CPU's step."""
    if platform.libc_ver()[0] != "glibc":
        yield
        return
    libc = ctypes.CDLL(None)
    libc.mallopt(M_MMAP_MAX, 0)
    libc.mallopt(M_TRIM_THRESHOLD, 2**31 - 1)
    try:
        yield
    finally:
        libc.mallopt(M_MMAP_MAX, DEFAULT_MMAP_MAX)
        libc.mallopt(M_TRIM_THRESHOLD, DEFAULT_TRIM_THRESHOLD)
        libc.malloc_trim(0)
