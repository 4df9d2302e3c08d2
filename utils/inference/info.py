"""What is known of a network besides its weights, and how exported files carry it."""

import ast
from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import cv2
import numpy as np
import yaml

from weedling.models.metadata import TrainingNotes
from weedling.utils.boxes import to_centred
from weedling.utils.errors import UserError
from weedling.utils.files import write_atomic
from weedling.utils.yamls import read_yaml

CHANNELS_FIRST = ("ultralytics", "owl")  # The layouts whose output is [B, 4 + C, priors]


@dataclass(frozen=True)
class ModelInfo:
    names: tuple[str, ...]
    shape: tuple[int, int]  # The input's height and width, unless the user asks for another
    stride: int  # The input's sides are multiples of this
    scale: int = 1  # Input pixels for each pixel of --imgsz: the multi-scale backbone's largest scale
    batch: int | None = None  # The number of images that it takes, if that and `shape` are fixed
    layout: str = "yolov5"
    precision: str = "fp32"
    notes: TrainingNotes = field(default_factory=TrainingNotes)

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
        own |= self.notes.to_dict()
        if photos := self.notes.photos:  # Without the unlabelled photos, which may be a megabyte.
            own["photos"] = {key: photos[key] for key in ("labeled", "val")}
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
                TrainingNotes.from_dict({key: value(key) for key in vars(TrainingNotes()) if key in metadata}),
            )
        except (KeyError, ValueError, SyntaxError, TypeError, AttributeError):
            raise UserError(
                f"{file} lacks the metadata that export.py writes. Export it from its checkpoint."
            ) from None

    def save(self, file: Path, **more: Any) -> None:
        write_atomic(file, yaml.safe_dump(self.metadata() | more, sort_keys=False, allow_unicode=True))

    @classmethod
    def read(cls, file: Path) -> "ModelInfo":
        if not file.exists():
            raise UserError(f"{file} is missing. export.py writes it with the model: copy the two together.")
        return cls.from_metadata(read_yaml(file), file)


def as_input(images: np.ndarray) -> np.ndarray:
    """RGB [B, H, W, 3] uint8 as every exported network takes it: [B, 3, H, W] float32, from 0 to 1."""
    planes = np.empty((len(images), 3, *images.shape[1:3]), np.float32)
    for image, place in zip(images, planes, strict=True):
        for channel, plane in zip(cv2.split(image), place, strict=True):
            np.multiply(channel, np.float32(1 / 255), out=plane)
    return planes


def as_predictions(output: np.ndarray, info: ModelInfo) -> np.ndarray:
    """Any layout's output as YOLOv5's rows [B, priors, 5 + C]. Without objectness, the best score stands for it."""
    if info.layout in CHANNELS_FIRST:
        boxes, scores = np.split(output.transpose(0, 2, 1), [4], 2)
        best = scores.max(2, keepdims=True)
        return np.concatenate([boxes, best, scores / np.maximum(best, 1e-30)], 2)
    if info.layout == "deepstream":
        corners, score, class_index = np.split(output, [4, 5], 2)
        return np.concatenate([to_centred(corners), score, class_index == np.arange(len(info.names))], 2)
    return output
