"""The back ends that need PyTorch."""

import json
import warnings
from pathlib import Path

import numpy as np
import torch

from weedling.models.checkpoint import load_model
from weedling.models.yolo import Model
from weedling.utils.devices import autocast, select_device
from weedling.utils.errors import UserError
from weedling.utils.inference.info import ModelInfo, as_input


def model_info(model: Model) -> ModelInfo:
    return ModelInfo(model.names, (model.imgsz * model.scale,) * 2, model.stride, model.scale, notes=model.notes)


class TorchBackend:
    concurrency = 1

    def __init__(self, model: Model, half: bool = False) -> None:
        """Runs a fused copy of `model`, on its device. `half` means FP16 on a GPU, with decoding still in FP32."""
        self.model = model.fused().to(memory_format=torch.channels_last)
        self.device = model.head.anchors.device
        self.dtype = torch.float16 if half and self.device.type == "cuda" else torch.float32
        self.info = model_info(model)
        self.batch_size = 16 if self.device.type == "cuda" else 4

    @classmethod
    def open(cls, file: Path, device: str, half: bool) -> "TorchBackend":
        return cls(load_model(file).to(select_device(device)), half)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)  # So that a GPU gives a CPU's boxes.
        with torch.inference_mode(), autocast(self.device, self.dtype), exact:
            batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255
            return self.model(batch).cpu().numpy()


class TorchScriptBackend:
    concurrency = 1

    def __init__(self, file: Path, device: str, half: bool) -> None:
        from torch.jit._serialization import load  # PyTorch 2.16 no longer has it as torch.jit.load.

        self.device, extra = select_device(device), {"config.txt": ""}
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore")  # TorchScript's deprecation
                self.model = load(str(file), self.device, _extra_files=extra)
            self.info = ModelInfo.from_metadata(json.loads(extra["config.txt"]), file)
        except (RuntimeError, json.JSONDecodeError):
            raise UserError(f"{file} is damaged, or not a TorchScript model from export.py. Export it again.") from None
        self.batch_size = self.info.batch or 1

    def __call__(self, images: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), torch.jit.optimized_execution(False):
            return self.model(torch.from_numpy(as_input(images)).to(self.device)).cpu().numpy()
