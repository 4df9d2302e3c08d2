"""An image's detections with where they came from, and their YOLO label file."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from weedling.utils.inference.detections import Detections


@dataclass(frozen=True, eq=False)
class ImageResult:
    source: str  # The file, or the camera
    output_name: str  # The path of its output files within the run's folder, without a suffix
    frame: int | None  # Its number in a video, from 1
    detections: Detections
    seconds: float | None = None  # A frame's time, from the start of the video or camera
    tracks: Sequence[int] | None = None  # Each box's track number, with --track
    leaf_areas: np.ndarray | None = None  # [N] square pixels of leaf in each box, or NaN, for a map or --save-cover
    cover: np.ndarray | None = None  # [C] each class's leaves as a share of the image, or NaN
    # The same image with the boxes for counts, and with those for cover, where they have thresholds of their own
    counted: "ImageResult | None" = None
    covered: "ImageResult | None" = None

    @property
    def stem(self) -> str:
        return self.output_name if self.frame is None else f"{self.output_name}_{self.frame}"


def save_yolo_labels(folder: Path, name: str, rows: str) -> None:
    """Write labels/<name>.txt. A photo without detections gets an empty file."""
    file = folder / "labels" / f"{name}.txt"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(rows, encoding="ascii")
