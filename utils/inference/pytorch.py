"""The PyTorch back end."""

from pathlib import Path

import numpy as np
import torch

from weedling.models.checkpoint import load_model
from weedling.models.yolo import Model
from weedling.utils.devices import autocast, select_device
from weedling.utils.inference.backends import ModelInfo


def model_info(model: Model) -> ModelInfo:
    return ModelInfo(model.names, (model.imgsz * model.scale,) * 2, model.stride, model.scale)


class TorchBackend:
    def __init__(self, model: Model, half: bool = False) -> None:
        """Runs a fused copy of `model`, on its device. `half` means FP16 on a GPU, with decoding still in FP32."""
        self.model = model.fused().to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.device = model.head.anchors.device
        self.dtype = torch.float16 if half and self.device.type == "cuda" else torch.float32
        self.info = model_info(model)
        self.batch_size = 16 if self.device.type == "cuda" else 4

    @classmethod
    def open(cls, file: Path, device: str, half: bool) -> "TorchBackend":
        return cls(load_model(file).to(select_device(device)), half)

    def __call__(self, images: np.ndarray) -> np.ndarray:
        with torch.inference_mode(), autocast(self.device, self.dtype):
            batch = torch.from_numpy(images).to(self.device).permute(0, 3, 1, 2) / 255
            return self.model(batch).cpu().numpy()
