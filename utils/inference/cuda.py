"""The little of CUDA's driver that running an engine needs, without PyTorch."""

import weakref
from typing import Any

import numpy as np

from weedling.utils.cli import gpu_number
from weedling.utils.errors import UserError
from weedling.utils.optional import require


class Gpu:
    """One GPU with a stream and named buffers. Everything is freed with this object."""

    def __init__(self, device: str = "") -> None:
        if (index := gpu_number(device)) is None:
            raise UserError(f"TensorRT runs on a GPU, not on --device {device}. Leave --device out.")
        self.driver = require("cuda.bindings.driver", "TensorRT", "cuda-bindings")
        try:
            self._call("cuInit", 0)
        except (RuntimeError, OSError):
            raise UserError("There is no NVIDIA GPU or driver here.") from None
        handle = self._call("cuDeviceGet", index)
        self.name = self._call("cuDeviceGetName", 128, handle).split(b"\0")[0].decode()
        self._context = self._call("cuDevicePrimaryCtxRetain", handle)
        self.enter()
        self.stream = self._call("cuStreamCreate", 0)
        self._buffers: dict[str, tuple[Any, int]] = {}
        weakref.finalize(self, _free, self.driver, self._buffers, self.stream)

    def enter(self) -> None:
        """Make it the calling thread's GPU."""
        self._call("cuCtxSetCurrent", self._context)

    def buffer(self, name: str, size: int) -> int:
        """The address of at least `size` bytes."""
        if name in self._buffers and self._buffers[name][1] < size:
            self._call("cuMemFree", self._buffers.pop(name)[0])
        if name not in self._buffers:
            self._buffers[name] = self._call("cuMemAlloc", size), size
        return int(self._buffers[name][0])

    def send(self, name: str, values: np.ndarray) -> int:
        address = self.buffer(name, values.nbytes)
        self._call("cuMemcpyHtoDAsync", address, values.ctypes.data, values.nbytes, self.stream)
        return address

    def receive(self, name: str, values: np.ndarray) -> None:
        """Fill `values` once the stream's work is done."""
        self._call(
            "cuMemcpyDtoHAsync", values.ctypes.data, self.buffer(name, values.nbytes), values.nbytes, self.stream
        )
        self._call("cuStreamSynchronize", self.stream)

    def _call(self, name: str, *arguments: object) -> Any:
        status, *results = getattr(self.driver, name)(*arguments)
        if int(status):
            raise UserError(f"The GPU can't be used: {name} gave {status.name}.")
        return results[0] if results else None


def _free(driver: Any, buffers: dict[str, tuple[Any, int]], stream: Any) -> None:
    for address, _ in buffers.values():
        driver.cuMemFree(address)
    driver.cuStreamDestroy(stream)
