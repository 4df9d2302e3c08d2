"""ONNX Runtime, OpenVINO and NCNN."""

import threading
from pathlib import Path

import numpy as np

from weedling.utils.cli import gpu_number
from weedling.utils.errors import UserError
from weedling.utils.inference.checksums import read_verified, verified_info
from weedling.utils.inference.info import ModelInfo, as_input
from weedling.utils.optional import require
from weedling.utils.parallel import cores


def _damaged(file: Path, error: object) -> UserError:
    return UserError(f"Can't load {file}: {str(error).strip().splitlines()[-1][:200]}. Copy or export it again.")


def _threads(concurrency: int) -> int:
    return max(1, min(cores() // concurrency, 8))


def _warm_up(backend: "OnnxBackend | OpenVinoBackend") -> None:
    """A binding sets itself up on its first call, and deadlocks if two threads make that call at once."""
    if backend.concurrency > 1:
        backend(np.zeros((backend.batch_size, *backend.info.shape, 3), np.uint8))


class OnnxBackend:
    def __init__(self, file: Path, device: str, concurrency: int) -> None:
        runtime = require("onnxruntime", "An ONNX model")
        index, has_gpu = gpu_number(device), "CUDAExecutionProvider" in runtime.get_available_providers()
        if device and index is not None and not has_gpu:
            raise UserError(
                f"--device {device}: this ONNX Runtime has no CUDA. Install onnxruntime-gpu, or leave it out."
            )
        gpu = ("CUDAExecutionProvider", {"device_id": index, "use_tf32": 0})
        settings = runtime.SessionOptions()
        settings.log_severity_level = 3
        settings.intra_op_num_threads = _threads(concurrency)
        settings.add_session_config_entry("session.force_spinning_stop", "1")  # Between runs the cores decode photos.
        providers = [gpu, "CPUExecutionProvider"] if has_gpu and index is not None else ["CPUExecutionProvider"]
        content = read_verified(file)
        try:
            self.session = runtime.InferenceSession(content, settings, providers)
        except Exception as error:  # Its exceptions have no common base.
            raise _damaged(file, error) from None
        self.info = ModelInfo.from_metadata(self.session.get_modelmeta().custom_metadata_map, file)
        self.batch_size = self.info.batch or 1
        self.concurrency = concurrency if len(providers) == 1 else 1
        self._input = self.session.get_inputs()[0].name
        _warm_up(self)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        return self.session.run(None, {self._input: as_input(images)})[0]


class OpenVinoBackend:
    def __init__(self, file: Path, concurrency: int) -> None:
        openvino = require("openvino", "An OpenVINO model")
        self.info = verified_info(file, file.with_name("metadata.yaml"))
        self.batch_size = self.info.batch or 1
        self.concurrency, self._local = concurrency, threading.local()
        # Left to itself it computes in 16 bits on some processors, box decoding included.
        settings = {"INFERENCE_PRECISION_HINT": "f32", "NUM_STREAMS": str(concurrency)}
        try:
            self.model = openvino.Core().compile_model(file, "CPU", settings)
        except RuntimeError as error:
            raise _damaged(file, error) from None
        _warm_up(self)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        if not hasattr(self._local, "request"):
            self._local.request = self.model.create_infer_request()
        return self._local.request.infer(as_input(images), share_inputs=True)[0]


class NcnnBackend:
    batch_size = concurrency = 1  # It holds Python's lock while it runs, so a second caller would only wait.

    def __init__(self, file: Path, concurrency: int) -> None:
        self.ncnn = require("ncnn", "An NCNN model")
        self.info = verified_info(file, file.with_name("metadata.yaml"))
        self.net = self.ncnn.Net()
        for name in ("fp16_packed", "fp16_storage", "fp16_arithmetic", "bf16_storage"):  # Too coarse for coordinates
            setattr(self.net.opt, f"use_{name}", False)
        self.net.opt.num_threads = _threads(1)
        if self.net.load_param(str(file)) or self.net.load_model(str(file.with_suffix(".bin"))):
            raise _damaged(file, "NCNN refuses it")

    def __call__(self, images: np.ndarray) -> np.ndarray:
        planes = as_input(images)[0]  # Kept in a variable, since the Mat only points at it.
        with self.net.create_extractor() as extractor:
            extractor.input("in0", self.ncnn.Mat(planes))
            status, output = extractor.extract("out0")
            if status:
                raise UserError(f"NCNN could not run the model (its error {status}). Copy or export it again.")
            return np.array(output)[None]
