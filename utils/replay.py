"""CUDA graphs. A small network on a fast GPU spends most of its time waiting for Python to launch kernels."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WARM_UPS = 2


class Replay:
    """Calls `function`, which takes tensors and returns one. On a GPU it records the kernels once, then replays them.

    The function must never wait for the GPU, and what it does may depend only on its arguments' shapes. Arguments of
    new shapes are recorded afresh.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device, enabled: bool = True) -> None:
        self.function = function
        self._stream = torch.cuda.Stream(device) if enabled and device.type == "cuda" else None
        self._shapes: list[torch.Size] = []
        self._calls = 0
        self._recorded: Any = None

    def __call__(self, *arguments: Tensor) -> Tensor:
        if self._stream is None:
            return self.function(*arguments)
        shapes = [argument.shape for argument in arguments]
        if shapes != self._shapes:
            self._shapes, self._calls, self._recorded = shapes, 0, None
        self._calls += 1
        if self._calls <= WARM_UPS:  # Libraries choose their kernels and make their workspaces.
            torch.cuda.synchronize()
            with torch.cuda.stream(self._stream):
                result = self.function(*arguments)
            torch.cuda.synchronize()
            return result.clone()
        if self._recorded is None:
            graph, inputs = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
            with torch.cuda.graph(graph, stream=self._stream, capture_error_mode="thread_local"):
                self._recorded = graph, inputs, self.function(*inputs)
        graph, inputs, output = self._recorded
        for place, argument in zip(inputs, arguments, strict=True):
            place.copy_(argument)
        graph.replay()
        return output.clone()


class Download:
    """A tensor on its way to the host, so that work can be queued behind it before anyone waits."""

    def __init__(self, tensor: Tensor) -> None:
        self._host = tensor.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def result(self) -> Tensor:
        if self._arrived:
            self._arrived.synchronize()
        return self._host
