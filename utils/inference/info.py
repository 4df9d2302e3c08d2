"""What is known of a network besides its weights, and how exported files carry it."""

import ast
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from weedling.utils.boxes import to_centred
from weedling.utils.errors import UserError
from weedling.utils.files import write_whole
from weedling.utils.yamls import read_yaml


@dataclass(frozen=True)
class ModelInfo:
    names: tuple[str, ...]
    shape: tuple[int, int]  # The input's height and width, unless the user asks for another
    stride: int  # The input's sides are multiples of this
    scale: int = 1  # Input pixels for each pixel of --imgsz: the multi-scale backbone's largest scale
    batch: int | None = None  # The number of images that it takes, if that and `shape` are fixed
    layout: str = "yolov5"
    precision: str = "fp32"
    tile: int | None = None  # The long side, in their own pixels, of the photos or tiles that it learnt from
    tiled: bool = False  # Whether those were tiles
    crops: tuple[str, ...] | None = None  # The classes not to spray, if its dataset said
    plant_sizes: tuple[float, ...] | None = None  # Percentiles 10, 50 and 90 of sqrt(box area), in `tile`'s pixels
    # Fingerprints of its training and validation photos: see utils/data/photo_sets.py
    photos: Mapping[str, str] | None = field(default=None, repr=False, compare=False)

    @property
    def fixed(self) -> bool:
        return self.batch is not None

    def metadata(self) -> dict[str, Any]:
        """Under the keys that YOLOv5 and Ultralytics read, and a few of our own."""
        shared = {"names": dict(enumerate(self.names)), "stride": self.stride, "imgsz": list(self.shape)}
        own: dict[str, Any] = {
            "dynamic": not self.fixed,
            "scale": self.scale,
            "layout": self.layout,
            "precision": self.precision,
        }
        own |= {"tile": self.tile, "tiled": self.tiled, "crops": None if self.crops is None else list(self.crops)}
        own["plant_sizes"] = None if self.plant_sizes is None else list(self.plant_sizes)
        # Without the unlabelled photos, which may be a megabyte.
        own["photos"] = self.photos and {key: self.photos[key] for key in ("labeled", "val")}
        return shared | {"batch": self.batch or 1, "task": "detect"} | own

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, Any], file: Path) -> "ModelInfo":
        """ONNX stores every value as text, which is parsed and never evaluated."""

        def value(key: str) -> Any:
            return ast.literal_eval(metadata[key]) if isinstance(metadata[key], str) else metadata[key]

        try:
            names, (height, width) = {int(index): name for index, name in value("names").items()}, value("imgsz")
            return cls(
                tuple(str(names[index]) for index in range(len(names))),
                (height, width),
                value("stride"),
                value("scale"),
                None if value("dynamic") else value("batch"),
                metadata["layout"],
                metadata["precision"],
                **noted(lambda key: value(key) if key in metadata else None),
            )
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
            raise UserError(
                f"{file} lacks the metadata that export.py writes. Export it from its checkpoint."
            ) from None

    def save(self, file: Path, **more: Any) -> None:
        write_whole(file, yaml.safe_dump(self.metadata() | more, sort_keys=False, allow_unicode=True))

    @classmethod
    def read(cls, file: Path) -> "ModelInfo":
        if not file.exists():
            raise UserError(f"{file} is missing. export.py writes it with the model: copy the two together.")
        return cls.from_metadata(read_yaml(file), file)


def noted(get: Callable[[str], Any]) -> dict[str, Any]:
    """ModelInfo's last fields, which a file may lack."""
    crops = None if get("crops") is None else tuple(map(str, get("crops")))
    sizes = tuple(map(float, get("plant_sizes") or ()))
    return {
        "tile": int(get("tile") or 0) or None,
        "tiled": bool(get("tiled")),
        "crops": crops,
        "plant_sizes": sizes if len(sizes) == 3 and sizes[1] > 0 else None,
        "photos": get("photos"),
    }


def as_input(images: np.ndarray) -> np.ndarray:
    """RGB [B, H, W, 3] uint8 as every exported network takes it: [B, 3, H, W] float32, from 0 to 1."""
    planes = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, place in zip(images, planes, strict=True):
        for channel, plane in zip(cv2.split(image), place, strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return planes


def as_rows(output: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Any layout's output as YOLOv5's rows [B, slots, 5 + C]. Without objectness, the best score stands for it."""
    if info.layout == "ultralytics":
        boxes, scores = np.split(output.transpose(0, 2, 1), [4], 2)
        best = scores.max(2, keepdims=True)
        return np.concatenate([boxes, best, scores / np.maximum(best, 1e-30)], 2)
    if info.layout == "deepstream":
        one_hot = output[..., 5:] == np.arange(len(info.names))
        return np.concatenate([to_centred(output[..., :4]), output[..., 4:5], one_hot], 2)
    return output
