"""An image's detections with where they came from, and their YOLO label file."""

from dataclasses import dataclass
from pathlib import Path

from weedling.utils.inference.detections import Detections


@dataclass(frozen=True, eq=False)
class Result:
    source: str  # The file, or the camera
    name: str  # That its files get
    frame: int | None  # Of a video, from 1
    found: Detections

    @property
    def stem(self) -> str:
        return self.name if self.frame is None else f"{self.name}_{self.frame}"


def save_rows(folder: Path, name: str, rows: str) -> None:
    """A photo without detections gets an empty file."""
    file = folder / "labels" / f"{name}.txt"
    file.parent.mkdir(parents=True, exist_ok=True)
    file.write_text(rows, encoding="ascii")
