"""YOLO text labels."""

from pathlib import Path

import numpy as np

from weedling.utils.boxes import to_corners
from weedling.utils.data.records import Record
from weedling.utils.errors import UserError
from weedling.utils.files import read_text


class YoloLabels:
    def __init__(self, classes: int) -> None:
        self.classes = classes

    def has(self, image: Path) -> bool:
        return self._file(image).is_file()

    def read(self, image: Path) -> Record:
        file = self._file(image)
        try:
            rows = np.array([line.split() for line in read_text(file).splitlines() if line.strip()], float).reshape(
                -1, 5
            )
        except ValueError:
            raise UserError(f"{file}: each row must be a class, a centre and a size.") from None
        return Record(image, to_corners(rows[:, 1:]).clip(0, 1).astype(np.float32), rows[:, 0].astype(np.int64))

    def _file(self, image: Path) -> Path:
        return Path("/labels/".join(image.as_posix().rsplit("/images/", 1))).with_suffix(".txt")
