"""Training in several processes, under torchrun. With one process, every function here does nothing."""

import contextlib
import datetime
import os
from collections.abc import Callable, Iterator
from typing import Any, TypeVar

import torch
from torch import Tensor, distributed, nn

from weedling.utils.console import RANK
from weedling.utils.devices import select_device

WORLD = int(os.environ.get("WORLD_SIZE", 1))
IS_FIRST = RANK == 0  # The one rank that validates, writes and prints
Value = TypeVar("Value")


def own_device(name: str) -> torch.device:
    """Under torchrun each rank takes the GPU of its local rank, out of a list such as 0,1 if there is one."""
    if WORLD == 1 or name.lower() == "cpu" or not (name or torch.cuda.is_available()):
        return select_device(name)
    local, listed = int(os.environ.get("LOCAL_RANK", 0)), name.split(",")
    return select_device(listed[local] if name and local < len(listed) else str(local))


@contextlib.contextmanager
def joined(device: torch.device) -> Iterator[None]:
    if WORLD > 1:  # The others wait while the first rank downloads or validates.
        backend = "cpu:gloo,cuda:nccl" if device.type == "cuda" else "gloo"
        distributed.init_process_group(backend, timeout=datetime.timedelta(hours=24))
    yield
    if WORLD > 1:
        distributed.destroy_process_group()


def gather(value: Value) -> list[Value]:
    """Every rank's value, in the order of the ranks."""
    values: list[Any] = [value] * WORLD
    if WORLD > 1:
        distributed.all_gather_object(values, value)
    return values


def on_first(job: Callable[[], Value]) -> Value:
    """Do a job on the first rank alone, and give every rank its result."""
    result: Any = job() if IS_FIRST else None
    return gather(result)[0]


def average(tensor: Tensor) -> Tensor:
    """In place, over the ranks."""
    if WORLD > 1:
        distributed.all_reduce(tensor.div_(WORLD))
    return tensor


def synchronised(function: Callable[..., Value], model: nn.Module) -> Callable[..., Value]:
    """`function`, with the gradients that it leads to in `model` averaged over the ranks."""
    if WORLD == 1:
        return function
    holder = nn.ModuleList([model])
    holder.forward = function
    return nn.parallel.DistributedDataParallel(holder)
