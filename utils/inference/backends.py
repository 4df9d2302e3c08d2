"""What runs a network: the interface, and the choice of back end for a file."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from weedling.models.releases import find_weights


@dataclass(frozen=True)
class ModelInfo:
    """What a back end knows of its network."""

    names: tuple[str, ...]
    shape: tuple[int, int]  # The input's height and width, unless the user asks for another
    stride: int  # The input's sides are multiples of this
    scale: int = 1  # Input pixels for each pixel of --imgsz: the multi-scale backbone's largest scale
    fixed: bool = False  # Whether `shape` is the only one that it takes


class Backend(Protocol):
    info: ModelInfo
    batch_size: int  # How many images it is best given at once

    def __call__(self, images: np.ndarray) -> np.ndarray:
        """RGB [B, H, W, 3] uint8 to float32 rows [B, slots, 5 + C]: centre, size, objectness, class probabilities."""


def open_backend(weights: str, device: str = "", half: bool = False) -> Backend:
    file = find_weights(weights)
    from weedling.utils.inference.pytorch import TorchBackend

    return TorchBackend.open(file, device, half)
