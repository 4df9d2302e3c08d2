"""Keeping a GPU busy. A small network on a fast one spends most of its time waiting for Python to launch kernels."""

import contextlib
from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor

WARM_UPS = 2


class HostCopy:
    """A tensor on its way to the host, so that work can be queued behind it before anyone waits."""

    def __init__(self, tensor: Tensor) -> None:
        self._host = tensor.to("cpu", non_blocking=True)
        self._arrived = torch.cuda.current_stream(tensor.device).record_event() if tensor.is_cuda else None

    def result(self) -> Tensor:
        if self._arrived:
            self._arrived.synchronize()
        return self._host


def side_stream(device: torch.device) -> contextlib.AbstractContextManager[Any]:
    """A context whose work a GPU does beside the network's. Its results go only to a `GraphedFunction`."""
    return torch.cuda.stream(torch.cuda.Stream(device)) if device.type == "cuda" else contextlib.nullcontext()


class GraphedFunction:
    """Calls `function`, which takes tensors and returns one. On a GPU it is recorded as a CUDA graph, and replayed.

    The function must never wait for the GPU, and what it does may depend only on the tensors' shapes and on its named
    constants. When either changes it is recorded afresh. It runs on the default stream, whichever made the tensors.
    """

    def __init__(self, function: Callable[..., Tensor], device: torch.device, record: bool = True) -> None:
        self.function, self.device = function, device
        self._recorder = torch.cuda.Stream(device) if record and device.type == "cuda" else None
        self._recorded_for: object = None
        self._calls = 0
        self._recorded: Any = None

    def __call__(self, *arguments: Tensor, **constants: object) -> HostCopy:
        function = partial(self.function, **constants)
        if self.device.type != "cuda":
            return HostCopy(function(*arguments))
        main = torch.cuda.default_stream(self.device)
        main.wait_stream(torch.cuda.current_stream(self.device))
        for argument in arguments:
            argument.record_stream(main)
        with torch.cuda.stream(main):
            return HostCopy(self._replayed(function, arguments) if self._recorder else function(*arguments))

    def _replayed(self, function: partial[Tensor], arguments: tuple[Tensor, ...]) -> Tensor:
        wanted = [argument.shape for argument in arguments], function.keywords
        if wanted != self._recorded_for:
            torch.cuda.synchronize()
            self._recorded_for, self._calls, self._recorded = wanted, 0, None
        self._calls += 1
        if self._calls <= WARM_UPS:  # Libraries choose their kernels and make their workspaces.
            torch.cuda.synchronize()
            with torch.cuda.stream(self._recorder):
                result = function(*arguments)
            torch.cuda.synchronize()
            return result
        if self._recorded is None:
            graph, inputs = torch.cuda.CUDAGraph(), [argument.clone() for argument in arguments]
            with torch.cuda.graph(graph, stream=self._recorder, capture_error_mode="thread_local"):
                self._recorded = graph, inputs, function(*inputs)
        graph, inputs, output = self._recorded
        for place, argument in zip(inputs, arguments, strict=True):
            place.copy_(argument)
        graph.replay()
        return output
