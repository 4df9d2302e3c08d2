"""What runs a network: the interface, and the choice of back end for a file."""

from pathlib import Path
from typing import Protocol

import numpy as np

from weedling.models.releases import find_weights
from weedling.utils.errors import UserError
from weedling.utils.inference.checksums import verify_zip
from weedling.utils.inference.info import ModelInfo, as_predictions
from weedling.utils.optional import require


class Backend(Protocol):
    info: ModelInfo
    batch_size: int  # How many images it should be given at once
    concurrency: int  # How many threads should call it at once

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """RGB [B, H, W, 3] uint8 to the network's float32 output."""


def predict(backend: Backend, images: np.ndarray) -> np.ndarray:
    """Any number of images to rows [B, priors, 5 + C]: centre, size, objectness and class probabilities."""
    size = backend.info.batch or len(images)
    if len(images) == size:
        output = backend(images)
        if not np.isfinite(output).all():
            raise UserError(
                "The model's output is not finite (NaN or infinity), so its weights are damaged, its training "
                "diverged or FP16 overflowed. Use another copy or checkpoint, or leave out --half."
            )
        return as_predictions(output, backend.info)
    filled = np.resize(images, (-(-len(images) // size) * size, *images.shape[1:]))
    return np.concatenate([predict(backend, part) for part in np.split(filled, len(filled) // size)])[: len(images)]


def open_backend(weights: str, device: str = "", half: bool = False, concurrency: int = 1) -> Backend:
    """A CPU run-time divides its cores among `concurrency` calling threads: more throughput, but longer latency."""
    file = find_weights(weights)
    if file.suffix in (".xml", ".param", ".bin"):
        file = file.parent
    if file.suffix == ".engine":
        from weedling.utils.inference.tensorrt import EngineBackend

        return EngineBackend(file, device)
    if file.is_dir() or file.suffix == ".onnx":
        from weedling.utils.inference import runtimes

        if not file.is_dir():
            return runtimes.OnnxBackend(file, device, concurrency)
        return _folder_backend(file, {".xml": runtimes.OpenVinoBackend, ".param": runtimes.NcnnBackend}, concurrency)
    require("torch", f"Running {file.name}, unlike an exported ONNX model,")
    from weedling.utils.inference.pytorch import TorchBackend, TorchScriptBackend

    if file.suffix == ".torchscript":
        verify_zip(file)
        return TorchScriptBackend(file, device, half)
    return TorchBackend.open(file, device, half)


def _folder_backend(folder: Path, backends: dict[str, type], concurrency: int) -> Backend:
    for file in sorted(folder.iterdir()):
        if file.suffix in backends and not file.name.startswith("."):
            return backends[file.suffix](file, concurrency)
    raise UserError(f"{folder} holds no OpenVINO or NCNN model. Give --weights a file, such as weights/best.pt.")
