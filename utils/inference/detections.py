"""What a detector returns."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from weedling.utils.boxes import to_centred


@dataclass(frozen=True, eq=False)
class Detections:
    """One photo's detections, best first. Index it with a number, a slice, a list or a mask."""

    boxes: np.ndarray  # [N, 4] left, top, right, bottom, in pixels of the upright photo
    scores: np.ndarray  # [N]
    classes: np.ndarray  # [N] indexes into `names`
    names: tuple[str, ...]  # Every class of the model
    size: tuple[int, int]  # The photo's width and height
    tile: int | None = None  # The side of the tiles that it was cut into, if it was
    # [K, 4] the tiles, or the whole photo, where plants may be missing: max_det was reached, or the run was stopped
    unsurveyed: np.ndarray = field(default_factory=lambda: np.zeros((0, 4), int))

    def __len__(self) -> int:
        return len(self.scores)

    def __getitem__(self, which: Any) -> "Detections":
        index = np.atleast_1d(np.arange(len(self))[which])
        return replace(self, boxes=self.boxes[index], scores=self.scores[index], classes=self.classes[index])

    def __str__(self) -> str:
        found = zip(*np.unique(self.classes, return_counts=True), strict=True)
        return ", ".join(f"{count} {self.names[index]}" for index, count in found) or "nothing"

    @property
    def labels(self) -> list[str]:
        """Each box's class name."""
        return [self.names[index] for index in self.classes]

    def yolo_rows(self, with_scores: bool = False, corners: bool = False) -> str:
        """The text of a YOLO label file: class, then centre and size (or `corners`) as fractions of the photo."""
        fractions = self.boxes / (self.size * 2)
        values = np.column_stack([fractions if corners else to_centred(fractions), self.scores])[:, : 4 + with_scores]
        row = "%d" + " %.6g" * values.shape[1] + "\n"
        return "".join(row % (index, *rest) for index, rest in zip(self.classes.tolist(), values.tolist(), strict=True))
