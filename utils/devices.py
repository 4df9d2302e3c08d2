"""Choosing where PyTorch runs, and at what precision."""

import contextlib

import numpy as np
import torch

from weedling.utils.cli import gpu_number
from weedling.utils.errors import UserError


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
