"""Running a TensorRT engine, with the calls that versions 8.6 to 11 share."""

import functools
from pathlib import Path
from typing import Any

import numpy as np

from weedling.utils.errors import UserError
from weedling.utils.inference.checksums import verified_info
from weedling.utils.inference.cuda import Gpu
from weedling.utils.inference.info import as_input
from weedling.utils.optional import require
from weedling.utils.yamls import read_yaml


def import_tensorrt() -> Any:
    on_jetson = "A Jetson must use JetPack's instead, from an environment made with --system-site-packages."
    return require("tensorrt", "An engine", f"tensorrt. {on_jetson}")


@functools.cache
def logger(trt: Any) -> Any:
    """TensorRT wants one logger, which outlives everything else."""
    return trt.Logger(trt.Logger.WARNING)


def metadata_file(engine: Path) -> Path:
    return engine.with_name(f"{engine.name}.yaml")


class EngineBackend:
    concurrency = 1

    def __init__(self, file: Path, device: str) -> None:
        self.info = verified_info(file, metadata_file(file))
        built = read_yaml(metadata_file(file))
        self.batch_size = self.info.batch or built.get("max_batch", 1)
        trt = import_tensorrt()
        self.gpu = Gpu(device)
        self.runtime = trt.Runtime(logger(trt))
        here, there = (trt.__version__, self.gpu.name), (built.get("tensorrt"), built.get("gpu"))
        self.engine: Any = self.runtime.deserialize_cuda_engine(file.read_bytes()) if here == there else None
        if self.engine is None:
            raise UserError(
                f"{file} can't be loaded. It was built by TensorRT {there[0]} for {there[1]}, and this is TensorRT "
                f"{here[0]} on {here[1]}. Rebuild it here: weedling export --weights best.onnx --include engine"
            )
        self.context = self.engine.create_execution_context()
        names = [self.engine.get_tensor_name(index) for index in range(self.engine.num_io_tensors)]
        self.input, self.output = sorted(
            names, key=lambda name: self.engine.get_tensor_mode(name) != trt.TensorIOMode.INPUT
        )

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if len(images) > self.batch_size:
            return np.concatenate([self(images[: self.batch_size]), self(images[self.batch_size :])])
        planes = as_input(images)
        self.gpu.enter()
        if not self.context.set_input_shape(self.input, planes.shape):
            raise UserError(f"The engine was built for images up to {self.info.shape}. Rebuild it with this --imgsz.")
        output = np.empty(tuple(self.context.get_tensor_shape(self.output)), np.float32)
        self.context.set_tensor_address(self.input, self.gpu.send(self.input, planes))
        self.context.set_tensor_address(self.output, self.gpu.buffer(self.output, output.nbytes))
        if not self.context.execute_async_v3(int(self.gpu.stream)):
            raise UserError("TensorRT could not run the engine; its own message is above.")
        self.gpu.receive(self.output, output)
        return output
